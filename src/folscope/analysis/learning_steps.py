"""The levels at which a rule and a symbol count as learned."""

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


def learning_step(accuracy: pd.Series, examples: int) -> LearningStep | None:
    """Where the best rising fit to an accuracy passes a half. None if it ends no higher: that is "not learned".

    Every step is measured on the same examples, so this is the median of the steps at which each is learned. The
    interval is the exact one for a median, rounded outwards to measured steps.
    """
    rising = pd.Series(optimize.isotonic_regression(accuracy.to_numpy(float)).x, accuracy.index)
    steps = rising.index.to_numpy(float)
    when = arrival(rising, 0.5, 1, end_counts=True)
    if when and when.is_bound:
        return None
    clear = (
        median_rank(examples) - 1 + 1e-3
    )  # as many right, or wrong, as are clearly under a half. Records are rounded
    low = steps[rising * examples < clear].max(initial=steps[0])
    high = steps[(1 - rising) * examples < clear].min(initial=math.inf)
    return LearningStep(when.step if when else steps[0], float(low), float(high))


def half_way(loss: pd.Series) -> float | None:
    """The step at which a loss has come half of the way from its start to its lowest."""
    if len(loss) < 3 or not loss.iloc[0] - loss.min() >= _LEAST_FALL:
        return None
    when = arrival(loss, (loss.iloc[0] + loss.min()) / 2, -1, end_counts=True)
    return when.step if when and not when.is_bound else None
