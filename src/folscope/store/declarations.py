"""What a probe says about its records, so that they can be analysed and drawn by code that does not know the probe.

All of it is plain data, and is stored in run.json when the probe first records.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, with_config

from folscope.store.sections import Section

_RELEASED = Path(__file__).with_name("released_declarations.json")
_known_keys_only = with_config(ConfigDict(extra="forbid"))


class Metric(Section):
    """How to read one metric of a probe.

    `better` is the direction in which it improves. `baselines` gives a level to draw for each label: a number, or
    the name of a metric of the probe's baseline. `combine` makes one curve of records that come only by layer, head,
    rule or symbol.
    """

    label: str | None = None
    unit: str = ""
    better: Literal["lower", "higher"] | None = None
    baselines: dict[str, float | str] = Field(default_factory=dict)
    combine: Literal["mean", "max"] = "mean"


def loss_metric(label: str, unit: str = "nats per token", **baselines: str) -> Metric:
    """Declare a metric that improves as it falls."""
    return Metric(label=label, unit=unit, better="lower", baselines=dict(baselines))


def share_metric(label: str, **baselines: float | str) -> Metric:
    """Declare a share that improves as it rises."""
    return Metric(label=label, unit="share", better="higher", baselines=baselines)


@dataclass(frozen=True)
class CurveSpec:
    """A named curve: the records of one metric that match `where`, as `History.rows` reads it, combined by step."""

    name: str
    label: str
    metric: str
    where: Mapping[str, Any] = field(default_factory=dict)
    least_change: float = 0  # of a transition, for a score whose scale is fixed


@_known_keys_only
@dataclass(frozen=True)
class PanelSpec:
    """A line for each of the `curves`, by label, and one for each part `by` which those in `parts_of` were recorded.

    It has the first curve's baselines, and the transitions of those in `marks`, by default the first.
    `reliable_if` names a curve of 0 and 1. The first curve's points are drawn as "unreliable" unless that is 1.
    """

    title: str
    curves: Mapping[str, str] = field(default_factory=dict)
    parts_of: Sequence[str] = ()
    by: Literal["rule", "symbol", "layer", "head"] = "symbol"
    marks: Sequence[str] = ()
    unit: str | None = None
    reliable_if: str | None = None


@_known_keys_only
@dataclass(frozen=True)
class FigureSpec:
    """A figure of panels, without what was not measured. With `heat`, a panel's parts are a heat map's rows."""

    name: Annotated[str, Field(pattern=r"^[\w-]+$")]  # of its files
    title: str
    caption: str
    panels: Sequence[PanelSpec]
    unit: str = "value"
    columns: Annotated[int, Field(ge=1)] = 3
    heat: bool = False
    limits: tuple[float, float] | None = None  # of a heat map's colours. They diverge if the lower is negative


@_known_keys_only
@dataclass(frozen=True)
class SectionSpec:
    """A part of the page, which is left out if it has nothing to show.

    `shares` and `by_tag` name curves of shares, by label. The first get one table, with counts, baselines and the
    steps at which they are learned. The second get such a table and a figure for each tag that they were recorded by,
    as in the symbol "length 5". `details` are kinds of stored table to browse. A section that `leads` opens the page.
    """

    title: str
    text: str = ""
    figures: Sequence[FigureSpec] = ()
    shares: Mapping[str, str] = field(default_factory=dict)
    by_tag: Mapping[str, str] = field(default_factory=dict)
    details: Sequence[Literal["completions", "tokens", "attention"]] = ()
    leads: bool = False


@dataclass(frozen=True)
class Declaration:
    """A probe's metrics, curves and parts of the page.

    Every record is on some curve. `analysed` says which curves are searched for transitions unasked: all of them,
    only each set's overall ones, or only the named `curves`.

    The page's summary speaks of the `main_curves`, and its table of scores has the `scores`. Without `main_curves`,
    those are all that are analysed, and all overall ones. Without `sections`, every curve is drawn.
    """

    metrics: Mapping[str, Metric] = field(default_factory=dict)
    curves: Sequence[CurveSpec] = ()
    analysed: Literal["all", "overall", "named"] = "all"
    unanalysed_metrics: Sequence[str] = ()
    symbol_unit: str | None = None  # of a curve for one symbol, if that is not its metric's
    main_curves: Sequence[str] | None = None
    scores: Sequence[str] = ()
    sections: Sequence[SectionSpec] | None = None

    def metric_of(self, spec: CurveSpec) -> Metric:
        metric = self.metrics.get(spec.metric, Metric())
        if self.symbol_unit and spec.where.get("symbol") and spec.metric in self.metrics:
            return metric.model_copy(update={"unit": self.symbol_unit})
        return metric


DECLARATIONS = TypeAdapter(dict[str, Declaration])  # by probe


def as_stored(declarations: dict[str, Declaration]) -> dict[str, dict[str, Any]]:
    """Return declarations as run.json holds them."""
    return dict(DECLARATIONS.dump_python(declarations, mode="json", exclude_defaults=True))


@cache
def released() -> Mapping[str, Declaration]:
    """Return the declarations of records that have none: the training loop's, earlier releases', and a CSV's."""
    return DECLARATIONS.validate_json(_RELEASED.read_bytes())
