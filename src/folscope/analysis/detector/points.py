"""A curve made ready for the detector."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

FEWEST_POINTS = 12
_MOST_POINTS = 160
_SPIKE = 6  # times the usual move from one point to the next
_MOST_SPIKES = 0.1  # as a share of the points
_MOST_TICKS = 0.03  # the same, for a curve that stands quite still between them, as a count does
_OPENING = 5  # points after the first


class TooFewPoints(ValueError):
    pass


class Points(NamedTuple):
    x: np.ndarray  # log steps
    y: np.ndarray
    counts: np.ndarray  # of the measurements that each is the mean of
    errors: np.ndarray | None  # their standard errors


def points_of(steps: np.ndarray, values: np.ndarray, errors: np.ndarray | None = None) -> Points:
    """Drop step 0, spikes and values that are not finite, and average a dense curve in equal bins."""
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


def with_step_zero(points: Points, value: float) -> Points:
    """Add step 0, which has no logarithm, at 1/e of the first step.

    That gives the gap the top speed, against log step, of a curve that crosses it linearly.
    """
    errors = None if points.errors is None else np.r_[points.errors[0], points.errors]
    return Points(np.r_[points.x[0] - 1, points.x], np.r_[value, points.y], np.r_[1, points.counts], errors)


def needs_step_zero(points: Points, value: float) -> bool:
    """Say whether much of the curve's change comes in its first points, and only step 0 shows the calm before it.

    Otherwise step 0 is left out, since an untrained model's value would dwarf the rest of the curve.
    """
    opening = abs(points.y[_OPENING] - points.y[0])
    return bool(opening > np.ptp(points.y) / 3 and opening > 2 * abs(points.y[0] - value))


def _pooled(points: Points, keys: np.ndarray) -> Points:
    group = np.unique(keys, return_inverse=True)[1]
    sizes = np.bincount(group)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values) / sizes

    errors = None if points.errors is None else mean(points.errors)
    return Points(mean(points.x), mean(points.y), np.bincount(group, points.counts), errors)


def _without_spikes(points: Points) -> Points:
    """Drop excursions from a running median, which leaves any steady rise or fall as it is, however steep."""
    y = points.y
    usual_move = ndimage.median_filter(abs(np.diff(y, prepend=y[1])), 15, mode="mirror")
    median = ndimage.median_filter(y, 3 if len(y) < 40 else 7, mode="nearest")
    calm = abs(y - median) <= _SPIKE * usual_move
    most = _MOST_SPIKES if usual_move[~calm].all() else _MOST_TICKS
    if (~calm).sum() > max(4, most * len(y)):  # then they are the curve's noise, and must count as such
        return points
    return Points(points.x[calm], y[calm], points.counts[calm], None if points.errors is None else points.errors[calm])
