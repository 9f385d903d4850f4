"""The step at which a circuit appears: when its top head's score passes what an untrained head could reach."""

import math

import numpy as np
import pandas as pd

from folscope.analysis.arrivals import passing_step
from folscope.analysis.history import History


def untrained_maximum(run: History, metric: str) -> float:
    """Return the top head's score before training. A maximum over heads is fairly compared only with another."""
    if not run.is_trained:
        return math.nan
    return float(run.rows(probe="circuits", metric=metric, step=0).value.max())


def _threshold(run: History, metric: str) -> float:
    declared = float(run.declarations["circuits"].metrics[metric].baselines["threshold"])
    one_in_twenty = run.rows(probe="circuits-baseline", metric="untrained_high", symbol=metric).value
    return float(np.nanmax([declared, untrained_maximum(run, metric), *one_in_twenty]))


def heads_with(run: History, metric: str) -> pd.DataFrame:
    """Return the records of trained heads whose score is above the threshold."""
    heads = run.rows(probe="circuits", metric=metric)
    return heads[(heads.value > _threshold(run, metric)) & (heads.step > 0)]


def onset(run: History, metric: str, end_counts: bool = True) -> float | None:
    """Return the step at which the top head's score arrives above its threshold, or None if it does not."""
    top = run.rows(probe="circuits", metric=metric).groupby("step").value.max()
    return passing_step(top, _threshold(run, metric), end_counts=end_counts)
