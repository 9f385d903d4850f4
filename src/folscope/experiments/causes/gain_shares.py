"""The interval of the share of a curve's gain that is lost when one part of the model is changed."""

import math
from typing import Any, NamedTuple

import numpy as np

from folscope.probes.ratios import ratio_interval


class Estimate(NamedTuple):
    """A curve's value for one model. `stderr` is NaN if its probe gives none."""

    value: float
    stderr: float


def unanimous_error(count: Any) -> Any:
    """Return Agresti and Coull's standard error for a share of 0 or 1, where the sample's own would be zero."""
    share = 2 / (count + 4)
    return np.sqrt(share * (1 - share) / (count + 4))


def lost_share_interval(before: Estimate, after: Estimate, changed: Estimate) -> tuple[float, float] | None:
    """Return the 95% interval of (after − changed) / (after − before), or None if there is no bounded one.

    A probe reports only a mean and its error, so the three are taken as independent. They share their test examples,
    so the interval is wider than it need be when the same examples are hard for all three models.
    """
    if not np.isfinite([before, after, changed]).all():
        return None
    covariance = after.stderr**2 + np.diag([changed.stderr**2, before.stderr**2])  # of the loss and the gain
    low, high = ratio_interval(after.value - changed.value, after.value - before.value, covariance)
    return (low, high) if math.isfinite(low) else None
