"""When a curve gets half-way."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

_LEAST_FALL = 0.1  # nats


class LearningStep(NamedTuple):
    """`low` to `high` is a 90% interval. `high` is infinite if the accuracy never gets clearly over a half."""

    step: float
    low: float
    high: float


def learning_step(accuracy: pd.Series, examples: int) -> LearningStep | None:
    """Where the best rising fit to an accuracy passes a half. None if it ends no higher: that is "not learned".

    The interval runs from the last measurement that is clearly under a half to the first that is clearly over.
    """
    steps = accuracy.index.to_numpy(float)
    rising = optimize.isotonic_regression(accuracy.to_numpy(float)).x
    if rising[-1] <= 0.5:
        return None
    margin = special.ndtri(0.95) * 0.5 / math.sqrt(examples)
    low = steps[rising < 0.5 - margin].max(initial=steps[0])
    high = steps[rising > 0.5 + margin].min(initial=math.inf)
    return LearningStep(_crossing(steps, rising, 0.5), float(low), float(high))


def half_way(loss: pd.Series) -> float | None:
    """The step at which a loss has first come half of the way from its start to its lowest."""
    if len(loss) < 3 or not loss.iloc[0] - loss.min() >= _LEAST_FALL:
        return None
    return _crossing(loss.index.to_numpy(float), -loss.to_numpy(float), -(loss.iloc[0] + loss.min()) / 2)


def _crossing(steps: np.ndarray, values: np.ndarray, level: float) -> float:
    """Where the values first exceed the level, interpolated on the log axis."""
    after = int(np.argmax(values > level))
    around = slice(max(0, after - 1), after + 1)
    return float(np.expm1(np.interp(level, values[around], np.log1p(steps[around]))))
