"""What a probe says about its records, so that they can be analysed and drawn by code that does not know the probe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from folscope.config.sections import Section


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


@dataclass(frozen=True)
class CurveSpec:
    """A named curve: the records of one metric that match `where`, as `History.rows` reads it, combined by step."""

    name: str
    label: str
    metric: str
    where: Mapping[str, Any] = field(default_factory=dict)
    least_change: float = 0  # of a transition, for a score whose scale is fixed


@dataclass(frozen=True)
class Declaration:
    """Every record is on some curve. `analysed` says which of those are searched for transitions unasked:
    all of them, only each set's overall ones, or only the named `curves`."""

    metrics: Mapping[str, Metric] = field(default_factory=dict)
    curves: Sequence[CurveSpec] = ()
    analysed: Literal["all", "overall", "named"] = "all"
    unanalysed_metrics: Sequence[str] = ()
    symbol_unit: str | None = None  # of a curve for one symbol, if that is not its metric's

    def metric_of(self, spec: CurveSpec) -> Metric:
        metric = self.metrics.get(spec.metric, Metric())
        if self.symbol_unit and spec.where.get("symbol") and spec.metric in self.metrics:
            return metric.model_copy(update={"unit": self.symbol_unit})
        return metric
