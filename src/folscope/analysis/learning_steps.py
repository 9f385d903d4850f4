"""The step at which a share or a loss counts as learned."""

import math
from typing import NamedTuple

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
    """The `arrival` of a curve that may end soon after it. The first step if it starts beyond the level."""
    if values.isna().all():
        return None
    when = arrival(values, level, sign, end_counts=True)
    if when is None:
        return float(values.dropna().index[0])
    return None if when.is_bound else when.step


def learning_step(accuracy: pd.Series, examples: int) -> LearningStep | None:
    """Where an accuracy passes a half. None is "not learned".

    Every step is measured on the same examples, so this is the median of the steps at which each is learned. The
    interval is the exact one for a median, rounded outwards to measured steps.
    """
    step = passing_step(accuracy, 0.5)
    if step is None:
        return None
    rising = optimize.isotonic_regression(accuracy.to_numpy(float)).x
    steps = accuracy.index.to_numpy(float)
    clear = median_rank(examples) - 1 + 1e-3  # as many as are clearly under a half. Records are rounded
    low = steps[rising * examples < clear].max(initial=steps[0])
    high = steps[(1 - rising) * examples < clear].min(initial=math.inf)
    return LearningStep(step, min(step, float(low)), max(step, float(high)))


def half_way(loss: pd.Series) -> float | None:
    """The step at which a loss has come half of the way from its start to its lowest."""
    if len(loss) < 3 or not loss.iloc[0] - loss.min() >= _LEAST_FALL:
        return None
    return passing_step(loss, (loss.iloc[0] + loss.min()) / 2, -1)
