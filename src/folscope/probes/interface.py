"""What a probe is. Built-in ones and a user's are the same thing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from folscope.store.corpus_folder import Corpus
from folscope.store.declarations import DECLARATIONS, Declaration, Metric
from folscope.store.records import Details, Record

if TYPE_CHECKING:
    from folscope.probes.subject import Subject

Measure = Callable[["Subject"], Iterable[Record | Details]]
F = TypeVar("F", bound=Callable[..., Any])
OPTIONS = "folscope_probe"  # the attribute that `probe` sets


@dataclass(frozen=True)
class Probe:
    """A measurement of a model, with what it needs and what it declares."""

    name: str
    measure: Measure
    baseline: Measure | None = None  # measured once, and stored as the probe NAME-baseline
    declaration: Declaration = field(default_factory=Declaration)  # its curves, and its part of the page
    needs: Literal["nothing", "statements", "corpus"] = "nothing"  # the least that will do
    details: tuple[str, ...] = ()  # the kinds of table that it keeps beside its records
    family: str | None = None  # of test sets that a corpus has only on request, through the key eval.FAMILY
    reads_heads: bool = False
    reads_labels: bool = False
    # Whether it asks a corpus's judge and keeps no answers. A user's judge then counts as part of its code.
    reads_judge: Callable[[Corpus], bool] = lambda _: False
    plain: bool = False  # whether it needs the plain model in float32, as every user's probe gets
    gradients: bool = False
    skips_step_0: bool = False  # in training, where it would cost most and say nothing
    version: int = 1  # raise it when a built-in probe's records come to mean something else
    code: str | None = None  # the hash of a user's source text, or of the user's labels that it reads
    origin: object = None  # the function or the FILE.py:function that a user gave


def probe(
    *,
    gradients: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    sections: Sequence[Mapping[str, Any]] | None = None,
) -> Callable[[F], F]:
    """Give a probe its options. A plain function is a probe without this decorator.

    With `gradients`, autograd is on, and the weights' `grad` start empty. `metrics` says how to label and read
    the records of each metric. `sections` are its parts of the page, as plain data; without them every curve is drawn.
    """

    def with_options(function: F) -> F:
        declared = DECLARATIONS.validate_python({"probe": {"metrics": metrics or {}, "sections": sections}})
        setattr(function, OPTIONS, {"gradients": gradients, "declaration": declared["probe"]})
        return function

    return with_options
