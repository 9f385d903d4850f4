"""The smallest step that would have been found nine times in ten."""

import bisect

import numpy as np
from scipy.special import expit

from folscope.detector.points import Points
from folscope.detector.stretches import CLEAR, FASTER, SMALLEST, Stretches

WIDTH = 0.12  # of the planted logistic, in log steps: it makes 80% of its change within a factor of 1.7 in step
_PLACES = 24
_SIZES = np.geomspace(SMALLEST, 8, 100)  # as shares of the curve's range
_CANDIDATES = 32  # the shortest stretches around a place, which are tried as the fast one
_APART = 0.7  # in log steps, from the middle of a transition that is already there


def places_for(points: Points, taken: list[tuple[float, float]]) -> np.ndarray:
    """Log steps, evenly spread between the third points from the ends, and outside the transitions that were found."""
    places = np.linspace(points.x[2], points.x[-3], 4 * _PLACES)
    for start, end in taken:
        middle = (start + end) / 2
        places = places[(places < min(start, middle - _APART)) | (places > max(end, middle + _APART))]
    return places[:: max(1, len(places) // _PLACES)]


def smallest_step(points: Points, stretches: Stretches, taken: list[tuple[float, float]]) -> float:
    """A step is planted in the curve's own data, at each place in turn, in the direction in which the curve goes."""
    sign = 1 if points.y[-1] > points.y[0] else -1
    needed = [_needed(points, stretches, sign, place, taken) for place in places_for(points, taken)]
    return float(np.quantile(needed, 0.9, method="higher")) if needed else np.inf


def _needed(points: Points, stretches: Stretches, sign: int, place: float, taken: list[tuple[float, float]]) -> float:
    starts, ends = points.x[stretches.first], points.x[stretches.last]
    middles = np.array([(start + end) / 2 for start, end in taken])
    # Its slow stretches must part it from the transitions on either side.
    free = (starts >= middles[middles < place].max(initial=-np.inf)) & (
        ends <= middles[middles > place].min(initial=np.inf)
    )
    unit = stretches.contrasts @ expit((points.x - place) / WIDTH)  # each stretch's slope for a step of 1
    around = np.flatnonzero(free & (starts < place) & (place < ends))
    fast = around[np.argsort(stretches.span[around])[:_CANDIDATES]]
    unfinished = stretches.reaches_end[fast]
    slow = np.flatnonzero(free)
    errors = stretches.error_between[np.ix_(fast, slow)]
    earlier, later = stretches.precedes.T[np.ix_(fast, slow)], stretches.precedes[np.ix_(fast, slow)]

    def is_found(size: float) -> bool:
        slope = sign * stretches.slope + size * unit
        speed = slope[fast, None]
        clear = (speed - slope[slow] >= CLEAR * errors) & (speed - FASTER * slope[slow] >= errors)
        moves = slope[fast] * stretches.span[fast] >= SMALLEST * (stretches.height + size)
        moves &= slope[fast] >= CLEAR * stretches.error[fast]
        return bool((moves & (clear & earlier).any(1) & ((clear & later).any(1) | unfinished)).any())

    sizes = _SIZES * stretches.height
    place_in_sizes = bisect.bisect_left(sizes, True, key=is_found)
    return float(sizes[place_in_sizes]) if place_in_sizes < len(sizes) else np.inf
