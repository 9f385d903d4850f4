"""Changes of training that could cause a transition by themselves."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

_MOST_POINTS = 20_000
_SHARP = 10  # times the usual bend nearby
_FAINTEST = 0.2  # a change of slope that would move the rate by this share of its peak over the whole run


class Event(NamedTuple):
    step: float
    label: str


def changes_of_rate(rate: pd.Series) -> list[Event]:
    """The corners and jumps of a learning rate, such as the end of the warm-up. A cosine has none."""
    rate = rate.dropna()
    rate = rate.iloc[:: -(-len(rate) // _MOST_POINTS) or 1]
    if len(rate) < 5:
        return []
    steps, values = rate.index.to_numpy(float), rate.to_numpy(float)
    bends = abs(np.diff(np.diff(values) / np.diff(steps)))  # at each inner point
    usual = ndimage.percentile_filter(bends, 70, 15, mode="mirror")
    corners = (bends > _SHARP * usual) & (bends * np.ptp(steps) > _FAINTEST * abs(values).max())
    groups, count = ndimage.label(corners)
    sharpest = ndimage.maximum_position(bends, groups, range(1, count + 1)) if count else []
    return [
        Event(steps[1 + place], f"a change of learning rate at step {steps[1 + place]:,.0f}") for (place,) in sharpest
    ]
