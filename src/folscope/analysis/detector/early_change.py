"""A change that is at its fastest from a curve's first points, so that nothing shows where it began."""

import math
from typing import NamedTuple

import numpy as np

from folscope.analysis.detector.points import Points
from folscope.analysis.detector.stretches import CLEAR, FASTER, SMALLEST


class EarlyChange(NamedTuple):
    """The curve moves by `change` from its first value up to `step`, and far more slowly after that."""

    change: float
    step: float


def early_change_of(points: Points, noise: np.ndarray, until: float) -> EarlyChange | None:
    """It ends at the knee: the point before log step `until` that lies furthest from the chord.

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
