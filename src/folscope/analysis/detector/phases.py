"""Transitions: stretches in which a curve moves clearly faster, against log step, than on both sides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from folscope.analysis.detector.locating import REACH, Located, located
from folscope.analysis.detector.noise_model import Noise, noise_of
from folscope.analysis.detector.points import Points, TooFewPoints, needs_step_zero, points_of, with_step_zero
from folscope.analysis.detector.sensitivity import Sensitivity, searched, sensitivity_of
from folscope.analysis.detector.stretches import CLEAR, FASTER, SMALLEST, Burst, Stretches

Numbers = Sequence[float] | np.ndarray
_LASTS = 0.35  # in log steps. A change that is undone sooner is a blip
_ABOVE_ERROR = 2  # standard errors of a point. A smaller change might be particular to the test examples


@dataclass(frozen=True)
class Transition:
    """A sudden change in a curve, at `step`, with a 90% interval from `low` to `high`.

    The curve moves by `change` from `start` to `end`, and is at `level` half-way. `size` is the change less the
    background trend's. `coincides` names the changes of learning rate or data that come at about the same step.

    One that is `under_way` had not slowed by the last point. It has no interval: `low` to `high` is its stretch so far.
    """

    step: float
    low: float
    high: float
    change: float
    start: float
    end: float
    level: float
    size: float
    under_way: bool = False
    coincides: tuple[str, ...] = ()

    @property
    def remarks(self) -> list[str]:
        remarks = ["still under way at the last point"] if self.under_way else []
        return remarks + [f"coincides with {event}" for event in self.coincides]

    def later_by(self, steps: float) -> "Transition":
        return replace(self, **{key: getattr(self, key) + steps for key in ("step", "low", "high", "start", "end")})


class EarlyChange(NamedTuple):
    """A change that is fastest from the first points. The curve moves by `change` up to `step`, then far slower."""

    change: float
    step: float


class Detection:
    """What the detector makes of one curve. Raises `TooFewPoints`.

    A transition must move the curve by at least `least_change`.
    """

    def __init__(self, steps: Numbers, values: Numbers, errors: Numbers | None = None, least_change: float = 0) -> None:
        steps, values = np.asarray(steps, float), np.asarray(values, float)
        points = self._from_start = points_of(steps, values, None if errors is None else np.asarray(errors, float))
        if len(at_zero := values[(steps == 0) & np.isfinite(values)]):
            self._from_start = with_step_zero(points, at_zero.mean())
            if needs_step_zero(points, at_zero.mean()):
                points = self._from_start
        self._points = points
        self.searched = np.exp(searched(points))  # the first and last step for which `sensitivity` holds
        self._least_change = _least_change(points).clip(least_change)  # at each point
        is_constant = np.ptp(points.y) <= 1e-9 * abs(points.y).max()
        self._noise = None if is_constant else noise_of(points)
        self.transitions = [] if self._noise is None else _transitions(points, self._noise, self._least_change)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        """The smallest rise and fall that would have been found. On a constant, any step that counts would show."""
        if self._noise is None:
            return Sensitivity(*[float(self._least_change.max())] * 2)
        taken = [(math.log(transition.start), math.log(transition.end)) for transition in self.transitions]
        return sensitivity_of(self._points, Stretches(self._points, self._noise), taken, self._least_change)

    @cached_property
    def early_change(self) -> EarlyChange | None:
        points = self._from_start
        noise = 0 * points.x if self._noise is None else np.interp(points.x, self._points.x, self._noise.scale)
        # The calm after it may lie before the first transition or, if that is a broad one, in its foot.
        limits = np.log([self.transitions[0].start, self.transitions[0].low]) if self.transitions else [math.inf]
        for until in limits:
            early = _early_change(points, noise, until)
            if early and abs(early.change) > self._least_change[0]:
                return early
        return None


def detection_of(
    steps: Numbers, values: Numbers, errors: Numbers | None, least_change: float, with_sensitivity: bool = False
) -> Detection | None:
    """Run the detector, or return None for too few points. The sensitivity is computed now, or on first use."""
    try:
        detection = Detection(steps, values, errors, least_change)
    except TooFewPoints:
        return None
    if with_sensitivity:
        _ = detection.sensitivity
    return detection


def transitions(steps: Numbers, values: Numbers, errors: Numbers | None = None) -> list[Transition]:
    """Find the sudden changes in any curve, in order. `errors` are the values' standard errors, if they are known.

    Values that are not finite are left out. Under 12 points after step 0 raise `ValueError`.
    """
    return Detection(steps, values, errors).transitions


def _transitions(points: Points, noise: Noise, least_change: np.ndarray) -> list[Transition]:
    stretches = Stretches(points, noise)
    bursts = [burst for sign in (-1, 1) for burst in stretches.bursts(sign) if _lasts(points, burst)]
    bursts.sort(key=lambda burst: sum(burst.fast))
    found = []
    for number, burst in enumerate(bursts):
        place = located(points, noise, burst, _window(points.x, burst, bursts[:number], bursts[number + 1 :]))
        needed = np.interp(np.linspace(place.start, place.end, 20), points.x, least_change).max()
        if burst.sign * (place.after - place.before) >= needed:
            found.append(_transition(place, points))
    return sorted(found, key=lambda transition: transition.step)


def _lasts(points: Points, burst: Burst) -> bool:
    x, y, (first, last) = points.x, points.y, burst.core
    before = np.median(y[np.searchsorted(x, x[first] - _LASTS) : first + 1])
    after = np.median(y[last : np.searchsorted(x, x[last] + _LASTS, side="right")])
    return bool(burst.sign * (after - before) >= 0.5 * burst.sign * (y[last] - y[first]))


def _window(x: np.ndarray, burst: Burst, earlier: list[Burst], later: list[Burst]) -> slice:
    """Return the points around a burst, up to half-way to its neighbours."""
    first, last = burst.fast
    reach = max(REACH, x[last] - x[first])
    low, high = x[first] - reach, x[last] + reach
    if earlier:
        low = max(low, (x[earlier[-1].fast.last] + x[first]) / 2)
    if later:
        high = min(high, (x[last] + x[later[0].fast.first]) / 2)
    start = min(first, np.searchsorted(x, low, side="right") - 1)
    stop = max(last, np.searchsorted(x, high)) + 1
    return slice(max(0, int(start)), int(stop))


def _least_change(points: Points) -> np.ndarray:
    errors = np.zeros(len(points.x)) if points.errors is None else points.errors
    return np.maximum(SMALLEST * np.ptp(points.y), _ABOVE_ERROR * errors)


def _transition(place: Located, points: Points) -> Transition:
    """Convert a fit to steps. The fitted shape may overshoot, so it is clipped to the curve's own values."""
    step, low, high, start, end = map(math.exp, place[:5])
    before, after = np.clip([place.before, place.after], points.y.min(), points.y.max()).tolist()
    change, level = after - before, (before + after) / 2
    size = float(place.size * change / (place.after - place.before))
    return Transition(step, low, high, change, start, end, level, size, place.under_way)


def _early_change(points: Points, noise: np.ndarray, until: float) -> EarlyChange | None:
    """Find a change that ends at the knee: the point before log step `until` that lies furthest from the chord.

    `noise` is each point's standard deviation.
    """
    x, y = points.x[points.x <= until], points.y[points.x <= until]
    if len(x) < 3:
        return None
    knee = 1 + int(abs(y - np.interp(x, x[[0, -1]], y[[0, -1]]))[1:-1].argmax())
    change, rest = y[knee] - y[0], y[-1] - y[knee]
    is_large = abs(change) >= max(SMALLEST * np.ptp(points.y), CLEAR * math.hypot(noise[0], noise[knee]))
    is_faster = abs(change) / (x[knee] - x[0]) >= FASTER * np.sign(change) * rest / (x[-1] - x[knee])
    in_first_half = np.sign(change) * (np.interp((x[0] + x[knee]) / 2, x, y) - y[0])
    starts_at_once = in_first_half >= abs(change) / 4
    return EarlyChange(float(change), math.exp(x[knee])) if is_large and is_faster and starts_at_once else None
