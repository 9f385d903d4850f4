"""Which stretches of a curve are clearly faster than which, by the measurements alone.

A stretch's slope is a weighted mean of the curve's speeds inside it. So if the speed has a single peak, of whatever
shape, no stretch is slower than both an earlier and a later one. A staircase needs such a stretch: its plateau.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from folscope.analysis.detector.noise_model import Noise
from folscope.analysis.detector.points import Points

CLEAR = 4.0  # standard errors. It allows for the many stretches that are compared, and was set on the benchmark
FASTER = 2.0  # than a stretch on either side
SMALLEST = 0.05  # of the curve's range
_UNFINISHED_WITHIN = 2  # points from the end


class Stretch(NamedTuple):
    first: int
    last: int


class Burst(NamedTuple):
    """A fast stretch, between the slow ones that show it to be so. One at the curve's end may have none after it."""

    sign: int
    fast: Stretch
    core: Stretch  # the part that is surely fastest
    slows_after: bool


@cache
def _runs(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each run's first and last point, and whether it holds each point, [run, point]."""
    lengths = np.unique(np.rint(np.geomspace(1, count - 1, 14)).astype(int))
    runs = [
        (first, first + length)
        for length in lengths
        for first in sorted({*range(0, count - length, max(1, length // 4)), count - length - 1})
    ]
    (first, last), places = np.array(runs).T, np.arange(count)
    return first, last, (first[:, None] <= places) & (places <= last[:, None])


class Stretches:
    """Runs of points of every length, overlapping, with their least-squares slopes."""

    def __init__(self, points: Points, noise: Noise) -> None:
        count = len(points.x)
        self.first, self.last, is_within = _runs(count)
        self.span = points.x[self.last] - points.x[self.first]
        self.reaches_end = self.last >= count - _UNFINISHED_WITHIN
        self.height = np.ptp(points.y)

        weights = is_within * noise.scale**-2
        centred = points.x - (weights @ points.x / weights.sum(1))[:, None]
        self.contrasts = weights * centred  # [stretch, point]
        self.contrasts /= np.vecdot(self.contrasts, centred)[:, None]
        self._by_point = np.ascontiguousarray(self.contrasts.T)
        self.slope = self.contrasts @ points.y
        self._with_points = self.contrasts @ noise.covariance()  # [stretch, point]: their covariance
        self.error = np.sqrt(np.vecdot(self._with_points, self.contrasts))

        # One lucky measurement makes two neighbours look like a plateau, so they carry their whole standard errors.
        self._error_of_pair = np.zeros(len(self.span))
        if points.errors is not None:
            of_ends = np.hypot(points.errors[self.first], points.errors[self.last])
            self._error_of_pair = np.where(self.last - self.first == 1, of_ends / self.span, 0)

    def error_between(self, some: np.ndarray) -> np.ndarray:
        """Return the standard error of the difference of two slopes, [one of `some`, any stretch]."""
        covariance = self._with_points[some] @ self._by_point
        variance = self.error[some, None] ** 2 + self.error**2 - 2 * covariance
        return np.maximum(np.sqrt(variance.clip(1e-300)), self._error_of_pair)

    def before(self, some: np.ndarray) -> np.ndarray:
        """Say whether the second stretch ends by the start of the first, [one of `some`, any stretch]."""
        return self.last <= self.first[some, None]

    def after(self, some: np.ndarray) -> np.ndarray:
        return self.first >= self.last[some, None]

    def evidence(self, slope: np.ndarray, fast: np.ndarray) -> np.ndarray:
        """Return by how many standard errors one is faster, or 0 if that is not clear, [fast stretch, any stretch]."""
        speed, errors = slope[fast, None], self.error_between(fast)
        excess = (speed - slope) / errors
        return np.where((excess >= CLEAR) & (speed - FASTER * slope >= errors), excess, 0)

    def bursts(self, sign: int) -> list[Burst]:
        """Find the longest chain of slow and fast stretches in turn, and of equally long ones the clearest."""
        slope = sign * self.slope
        fast = np.flatnonzero((slope >= CLEAR * self.error) & (slope * self.span >= SMALLEST * self.height))
        evidence = self.evidence(slope, fast)
        follows_slow = (self.before(fast) & (evidence > 0)).any(1)
        fast, evidence = fast[follows_slow], evidence[follows_slow]
        clarity = np.log(evidence, out=np.full(evidence.shape, -np.inf), where=evidence > 0)
        into_fast = np.where(self.before(fast), clarity, -np.inf)
        out_of_fast = np.where(self.after(fast), clarity, -np.inf)

        chains: dict[int, list[int]] = {stretch: [stretch] for stretch in range(len(slope))}  # by their last stretch
        scores, chain = np.zeros(len(slope)), []
        while len(fast):
            arriving = into_fast + scores
            came_from, at_fast = arriving.argmax(1), arriving.max(1)
            leaving = out_of_fast + at_fast[:, None]
            through, scores = leaving.argmax(0), leaving.max(0)
            if not np.isfinite(scores).any():
                unfinished = np.where(self.reaches_end[fast], at_fast, -np.inf)
                if np.isfinite(unfinished).any():
                    chain = [*chains[came_from[unfinished.argmax()]], fast[unfinished.argmax()]]
                break
            chains = {
                slow: [*chains[came_from[through[slow]]], fast[through[slow]], slow]
                for slow in np.flatnonzero(np.isfinite(scores)).tolist()
            }
            chain = chains[int(scores.argmax())]
        return [Burst(sign, self._ends(one), self._core(slope, one), one != chain[-1]) for one in chain[1::2]]

    def _ends(self, stretch: int) -> Stretch:
        return Stretch(int(self.first[stretch]), int(self.last[stretch]))

    def _core(self, slope: np.ndarray, fast: int) -> Stretch:
        inside = (self.first >= self.first[fast]) & (self.last <= self.last[fast])
        return self._ends(int(np.where(inside, slope - CLEAR * self.error, -np.inf).argmax()))
