"""Where one transition lies and how large it is, from a line and a lopsided sigmoid fitted to the points around it."""

import math
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize, special

from folscope.analysis.detector.noise_model import Noise
from folscope.analysis.detector.points import Points
from folscope.analysis.detector.stretches import Burst, Stretch

REACH = 1.5  # in log steps: how far beyond its fast stretch a transition's fit looks, at least
_Z = special.ndtri(0.95)
_HALF_SPEED = 1.763  # widths from a logistic's centre, where it has half of its top speed
_SLOW, _EDGE = 2.89, 4.86  # and where it has 20% and 3%
_LOPSIDED = 0.35  # the prior's deviation of half the log ratio of the two sides' widths
_BAD_FIT, _FEWEST_TO_NARROW = 1.5, 16
# Other shapes would put the middle elsewhere, by these shares of the two widths' difference and of the gap there.
_SHAPE_ERROR, _GAP_ERROR = 0.09, 0.08


class Located(NamedTuple):
    """The place of a transition, in log steps, and its size, in the curve's units."""

    middle: float
    low: float
    high: float
    start: float
    end: float
    before: float  # the value at the start
    after: float
    size: float  # the part of the change that the background trend does not explain
    under_way: bool = False


class _Shape(NamedTuple):
    level: float
    slope: float
    size: float
    middle: float  # of the part that moves at over half its top speed
    log_width: float
    lopsidedness: float

    @property
    def widths(self) -> tuple[float, float]:
        return math.exp(self.log_width - self.lopsidedness), math.exp(self.log_width + self.lopsidedness)

    @property
    def peak(self) -> float:
        left, right = self.widths
        return self.middle - _HALF_SPEED * (right - left) / 2

    def step(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the sigmoid: two halves of logistics, joined where they have the same speed."""
        left, right = self.widths
        width = np.where(x < self.peak, left, right)
        return self.size * width / (left + right) * np.tanh((x - self.peak) / width / 2)

    def at(self, x: np.ndarray) -> np.ndarray:
        return self.level + self.slope * (x - self.middle) + self.step(x)


class _LocalFit(NamedTuple):
    shape: _Shape
    margin: float  # of the middle's 90% interval
    misfit: float  # how much rougher than the noise the residuals are


def located(points: Points, noise: Noise, burst: Burst, window: slice) -> Located:
    x, y = points.x, points.y
    whole = placing = _fitted(x, y, noise, burst.fast, window)
    if not burst.slows_after and not _has_settled(x, y, whole):
        return _under_way(x[window], y[window], noise.within(window), y[burst.fast.last] - y[burst.fast.first])
    # A shape that misses the points would misplace the middle, so that is then taken from fewer of them.
    core, nearer = burst.core, window
    fewest = max(_FEWEST_TO_NARROW, 2 * (core.last - core.first + 1))
    while placing.misfit > _BAD_FIT and nearer.stop - nearer.start > fewest:
        nearer = slice((nearer.start + min(core.first, nearer.stop)) // 2, (nearer.stop + core.last + 2) // 2)
        placing = _fitted(x, y, noise, core, nearer)
    middle = placing.shape.middle
    low, high = max(x[window][0], middle - placing.margin), min(x[window][-1], middle + placing.margin)

    shape, x = whole.shape, x[window]
    after = int(np.searchsorted(x, middle).clip(1, len(x) - 1))
    gap = x[after - 1 : after + 1]
    if abs(np.diff(shape.step(gap))[0]) > 0.85 * abs(shape.size):  # it falls between two points
        low, high = gap + np.diff(gap) * [0.05, -0.05]
    left, right = shape.widths
    ends = np.array([min(low, max(x[0], shape.peak - _EDGE * left)), max(high, min(x[-1], shape.peak + _EDGE * right))])
    before, after = shape.at(ends)
    size = np.diff(shape.step(ends))[0]

    middle = min(high, max(low, middle))
    of_examples = _Z * _sampling_error(points, middle, size)
    low = max(points.x[0], middle - math.hypot(middle - low, of_examples))
    high = min(points.x[-1], middle + math.hypot(high - middle, of_examples))
    return Located(middle, low, high, ends[0], ends[1], before, after, size)


def _has_settled(x: np.ndarray, y: np.ndarray, fit: _LocalFit) -> bool:
    """Say whether the curve goes on past the fitted shape's end, allowing for its error, and moves little there."""
    tail = x >= fit.shape.peak + _SLOW * fit.shape.widths[1] + fit.margin
    if tail.sum() < 3:
        return False
    further = np.polyfit(x[tail], y[tail], 1)[0] * np.ptp(x[tail])
    return bool(further * np.sign(fit.shape.size) < abs(fit.shape.size) / 4)


def _sampling_error(points: Points, middle: float, size: float) -> float:
    """Estimate how far other test examples, which are learned at other steps, would move the middle.

    That shows as standard errors that are greater during the transition than on either side. A curve that is off by
    them throughout has moved sideways by their area over its size.
    """
    if points.errors is None or not size:
        return 0.0
    x = middle + np.linspace(-REACH, REACH, 101)
    errors = np.interp(x, points.x, points.errors)
    excess = errors - max(errors[x <= middle].min(), errors[x >= middle].min())
    return float(integrate.trapezoid(excess.clip(0), x)) / abs(size)


def _fitted(x: np.ndarray, y: np.ndarray, noise: Noise, fast: Stretch, window: slice) -> _LocalFit:
    first, last = fast
    rise, span = y[last] - y[first], x[last] - x[first]
    start = _Shape((y[first] + y[last]) / 2, 0, rise, (x[first] + x[last]) / 2, math.log(span / 5), 0)
    height = np.ptp(y)
    x, y, noise = x[window], y[window], noise.within(window)
    # Faint priors, which only matter for what the points do not show.
    spreads = np.array([10 * height, np.ptp(y) / np.ptp(x) + 1e-12 * height, 10 * height, np.ptp(x), 1.0, _LOPSIDED])
    lower = [-np.inf, -np.inf, 0 if rise > 0 else -np.inf, x[0], start.log_width - 4, -1.5]
    upper = [np.inf, np.inf, np.inf if rise > 0 else 0, x[-1], math.log(np.ptp(x) / 3), 1.5]

    def residuals(parameters: np.ndarray, misfit: float) -> np.ndarray:
        of_points = noise.whiten(_Shape(*parameters).at(x) - y) / misfit
        return np.concatenate([of_points, (parameters - start) / spreads])

    parameters, misfit = np.clip(start, lower, upper), 1.0
    for _ in range(2):  # the second time, a shape that fits badly counts as so much more noise
        assumed = misfit
        fit = optimize.least_squares(
            residuals, parameters, args=(assumed,), bounds=(lower, upper), x_scale=spreads, ftol=1e-4, max_nfev=30
        )
        parameters = fit.x
        misfit = max(1.0, assumed * math.sqrt((fit.fun[: len(x)] ** 2).sum() / max(1, len(x) - 4)))
        if misfit < 1.3 * assumed:
            break
    error = math.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[3, 3]) * max(1, misfit / assumed)
    shape = _Shape(*parameters)
    left, right = shape.widths
    gap = np.interp(shape.middle, (x[1:] + x[:-1]) / 2, np.diff(x))
    error = math.hypot(error, _SHAPE_ERROR * (right - left), _GAP_ERROR * gap)
    return _LocalFit(shape, _Z * error, misfit)


def _under_way(x: np.ndarray, y: np.ndarray, noise: Noise, rise: float) -> Located:
    """Locate an unfinished transition by two lines that meet at its start. It has no middle yet, so no interval."""

    def fitted(start: float) -> tuple[float, float, np.ndarray]:
        basis = np.array([np.ones(len(x)), x - start, (x - start).clip(0)])
        weights = np.linalg.lstsq(noise.whiten(basis).T, noise.whiten(y))[0]
        return float((noise.whiten(weights @ basis - y) ** 2).sum()), start, weights

    fits = list(map(fitted, x[:-1]))
    speeding_up = [fit for fit in fits[1:] if fit[2][2] * rise > 0]  # an earlier slowing may be the sharper bend
    _, start, (level, trend, extra) = min(speeding_up or fits, key=lambda fit: fit[0])
    span = x[-1] - start
    change = (trend + extra) * span
    size = extra * span if trend * change > 0 else change
    return Located(start + span / 2, start, x[-1], start, x[-1], level, level + change, size, under_way=True)
