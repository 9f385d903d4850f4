"""What a figure shows, apart from how it is drawn."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve
from folscope.analysis.history import Measurements
from folscope.analysis.seeds import in_most_seeds

NATS = "loss (nats per token)"
_MOST_TICKS, _MOST_BANDS = 10, 3
_STRETCHES = 500  # of an axis: each is narrower than a line


class Shading(NamedTuple):
    """A shaded stretch of the horizontal axis: by default the steps before the main stage of training."""

    end: float
    label: str = "first stage (prose)"
    start: float = 0


class Mark(NamedTuple):
    """A transition of the curve with this name. One that is under way has no middle yet, so its start is marked."""

    step: float
    curve: str
    under_way: bool = False
    line: str | None = None  # whose colour it takes

    @property
    def text(self) -> str:
        step = step_text(self.step) if self.step < 1e6 else short(float(f"{self.step:.3g}"))
        return f"from {step}" if self.under_way else step


@dataclass
class Lines:
    """A panel of lines, each with `value`, `low`, `high` and `runs` by step. `ordered` lines get a colour ramp."""

    title: str
    lines: dict[str, pd.DataFrame]
    baselines: dict[str, float] = field(default_factory=dict)
    transitions: list[Mark] = field(default_factory=list)
    shading: Shading | None = None
    ordered: bool = False
    x: str = "step"
    unit: str | None = None
    least_span: float = 0  # of the axis of values, so that a change too small to matter does not fill the panel
    is_linear: bool = False  # or else `x` is on a log axis
    y: Literal["linear", "log", "percent"] = "linear"
    ticks: Mapping[Any, str] = field(default_factory=dict)  # the values of an `x` that is not the step, as written
    followers: Mapping[str, str] = field(default_factory=dict)  # lines that take another's colour and legend entry
    dashed: str = ""  # what the followers are, if they are to be dashed
    fewest_points: int = 2  # of a line against the step

    def __post_init__(self) -> None:
        fewest = 1 if self.ticks else self.fewest_points
        self.lines = {name: band for name, band in self.lines.items() if len(band) >= fewest}
        self.baselines = {name: value for name, value in self.baselines.items() if np.isfinite(value)}

    def __bool__(self) -> bool:
        return bool(self.lines)

    @property
    def has_bars(self) -> bool:
        """Whether the intervals are bars side by side, since so many bands would hide each other."""
        return bool(self.ticks) and len(self.lines.keys() - self.followers.keys()) > _MOST_BANDS

    def limits(self) -> tuple[float, float] | None:
        """Return the limits of the axis of values, or None if the values themselves span enough."""
        if self.y == "percent":
            return -0.02, 1.02
        if not self.least_span:
            return None
        values = self.table()[["value", "low", "high"]]
        low, high = float(values.min(axis=None)), float(values.max(axis=None))
        margin = (self.least_span - (high - low)) / 2
        return (low - margin, high + margin) if margin > 0 else None

    def spaced_ticks(self) -> list[tuple[float, str]]:
        """Return those of the `ticks` that have room for their labels."""
        place = float if self.is_linear else math.log
        values = sorted(self.ticks)
        kept = values[:1]
        for value in values[1:]:
            if place(value) - place(kept[-1]) >= (place(values[-1]) - place(values[0])) / _MOST_TICKS:
                kept.append(value)
        return [(float(value), self.ticks[value]) for value in kept]

    def table(self) -> pd.DataFrame:
        flat = {name: pd.DataFrame({"value": [value]}, index=[np.nan]) for name, value in self.baselines.items()}
        table = pd.concat(self.lines | flat, names=["line", "tag_value" if self.ticks else "step"]).reset_index()
        return table.astype({"runs": "Int64"}) if "runs" in table else table


@dataclass
class Heat:
    """A heat map, whose axes are named after those of `cells`. Without `limits`, colour is on a log scale."""

    title: str
    cells: pd.DataFrame
    limits: tuple[float, float] | None = None
    diverging: bool = False  # whether the middle of its limits is neutral

    def __bool__(self) -> bool:
        return bool(self.cells.size)

    def table(self) -> pd.DataFrame:
        return self.cells.melt(ignore_index=False).reset_index()


@dataclass
class Intervals:
    """A dot with its interval for each of the `rows`, which have `value`, `low` and `high`. An end may be infinite."""

    title: str
    rows: pd.DataFrame
    unit: str
    form: str = ",.0f"  # of its numbers

    def limits(self) -> tuple[float, float]:
        """Return the limits of the axis, which include 0 and every finite number."""
        numbers = [0.0, *filter(math.isfinite, self.rows.to_numpy(float).flat)]
        room = 0.08 * (max(numbers) - min(numbers) or 1)
        return min(numbers) - room, max(numbers) + room

    def table(self) -> pd.DataFrame:
        return self.rows.reset_index()


Panel = Lines | Heat | Intervals


@dataclass
class Figure:
    """Panels under one title and caption. `name` is that of its files, and its anchor on the page."""

    name: str
    title: str
    caption: str
    panels: Sequence[Panel]
    unit: str = NATS
    columns: int = 4
    bands: str = ""  # what they show, if it is not the main arm's seeds
    frame: pd.DataFrame | None = None  # for its CSV file, in place of what the panels show

    def table(self) -> pd.DataFrame:
        if self.frame is not None:
            return self.frame
        tables = pd.concat([panel.table().assign(panel=panel.title) for panel in self.panels])
        return tables[["panel", *tables.columns.drop("panel")]]


def band_of(seeds: Sequence[Measurements]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a line's steps and columns: one seed with its standard errors, or else the mean and range of the seeds.

    The mean is taken at each step that any seed was measured at, over the `runs` that span that step.
    """
    if len(seeds) == 1 and np.isfinite(seeds[0].errors).all():
        steps, values, errors = seeds[0]
        return steps, {"value": values, "low": values - errors, "high": values + errors, "runs": np.full(len(steps), 1)}
    curves = [(steps[known], values[known]) for steps, values, _ in seeds if (known := ~np.isnan(values)).any()]
    if not curves:
        return np.empty(0), dict.fromkeys(["value", "low", "high", "runs"], np.empty(0))
    steps = np.unique(np.concatenate([its_steps for its_steps, _ in curves]))
    values = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])  # [seed, step]
    runs = (~np.isnan(values)).sum(0)
    mean = np.nansum(values, 0) / runs
    return steps, {"value": mean, "low": np.fmin.reduce(values), "high": np.fmax.reduce(values), "runs": runs}


