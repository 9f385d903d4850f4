"""What a model is tested by."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from folscope.tasks.definition import Example, Judge


@dataclass(frozen=True)
class Exam:
    """Sets of problems by name, `test` and `seen` among them, and the judge of all.

    `frequent_sets` are measured at every point of a curve. `kinds` are the outcomes whose share is always recorded, and
    `details` the columns that are always stored, with their values where the judge gives none. `explain` gives details
    of a wrong answer that cost too much to find at every step. `tidy` cuts the answer of a model that writes on.
    """

    sets: Mapping[str, Sequence[Example]]
    judge: Judge
    frequent_sets: Sequence[str]
    kinds: Sequence[str] = ()
    details: Mapping[str, str] = field(default_factory=dict)
    explain: Callable[[Example, str], Mapping[str, str]] = lambda problem, answer: {}
    tidy: Callable[[str], str] = str
