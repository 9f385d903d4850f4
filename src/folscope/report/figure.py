"""What a figure shows, apart from how it is drawn."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import in_most_seeds

NATS = "loss (nats a token)"
_MOST_POINTS = 200


class Stage(NamedTuple):
    """The steps before the main stage of training, which are shaded."""

    end: int
    label: str = "first stage, of prose"


class Mark(NamedTuple):
    """A transition of the curve with this name."""

    step: float
    curve: str


@dataclass
class Lines:
    """Each line has `value`, `low` and `high` by step. `ordered` lines take their colours from a ramp."""

    title: str
    lines: dict[str, pd.DataFrame]
    baselines: dict[str, float] = field(default_factory=dict)
    transitions: list[Mark] = field(default_factory=list)
    first_stage: Stage | None = None
    ordered: bool = False
    x: str = "step"
    unit: str | None = None
    least_span: float = 0  # of the axis of values, so that a change too small to matter does not fill the panel

    def __post_init__(self) -> None:
        self.lines = {name: band for name, band in self.lines.items() if len(band) > 1}
        self.baselines = {name: value for name, value in self.baselines.items() if np.isfinite(value)}

    def __bool__(self) -> bool:
        return bool(self.lines)

    def limits(self) -> tuple[float, float] | None:
        """Of the axis of values, unless the values themselves span enough."""
        if not self.least_span:
            return None
        values = self.table()[["value", "low", "high"]]
        low, high = float(values.min(axis=None)), float(values.max(axis=None))
        if not high - low < self.least_span:
            return None
        middle = (low + high) / 2
        return middle - self.least_span / 2, middle + self.least_span / 2

    def table(self) -> pd.DataFrame:
        flat = {name: pd.DataFrame({"value": [value]}, index=[np.nan]) for name, value in self.baselines.items()}
        return pd.concat(self.lines | flat, names=["line", "step"]).reset_index()


@dataclass
class Heat:
    """The axes are named after the index and the columns of `cells`. Without `limits`, colour is on a log scale."""

    title: str
    cells: pd.DataFrame
    limits: tuple[float, float] | None = None
    diverging: bool = True  # with limits: whether the middle is neutral

    def __bool__(self) -> bool:
        return bool(self.cells.size)

    def table(self) -> pd.DataFrame:
        return self.cells.melt(ignore_index=False).reset_index()


@dataclass
class Figure:
    name: str
    title: str
    caption: str
    panels: Sequence[Lines | Heat]
    unit: str = NATS
    columns: int = 4
    bands: str = ""  # what they show, if it is not the main arm's seeds

    def table(self) -> pd.DataFrame:
        tables = pd.concat([panel.table().assign(panel=panel.title) for panel in self.panels])
        return tables[["panel", *tables.columns.drop("panel")]]


@dataclass
class Sketch:
    """A figure that is not of curves against the step, and so draws itself. `size` is in inches."""

    name: str
    title: str
    caption: str
    size: tuple[float, float]
    draw: Callable[[Any], None]  # on a matplotlib figure
    frame: pd.DataFrame

    def table(self) -> pd.DataFrame:
        return self.frame


def over_seeds(curves: Iterable[pd.Series], axis: str = "log") -> pd.DataFrame:
    """Their mean and range, over the steps that all span. A dense curve is averaged in bins of equal width."""
    seeds = pd.DataFrame(dict(enumerate(curve for curve in curves if len(curve)))).sort_index()
    if seeds.size:
        seeds = seeds.interpolate("index", limit_area="inside").dropna()
    if len(seeds) > _MOST_POINTS:
        steps = seeds.index.to_numpy(float)
        places = np.log1p(steps) if axis == "log" else steps
        bins = ((places - places[0]) / np.ptp(places) * _MOST_POINTS).astype(int)
        seeds = seeds.groupby(bins).mean().set_axis(pd.Series(steps).groupby(bins).mean())
    return pd.DataFrame({"value": seeds.mean(axis=1), "low": seeds.min(axis=1), "high": seeds.max(axis=1)})


def _with_errors(values: pd.Series, errors: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"value": values, "low": values - errors, "high": values + errors})


def line(arm: Arm, **wanted: Any) -> pd.DataFrame:
    """The mean of the matching records. A lone run's band is one standard error, where it has one."""
    if len(arm.runs) == 1 and (rows := arm.first.rows(**wanted).set_index("step")).index.is_unique:
        return _with_errors(rows.value, rows.stderr.fillna(0))
    return over_seeds(run.series(**wanted) for run in arm.runs)


def named_line(
    arm: Arm, name: str, span: tuple[float | None, float | None] = (None, None), axis: str = "log"
) -> pd.DataFrame:
    curves, shown = arm.curves(name), slice(*span)
    values = [curve.values.loc[shown] for curve in curves]
    if len(curves) == 1 and curves[0].errors is not None and len(values[0]) <= _MOST_POINTS:
        return _with_errors(values[0], curves[0].errors.loc[shown])
    return over_seeds(values, axis)


def panel_of(arm: Arm, name: str, title: str, label: str) -> Lines:
    """One curve, with its baselines and its transitions."""
    baselines = next((dict(curve.baselines) for curve in arm.curves(name)), {})
    return Lines(title, {label: named_line(arm, name)}, baselines, transition_steps(arm, name))


def level(arm: Arm, **wanted: Any) -> float:
    """A baseline, or NaN if there is none."""
    return float(pd.concat(run.rows(**wanted).value for run in arm.runs).mean())


def grid(arm: Arm, index: str | list[str], columns: str = "step", **wanted: Any) -> pd.DataFrame:
    """The mean over seeds."""
    rows = pd.concat(run.rows(**wanted) for run in arm.runs)
    return rows.pivot_table("value", index, columns, observed=True, sort=False).sort_index(axis=1)


def transition_steps(arm: Arm, name: str) -> list[Mark]:
    return [Mark(transition.step, name) for transition in in_most_seeds(arm, name)]


def labels(arm: Arm, column: str, **wanted: Any) -> list[Any]:
    return list(arm.first.rows(**wanted | {column: ...})[column].unique())


def main_set(arm: Arm) -> str:
    """The test set whose symbols are shown."""
    return "validation" if "validation" in arm.first.sets else "statements"
