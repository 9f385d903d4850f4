"""A curve with its transitions, the changes of training that could cause one, and the names that curves get."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from folscope.analysis.detector.phases import Detection, EarlyChange, Transition, detection_of
from folscope.progress import track
from folscope.store.declarations import CurveSpec, Declaration, Metric
from folscope.store.evalset import SetDescription

_NEAR = 1.25  # a factor in step
_MOST_POINTS = 20_000
_SHARP = 10  # times the usual bend nearby
_FAINTEST = 0.2  # a change of slope that would move the rate by this share of its peak over the whole run
PARTS = ["rule", "symbol", "layer", "head"]
BASELINE = "-baseline"  # after the name of a probe
LOGGED = "another tool"  # stands for the probe in the records of a log, whose curves keep their own names


class Event(NamedTuple):
    """A change of training that could cause a transition by itself."""

    step: float
    label: str


def changes_of_rate(rate: pd.Series) -> list[Event]:
    """Find the corners and jumps of a learning rate, such as the end of the warm-up. A cosine has none."""
    rate = rate.dropna()
    rate = rate.iloc[:: -(-len(rate) // _MOST_POINTS) or 1]
    if len(rate) < 5:
        return []
    steps, values = rate.index.to_numpy(float), rate.to_numpy(float)
    bends = abs(np.diff(np.diff(values) / np.diff(steps)))  # at each inner point
    usual = ndimage.percentile_filter(bends, 70, 15, mode="mirror")
    corners = (bends > _SHARP * usual) & (bends * np.ptp(steps) > _FAINTEST * abs(values).max())
    groups, count = ndimage.label(corners)
    sharpest = ndimage.maximum_position(bends, groups, range(1, count + 1)) if count else []
    return [
        Event(steps[1 + place], f"a change of learning rate at step {steps[1 + place]:,.0f}") for (place,) in sharpest
    ]


@dataclass(frozen=True, eq=False)
class Curve:
    """One measure against the training step.

    `values` and `errors` (standard errors, where the records have them) are pandas Series indexed by step. `better`
    is "lower", "higher" or None. `baselines` has levels to compare with, by label.
    """

    name: str
    label: str
    values: pd.Series = field(repr=False)
    unit: str = ""
    better: Literal["lower", "higher"] | None = None
    baselines: Mapping[str, float] = field(default_factory=dict)
    errors: pd.Series | None = field(default=None, repr=False)
    origin: int = field(default=0, repr=False)  # the log axis starts again at this step
    events: Sequence[Event] = field(default=(), repr=False)
    least_change: float = field(default=0, repr=False)  # of a transition

    @cached_property
    def _detection(self) -> Detection | None:
        return detection_of(*self._detector_inputs)

    @property
    def _detector_inputs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, float]:
        steps = self.values.index.to_numpy(float) - self.origin
        errors = None if self.errors is None else self.errors.to_numpy(float)
        return steps, self.values.to_numpy(float), errors, self.least_change

    @cached_property
    def transitions(self) -> list[Transition] | None:
        """The curve's sudden changes, in order. None if it has too few points to tell."""
        if self._detection is None:
            return None
        placed = [transition.later_by(self.origin) for transition in self._detection.transitions]
        return [replace(transition, coincides=self._events_near(transition)) for transition in placed]

    def _events_near(self, transition: Transition) -> tuple[str, ...]:
        """Name the events near a transition's interval, or near its start if it is under way."""
        low, high = (transition.start, transition.start) if transition.under_way else (transition.low, transition.high)
        return tuple(event.label for event in self.events if low / _NEAR <= event.step <= high * _NEAR)

    @property
    def early_change(self) -> EarlyChange | None:
        """A change that was at its fastest from the first points, too early to be placed as a transition."""
        early = None if self._detection is None else self._detection.early_change
        return None if early is None else early._replace(step=early.step + self.origin)

    @property
    def smallest_rise(self) -> float:
        """The smallest further rise that would have been found nine times in ten, within `searched`."""
        return math.inf if self._detection is None else self._if_possible(self._detection.sensitivity.rise)

    @property
    def smallest_fall(self) -> float:
        """The smallest further fall that would have been found nine times in ten, as a positive number."""
        return math.inf if self._detection is None else self._if_possible(self._detection.sensitivity.fall)

    def _if_possible(self, size: float) -> float:
        """Return infinity for a size that a share cannot move by, since then any change could be missed."""
        return math.inf if self.unit == "share" and size > 1 else size

    @property
    def smallest_step(self) -> float:
        """The larger of `smallest_rise` and `smallest_fall`. "No transition" means none above this size."""
        return max(self.smallest_rise, self.smallest_fall)

    @property
    def searched(self) -> tuple[float, float] | None:
        """The first and last step at which the smallest rise and fall hold."""
        return None if self._detection is None else tuple((self._detection.searched + self.origin).tolist())

    @property
    def last(self) -> float:
        """The value at the last measured step."""
        return float(self.values.iloc[-1])

    def at(self, step: float) -> float:
        """The value at any step, interpolated on the log axis."""
        return float(np.interp(np.log1p(step), np.log1p(self.values.index.to_numpy(float)), self.values))


def detect_in_parallel(curves: Sequence[Curve], pool: Callable[[Iterable[Any]], Any], with_sensitivity: bool) -> None:
    """Fill each curve's cache from a joblib pool. The workers are sent arrays, so that they need not import pandas."""
    jobs: Iterable[Any] = ((detection_of, (*curve._detector_inputs, with_sensitivity), {}) for curve in curves)
    for detection, curve in zip(track(pool(jobs), "Curves", len(curves)), curves, strict=True):
        vars(curve)["_detection"] = detection


