"""A curve made ready for the detector."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

FEWEST_POINTS = 12
_MOST_POINTS = 160
_SPIKE = 6  # times the usual move from one point to the next
_RARE = 0.03


class TooFewPoints(ValueError):
    pass


class Points(NamedTuple):
    x: np.ndarray  # log steps
    y: np.ndarray
    counts: np.ndarray  # of the measurements that each is the mean of
    errors: np.ndarray | None  # their standard errors


def points_of(steps: np.ndarray, values: np.ndarray, errors: np.ndarray | None = None) -> Points:
    """Without step 0, values that are not finite, and spikes. A dense curve is averaged in bins of equal width."""
    usable = np.isfinite(steps) & np.isfinite(values) & (steps > 0)
    if errors is not None:
        errors = errors[usable] if np.isfinite(errors[usable]).all() else None
    points = Points(np.log(steps[usable]), values[usable], np.ones(usable.sum()), errors)
    points = _pooled(points, points.x)
    if len(points.x) < FEWEST_POINTS:
        raise TooFewPoints(f"too few points: {len(points.x)} after step 0, and the detector needs {FEWEST_POINTS}")
    points = _without_spikes(points)
    if len(points.x) <= _MOST_POINTS:
        return points
    x = points.x
    return _without_spikes(_pooled(points, ((x - x[0]) / (x[-1] - x[0]) * (_MOST_POINTS - 1e-6)).astype(int)))


def _pooled(points: Points, keys: np.ndarray) -> Points:
    group = np.unique(keys, return_inverse=True)[1]
    sizes = np.bincount(group)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values) / sizes

    errors = None if points.errors is None else mean(points.errors)
    return Points(mean(points.x), mean(points.y), np.bincount(group, points.counts), errors)


def _without_spikes(points: Points) -> Points:
    """A running median leaves any steady rise or fall as it is, however steep, so only excursions stand out."""
    y = points.y
    usual_move = ndimage.median_filter(abs(np.diff(y, prepend=y[1])), 15, mode="mirror")
    median = ndimage.median_filter(y, 3 if len(y) < 40 else 7, mode="nearest")
    calm = abs(y - median) <= _SPIKE * usual_move
    if (~calm).sum() > max(4, _RARE * len(y)):  # then they are the curve's noise, and must count as such
        return points
    return Points(points.x[calm], y[calm], points.counts[calm], None if points.errors is None else points.errors[calm])
