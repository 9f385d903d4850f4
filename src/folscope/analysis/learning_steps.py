"""The step at which a share or a loss counts as learned."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from folscope.analysis.arrivals import arrival
from folscope.analysis.evidence import median_rank

_LEAST_FALL = 0.1  # nats


class LearningStep(NamedTuple):
    """`low` to `high` is a 90% interval. `high` is infinite if the accuracy never gets clearly over a half."""

    step: float
    low: float
    high: float


def passing_step(values: pd.Series, level: float, sign: int = 1) -> float | None:
    """Return the step at which a curve first stays beyond a level, for five measurements or to its end.

    That is its first step if it starts there, and None if it never does.
    """
    if values.isna().all():
        return None
    when = arrival(values, level, sign, end_counts=True)
    if when is None:
        return float(values.dropna().index[0])
    return None if when.is_bound else when.step


def final_passing_step(share: pd.Series, level: float) -> float | None:
    """Return the step from which a share stays above the level at every measurement. None if it ends at or below it."""
    share = share.dropna()
    if share.empty or share.iloc[-1] <= level:
        return None
    short = np.flatnonzero(share <= level)
    if not len(short):
        return float(share.index[0])
    crossing = share.iloc[short[-1] : short[-1] + 2]
    return float(np.interp(level, crossing, crossing.index))


def learning_step(accuracy: pd.Series, examples: int) -> LearningStep | None:
    """Return the step from which an accuracy stays above a half, with its interval. None is "not learned".

    Every step is measured on the same examples, so this is the median of the steps at which each is learned. The
    interval is the exact one for a median, rounded outwards to measured steps.
    """
    step = final_passing_step(accuracy, 0.5)
    if step is None:
        return None
    rising = optimize.isotonic_regression(accuracy.to_numpy(float)).x
    steps = accuracy.index.to_numpy(float)
    clear = median_rank(examples) - 1 + 1e-3  # as many as are clearly under a half. Records are rounded
    low = steps[rising * examples < clear].max(initial=steps[0])
    high = steps[(1 - rising) * examples < clear].min(initial=math.inf)
    return LearningStep(step, min(step, float(low)), max(step, float(high)))


def half_way(loss: pd.Series) -> float | None:
    """Return the step at which a loss has come half of the way from its start to its lowest."""
    if len(loss) < 3 or not loss.iloc[0] - loss.min() >= _LEAST_FALL:
        return None
    return passing_step(loss, (loss.iloc[0] + loss.min()) / 2, -1)
