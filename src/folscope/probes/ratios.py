"""Confidence intervals for a ratio of two estimates, by Fieller's theorem (Fieller 1954)."""

import math

import numpy as np
from scipy import stats

_QUANTILE = 0.975  # of a two-sided 95% interval


def ratio_interval(
    numerator: float, denominator: float, covariance: np.ndarray, degrees_of_freedom: float = math.inf
) -> tuple[float, float]:
    """Return the 95% interval of a ratio. It is unbounded unless the denominator clearly differs from zero.

    `covariance` is that of the two estimates, [2, 2]. The interval holds each ratio r for which a t-test does not
    reject that numerator − r × denominator is zero.
    """
    scaled = stats.t.ppf(_QUANTILE, degrees_of_freedom) ** 2 * covariance
    a = denominator**2 - scaled[1, 1]  # the ends solve a r² − 2 b r + c = 0
    b = numerator * denominator - scaled[0, 1]
    c = numerator**2 - scaled[0, 0]
    if a <= 0:
        return -math.inf, math.inf
    root = math.sqrt(max(b**2 - a * c, 0))  # rounding can make it negative
    return float((b - root) / a), float((b + root) / a)


def paired_ratio_interval(numerators: np.ndarray, denominators: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of the ratio of two means over the same independent items, or NaN for one item."""
    items = len(numerators)
    if items < 2:
        return math.nan, math.nan
    covariance = np.cov(numerators, denominators) / items
    return ratio_interval(numerators.mean(), denominators.mean(), covariance, items - 1)
