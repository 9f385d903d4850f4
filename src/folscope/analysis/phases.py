"""Transitions: stretches in which a curve moves clearly faster, against log step, than on both sides."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, special

from folscope.analysis.fitting import Fit, Fitter

FEWEST_POINTS = 12
_MOST_POINTS = 200
_FASTER = 2.0  # than the slowest point on either side
_SMALLEST = 0.03  # of the curve's range
_ABOVE_NOISE = 3.0
_EDGE = 0.03  # a transition ends where it has this share of its extra speed left
_WIDER = 1.07  # the delta method takes the fitted shape for the true one; set on the benchmark's development curves
_GRID = np.linspace(0, 1, 2001)


class TooFewPoints(ValueError):
    pass


class Transition(NamedTuple):
    """`low` to `high` is a 90% interval for `step`. The curve moves by `change` from `start` to `end`,
    and is at `level` half-way."""

    step: float
    low: float
    high: float
    change: float
    start: float
    end: float
    level: float

    def later_by(self, steps: float) -> "Transition":
        return self._replace(**{key: getattr(self, key) + steps for key in ("step", "low", "high", "start", "end")})


def transitions(steps: Sequence[float] | np.ndarray, values: Sequence[float] | np.ndarray) -> list[Transition]:
    """The sudden changes in a curve. Step 0 and values that are not finite are left out."""
    x, y, counts = _points(np.asarray(steps, float), np.asarray(values, float))
    lowest, height, length = y.min(), np.ptp(y), x[-1] - x[0]
    if height <= 1e-9 * abs(y).max():
        return []
    fitter = Fitter((x - x[0]) / length, (y - lowest) / height, counts)
    found = []
    for *places, change, level in _in_unit_square(fitter, fitter.best()):
        step, low, high, start, end = (math.exp(x[0] + length * place) for place in places)
        found.append(Transition(step, low, high, float(change * height), start, end, float(lowest + level * height)))
    return sorted(found)


def _points(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log steps and values, without lone spikes. A dense curve is averaged in bins of equal width."""
    usable = np.isfinite(steps) & np.isfinite(values) & (steps > 0)
    x, which = np.unique(np.log(steps[usable]), return_inverse=True)
    if len(x) < FEWEST_POINTS:
        raise TooFewPoints(f"too few points: {len(x)} after step 0, and the detector needs {FEWEST_POINTS}")
    y = np.bincount(which, values[usable]) / np.bincount(which)
    jitter = ndimage.median_filter(abs(np.diff(y, prepend=y[1])), 15, mode="mirror")
    calm = abs(y - ndimage.median_filter(y, 3, mode="nearest")) <= 8 * jitter
    x, y = x[calm], y[calm]
    if len(x) <= _MOST_POINTS:
        return x, y, np.ones(len(x))
    which = np.unique(((x - x[0]) / (x[-1] - x[0]) * (_MOST_POINTS - 1e-6)).astype(int), return_inverse=True)[1]
    counts = np.bincount(which)
    return np.bincount(which, x) / counts, np.bincount(which, y) / counts, counts


def _in_unit_square(fitter: Fitter, fit: Fit) -> Iterator[tuple[float, ...]]:
    covariance, deviation = fitter.covariance(fit)
    quantile = _WIDER * special.stdtrit(max(2, len(fitter.x) - len(fit.parameters)), 0.95)
    curve = fitter.curve(fit.parameters, _GRID)
    nudges = 1e-5 * np.eye(len(fit.parameters))
    nudged = [np.gradient(fitter.curve(fit.parameters + nudge, _GRID)) for nudge in nudges]
    for sign in (-1, 1):
        speed = np.maximum(0, sign * np.gradient(curve))
        for first, last in _fast_stretches(speed):
            inside, change = slice(first, last + 1), curve[last] - curve[first]
            place = _middle(speed, inside)
            least = max(_SMALLEST, _ABOVE_NOISE * np.interp(place, fitter.x, deviation))
            if abs(change) < least or _lasting(fitter, _GRID[first], _GRID[last]) / change < 0.5:
                continue
            pull = np.array([_middle(sign * own, inside) - place for own in nudged]) / 1e-5
            error = quantile * math.sqrt(max(0, pull @ covariance @ pull))
            low, high = place - error, place + error
            after = min(max(1, int(np.searchsorted(fitter.x, place))), len(fitter.x) - 1)
            around = fitter.x[after - 1 : after + 1]
            if np.diff(np.interp(around, _GRID, curve))[0] / change > 0.9:  # it falls between two points
                low, high = around + np.diff(around) * [0.05, -0.05]
            low, high = max(0, min(low, place)), min(1, max(high, place))
            yield place, low, high, _GRID[first], _GRID[last], change, (curve[first] + curve[last]) / 2


def _lasting(fitter: Fitter, start: float, end: float) -> float:
    """The change in the data from just before a stretch to just after it. A blip has none."""
    before, after = np.searchsorted(fitter.x, start, side="right"), np.searchsorted(fitter.x, end)
    return float(np.median(fitter.y[min(after, len(fitter.y) - 1) :][:3]) - np.median(fitter.y[:before][-3:]))


def _fast_stretches(speed: np.ndarray) -> Iterator[tuple[int, int]]:
    peaks, found = signal.find_peaks(speed, height=1e-7, prominence=0)
    peaks = peaks[found["prominences"] >= (1 - 1 / _FASTER) * speed[peaks]]
    for before, peak, after in zip([0, *peaks], peaks, [*peaks[1:], len(speed) - 1], strict=False):
        sides = speed[before : peak + 1][::-1], speed[peak : after + 1]
        left, right = (int(np.argmax(side <= side.min() + _EDGE * (side[0] - side.min()))) for side in sides)
        yield peak - left, peak + right


def _middle(speed: np.ndarray, inside: slice) -> float:
    """The centre of the part of a stretch that moves at over half its top speed."""
    excess = np.maximum(0, speed[inside] - speed[inside].max() / 2)
    return float(excess @ _GRID[inside] / excess.sum())
