"""The smallest rise and the smallest fall that would have been found nine times in ten."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from folscope.analysis.detector.points import Points
from folscope.analysis.detector.stretches import CLEAR, FASTER, SMALLEST, Stretches

WIDTH = 0.12  # of the planted logistic, in log steps: it makes 80% of its change within a factor of 1.7 in step
_DURATION = 10 * WIDTH  # from its start to its end
_PLACES = 24
_LARGEST = 8  # times the curve's range, or the least change that counts
_CANDIDATES = 32  # the shortest stretches around a place, which are tried as the fast one
_LIKELIEST = slice(None, -10, -3)  # among those, some of the longest
_APART = 0.7  # in log steps, from the middle of a transition that is already there
# The noise is not estimated again for each planted step. With a step in the curve, its estimate tends to be larger.
_MARGIN = 1.25

Span = tuple[float, float]  # in log steps


class Sensitivity(NamedTuple):
    rise: float
    fall: float


def searched(points: Points) -> Span:
    return points.x[2], points.x[-3]


def places_for(points: Points, taken: list[Span]) -> np.ndarray:
    """Spread log steps evenly over the searched span, outside the transitions that were found."""
    places = np.linspace(*searched(points), 4 * _PLACES)
    for start, end in taken:
        middle = (start + end) / 2
        places = places[(places < min(start, middle - _APART)) | (places > max(end, middle + _APART))]
    return places[:: max(1, len(places) // _PLACES)]


def sensitivity_of(points: Points, stretches: Stretches, taken: list[Span], least_change: np.ndarray) -> Sensitivity:
    """Plant a step of each sign in the curve's own data, at each place in turn, and return the sizes needed.

    `least_change` is what a transition must move the curve by, at each point.
    """
    places = places_for(points, taken)
    if not len(places):
        return Sensitivity(np.inf, np.inf)

    # Against the trend, a step must first make up for what the curve moves meanwhile.
    starts, ends = (np.interp(places + side * _DURATION / 2, points.x, points.y) for side in (-1, 1))
    against = np.outer(starts - ends, [1, -1]).clip(0)
    to_count = np.interp(places, points.x, least_change)[:, None] + against

    # A few candidates bound each place's size from above. Only places that could decide the percentile get them all.
    def needed(place: int, candidates: slice) -> np.ndarray:
        return np.maximum(_to_stand_out(points, stretches, places[place], taken, candidates), to_count[place])

    needs = np.array([needed(place, _LIKELIEST) for place in range(len(places))])  # [place, sign]
    is_bound = needs > to_count
    while len(deciding := np.flatnonzero((is_bound & (needs >= _percentile(needs))).any(1))):
        needs[deciding] = [needed(place, slice(None)) for place in deciding.tolist()]
        is_bound[deciding] = False

    sizes = _MARGIN * _percentile(needs)
    largest = _LARGEST * max(stretches.height, least_change.max())
    return Sensitivity(*np.where(sizes <= largest, sizes, np.inf).tolist())


def _percentile(needs: np.ndarray) -> np.ndarray:
    return np.quantile(needs, 0.9, axis=0, method="higher")


def _to_stand_out(
    points: Points, stretches: Stretches, place: float, taken: list[Span], candidates: slice
) -> list[float]:
    """Return the least rise and fall with which a stretch around `place` passes the tests of `Stretches.evidence`."""
    starts, ends = points.x[stretches.first], points.x[stretches.last]
    middles = np.array([(start + end) / 2 for start, end in taken])
    # Its slow stretches must part it from the transitions on either side.
    free = starts >= middles[middles < place].max(initial=-np.inf)
    free &= ends <= middles[middles > place].min(initial=np.inf)
    around = np.flatnonzero(free & (starts < place) & (place < ends))
    fast = around[np.argsort(stretches.span[around])[:_CANDIDATES][candidates]]
    span, errors = stretches.span[fast], stretches.error_between(fast)
    earlier, later = stretches.before(fast) & free, stretches.after(fast) & free
    unit = stretches.contrasts @ expit((points.x - place) / WIDTH)  # each stretch's slope for a step of 1

    def least_size(slope: np.ndarray) -> float:
        clearly = _size_for(CLEAR * errors - (slope[fast, None] - slope), unit[fast, None] - unit)
        by_a_factor = _size_for(errors - (slope[fast, None] - FASTER * slope), unit[fast, None] - FASTER * unit)
        to_beat = np.maximum(clearly, by_a_factor)  # [fast stretch, any stretch]
        needs = [
            to_beat.min(1, where=earlier, initial=np.inf),
            np.where(stretches.reaches_end[fast], 0, to_beat.min(1, where=later, initial=np.inf)),
            _size_for(CLEAR * stretches.error[fast] - slope[fast], unit[fast]),
            _size_for(SMALLEST * stretches.height - slope[fast] * span, unit[fast] * span - SMALLEST),
        ]
        return float(np.max(needs, axis=0).min(initial=np.inf))

    return [least_size(stretches.slope), least_size(-stretches.slope)]


def _size_for(shortfall: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Return the size of step that makes up a shortfall, if a step of 1 makes up `gain`."""
    return np.divide(shortfall, gain, out=np.full(gain.shape, np.inf), where=gain > 1e-12)
