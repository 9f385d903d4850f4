"""Transitions: stretches in which a curve moves clearly faster, against log step, than on both sides."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from folscope.detector.locating import Located, located
from folscope.detector.noise_model import noise_of
from folscope.detector.points import Points, points_of
from folscope.detector.sensitivity import smallest_step
from folscope.detector.stretches import SMALLEST, Burst, Stretches

Numbers = Sequence[float] | np.ndarray
_LASTS = 0.35  # in log steps. A change that is undone sooner is a blip
_REACH = 1.5  # in log steps: how far beyond its fast stretch a transition's fit looks, at least
_ABOVE_ERROR = 2  # standard errors of a point. A smaller change might be particular to the test examples


class _Released(NamedTuple):
    step: float
    low: float
    high: float
    change: float
    start: float
    end: float
    level: float


class Transition(_Released):
    """`low` to `high` is a 90% interval for `step`. The curve moves by `change` from `start` to `end`, and is at
    `level` half-way. These seven unpack as a tuple.

    `size` is the change less the background trend's. One that is `under_way` had not slowed by the last point.
    `coincides` names the changes of learning rate or data that come at about the same step.
    """

    size: float = math.nan
    under_way: bool = False
    coincides: tuple[str, ...] = ()

    def __repr__(self) -> str:
        numbers = [f"{name}={value:.4g}" for name, value in (self._asdict() | {"size": self.size}).items()]
        return f"Transition({', '.join(numbers)}, under_way={self.under_way}, coincides={self.coincides})"

    @property
    def remarks(self) -> list[str]:
        remarks = ["still under way at the last point"] if self.under_way else []
        return remarks + [f"coincides with {event}" for event in self.coincides]

    def changed(self, **changes: Any) -> "Transition":
        fields = self._asdict() | {key: changes.pop(key) for key in self._fields if key in changes}
        transition = Transition(**fields)
        vars(transition).update(vars(self) | changes)
        return transition

    def later_by(self, steps: float) -> "Transition":
        return self.changed(**{key: getattr(self, key) + steps for key in ("step", "low", "high", "start", "end")})


class Detection:
    """What the detector makes of one curve. Raises `TooFewPoints`."""

    def __init__(self, steps: Numbers, values: Numbers, errors: Numbers | None = None) -> None:
        errors = None if errors is None else np.asarray(errors, float)
        self._points = points = points_of(np.asarray(steps, float), np.asarray(values, float), errors)
        self._is_constant = np.ptp(points.y) <= 1e-9 * abs(points.y).max()
        self.transitions: list[Transition] = []
        if not self._is_constant:
            self._noise = noise_of(points)
            stretches = Stretches(points, self._noise)
            bursts = [burst for sign in (-1, 1) for burst in stretches.bursts(sign)]
            self.transitions = sorted(self._transitions(sorted(bursts, key=lambda burst: sum(burst.fast))))

    def _transitions(self, bursts: list[Burst]) -> list[Transition]:
        points = self._points
        bursts = [burst for burst in bursts if _lasts(points, burst)]
        transitions = []
        for number, burst in enumerate(bursts):
            window = _window(points.x, burst, bursts[:number], bursts[number + 1 :])
            place = located(points.x, points.y, self._noise, burst, window)
            if burst.sign * (place.after - place.before) >= _least_change(points, place):
                transitions.append(_transition(place, under_way=burst.after is None))
        return transitions

    @cached_property
    def smallest_step(self) -> float:
        """So "no transition" means none above this size. It is 0 for a constant, on which any step would show."""
        if self._is_constant:
            return 0.0
        taken = [(math.log(transition.start), math.log(transition.end)) for transition in self.transitions]
        return smallest_step(self._points, Stretches(self._points, self._noise), taken)


def transitions(steps: Numbers, values: Numbers, errors: Numbers | None = None) -> list[Transition]:
    """The sudden changes in any curve, in order. `errors` are the values' standard errors, if they are known.

    Step 0 and values that are not finite are left out. Under 12 points raise `ValueError`.
    """
    return Detection(steps, values, errors).transitions


def _lasts(points: Points, burst: Burst) -> bool:
    x, y, (first, last) = points.x, points.y, burst.core
    before = np.median(y[np.searchsorted(x, x[first] - _LASTS) : first + 1])
    after = np.median(y[last : np.searchsorted(x, x[last] + _LASTS, side="right")])
    return bool(burst.sign * (after - before) >= 0.5 * burst.sign * (y[last] - y[first]))


def _window(x: np.ndarray, burst: Burst, earlier: list[Burst], later: list[Burst]) -> slice:
    """The points around a burst, up to half-way to its neighbours."""
    first, last = burst.fast
    reach = max(_REACH, x[last] - x[first])
    low, high = x[first] - reach, x[last] + reach
    if earlier:
        low = max(low, (x[earlier[-1].fast.last] + x[first]) / 2)
    if later:
        high = min(high, (x[last] + x[later[0].fast.first]) / 2)
    start = min(first, np.searchsorted(x, low, side="right") - 1)
    stop = max(last, np.searchsorted(x, high)) + 1
    return slice(max(0, int(start)), int(stop))


def _least_change(points: Points, place: Located) -> float:
    along = np.linspace(place.start, place.end, 20)
    error = 0 if points.errors is None else np.interp(along, points.x, points.errors).max()
    return float(max(SMALLEST * np.ptp(points.y), _ABOVE_ERROR * error))


def _transition(place: Located, under_way: bool) -> Transition:
    step, low, high, start, end = map(math.exp, place[:5])
    change, level = float(place.after - place.before), float(place.before + place.after) / 2
    return Transition(step, low, high, change, start, end, level).changed(size=float(place.size), under_way=under_way)