def _line_of(seeds: Iterable[Measurements]) -> pd.DataFrame:
    steps, band = band_of(list(seeds))
    return pd.DataFrame(band, pd.Index(steps, name="step"))


def over_seeds(curves: Iterable[pd.Series]) -> pd.DataFrame:
    """Return the line of the mean and range of these seeds' values by step."""
    return _line_of(
        Measurements(one.index.to_numpy(), one.to_numpy(float), np.full(len(one), np.nan)) for one in curves
    )


def line(arm: Arm, **wanted: Any) -> pd.DataFrame:
    """Return the line of the mean of an arm's records that have these labels."""
    return _line_of(run.index.measurements(**wanted) for run in arm.runs)


def named_line(arm: Arm, name: str) -> pd.DataFrame:
    """Return the line of an arm's curve of this name. It is empty if no run has the curve."""
    return _line_of(arm.measurements(name))


def outline(band: pd.DataFrame, axis: str = "log") -> pd.DataFrame:
    """Thin a dense line to the rows that a picture needs: the ends and extremes of each narrow stretch of the axis."""
    if len(band) <= 2 * _STRETCHES:
        return band
    steps = band.index.to_numpy(float)
    places = np.log1p(steps) if axis == "log" else steps
    stretches = ((places - places[0]) / np.ptp(places) * _STRETCHES).astype(int)
    rows = band.reset_index(drop=True).fillna(0).groupby(stretches)
    extremes = [rows.value.idxmin(), rows.value.idxmax(), rows.low.idxmin(), rows.high.idxmax()]
    return band.iloc[np.unique(np.concatenate([*extremes, rows.head(1).index, rows.tail(1).index]))]


def changes_of_runs(band: pd.DataFrame) -> list[float]:
    """Return the steps after which a mean is of more runs or fewer, so that it can jump though no run does."""
    return band.index[:-1][np.diff(band.runs) != 0].tolist() if "runs" in band else []


def baselines_of(arms: Sequence[Arm], name: str) -> dict[str, float]:
    """Return a curve's baselines, as means over seeds. Where arms differ, name the lowest and the highest."""
    by_label: dict[str, dict[str, list[float]]] = {}
    for arm in arms:
        for label, level in (item for curve in arm.curves(name) for item in curve.baselines.items()):
            by_label.setdefault(label, {}).setdefault(arm.name, []).append(level)
    baselines = {}
    for label, by_arm in by_label.items():
        means = sorted((float(np.mean(levels)), arm) for arm, levels in by_arm.items())
        if math.isclose(means[0][0], means[-1][0], rel_tol=1e-3):
            baselines[label] = means[0][0]
        else:
            baselines |= {f"{label}: {arm}": mean for mean, arm in (means[0], means[-1])}
    return baselines


def unit_of(curve: Curve) -> str:
    """Return what an axis of a curve's values is called."""
    return curve.unit or curve.label


def label_with_unit(curve: Curve) -> str:
    return f"{curve.label} ({curve.unit})" if curve.unit else curve.label


def short(value: float) -> str:
    for size, suffix in [(1e9, "B"), (1e6, "M"), (1e3, "k")]:
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{round(value, 10):g}"


def step_text(step: float) -> str:
    """Write a step. A small one keeps its decimals, since a log may count in fractions of an epoch."""
    return f"{step:,.0f}" if step >= 10 else f"{step:.3g}"


def bounds(low: float, high: float, form: str = ".2f", floor: float = -math.inf) -> str:
    """Write an interval. An end is open if it is infinite, unknown or, for a ratio, at the `floor`."""
    if low > floor:
        return f"{low:{form}} to {high:{form}}" if high < math.inf else f"{low:{form}} or more"
    return f"{high:{form}} or less" if high < math.inf else "no interval"


def number(value: float, form: str = ".2f") -> str:
    return format(value, form) if value == value else "–"


def grid(arm: Arm, index: str | list[str], **wanted: Any) -> pd.DataFrame:
    """Tabulate the mean over seeds of the records that have these labels, by `index` and step."""
    rows = pd.concat(run.rows(**wanted) for run in arm.runs)
    return rows.pivot_table("value", index, "step", observed=True, sort=False).sort_index(axis=1)


def transition_steps(arm: Arm, name: str) -> list[Mark]:
    """Return a mark for each transition of a curve that most seeds have."""
    return [
        Mark(transition.mean("start") if transition.under_way else transition.step, name, transition.under_way)
        for transition in in_most_seeds(arm, name)
    ]