def transitions_as_json(curves: Mapping[str, Curve]) -> dict[str, list[dict[str, Any]]]:
    """Return each curve's transitions as plain data, to six significant digits."""
    return {name: [_as_json(transition) for transition in curve.transitions or []] for name, curve in curves.items()}


def _as_json(transition: Transition) -> dict[str, Any]:
    fields = asdict(transition) | {"coincides": list(transition.coincides)}
    return {key: float(f"{value:.6g}") if isinstance(value, float) else value for key, value in fields.items()}


class CurveEntry(NamedTuple):
    """A curve that a run may have. A part, such as one head's curve, names the overall curve that it belongs to.

    A measure with no overall record is `by_part`. If its parts are not alike, it `is_heading`, and has no values.
    """

    probe: str
    spec: CurveSpec
    metric: Metric
    analysed: bool
    part_of: str | None = None
    by_part: bool = False
    is_heading: bool = False

    @property
    def is_drawn_by_part(self) -> bool:
        """Whether the measure was recorded only by part, such as by depth, and so is drawn as a line for each."""
        return self.by_part and self.metric.combine != "max"

    @property
    def labels(self) -> dict[str, Any]:
        """The labels by which `History.rows` selects the curve's records."""
        return {"probe": self.probe, "metric": self.spec.metric, **self.spec.where}


def catalogue_of(
    kinds: Iterable[Mapping[Any, Any]], declarations: Mapping[str, Declaration], sets: Mapping[str, SetDescription]
) -> dict[str, CurveEntry]:
    """Name the curves that these kinds of record make: the declared ones, then SET/METRIC and SET/METRIC/PART.

    A probe stands in for a missing set, and goes first where a probe that is declared earlier has taken the name.
    """
    entries = {}
    for probe, declaration in declarations.items():
        for spec in declaration.curves:
            entries[spec.name] = CurveEntry(probe, spec, declaration.metric_of(spec), analysed=True)

    parts_of: dict[tuple[str, str | None, str], list[dict[str, Any]]] = {}
    for kind in kinds:
        if not kind["probe"].endswith(BASELINE):
            part = {field: kind[field] for field in PARTS}
            parts_of.setdefault((kind["probe"], kind["set"], kind["metric"]), []).append(part)
    rank = {probe: place for place, probe in enumerate(declarations)}
    for probe, test_set, metric in sorted(parts_of, key=lambda key: rank.get(key[0], len(rank))):
        name = metric if probe == LOGGED else f"{test_set or probe}/{metric}"
        if name in entries and entries[name].probe != probe:
            name = f"{probe}/{name}"
        of_set = sets[test_set].label if test_set and test_set in sets else test_set
        spec = CurveSpec(name, "", metric, {"set": test_set})
        declaration = declarations.get(probe, Declaration())
        for entry in _default_entries(probe, spec, of_set, parts_of[probe, test_set, metric], declaration):
            declared = entries.get(entry.spec.name)
            entries[entry.spec.name] = declared._replace(part_of=entry.part_of) if declared else entry
    return entries


def _default_entries(
    probe: str, spec: CurveSpec, of_set: str | None, parts: list[dict[str, Any]], declaration: Declaration
) -> Iterator[CurveEntry]:
    metric = declaration.metric_of(spec)
    label = metric.label or (spec.metric if probe == LOGGED else spec.metric.replace("_", " "))
    label += f" on {of_set}" if of_set else ""
    overall = dict.fromkeys(PARTS)
    has_overall = overall in parts
    wanted = spec.metric not in declaration.unanalysed_metrics
    every_curve = wanted and declaration.analysed == "all"
    analysed = every_curve or (wanted and has_overall and declaration.analysed == "overall")

    fields = _fields_to_combine(parts)
    where = dict(spec.where) | {field: ... if field in fields else None for field in PARTS}
    is_heading = "symbol" in fields and metric.combine == "mean"
    combined = label
    if fields and not is_heading:
        combined = f"{'highest' if metric.combine == 'max' else 'mean'} {label}"
    whole = CurveSpec(spec.name, combined, spec.metric, where)
    yield CurveEntry(probe, whole, metric, analysed and not is_heading, by_part=not has_overall, is_heading=is_heading)
    for part in parts:
        if part != overall:
            name = part_name(**part)
            part_spec = CurveSpec(f"{spec.name}/{name}", f"{label}, {name}", spec.metric, dict(spec.where) | part)
            yield CurveEntry(probe, part_spec, declaration.metric_of(part_spec), every_curve, part_of=spec.name)


def _fields_to_combine(parts: list[dict[str, Any]]) -> list[str]:
    """Return the fields of the coarsest kind of part, so that layers are never combined with heads or controls.

    A symbol is a free label, such as a control's name, so parts that have one come last.
    """
    kinds = [[field for field in PARTS if part[field] is not None] for part in parts]
    return min(kinds, key=lambda fields: ("symbol" in fields, len(fields), fields))


def part_name(layer: int | None, head: int | None, rule: str | None = None, symbol: str | None = None) -> str:
    """Name one part of a measure. Head 3 of layer 1 is "head 1.3"."""
    names = [name for name in (rule, symbol) if name is not None]
    if head is not None:
        names.append(f"head {head}" if layer is None else f"head {layer}.{head}")
    elif layer is not None:
        names.append(f"layer {layer}")
    return "/".join(names)
