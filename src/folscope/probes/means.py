"""Means with standard errors over examples. Tokens of one example are not independent, so they count together."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from folscope.store.records import Record

_QUANTILE = 0.975  # of a two-sided 95% interval


class Means:
    """Items, each of one example, grouped by fields of a record. Items with a field of None are left out.

    An item stands for `sizes` things, such as an example's tokens, and its value is their sum.
    """

    def __init__(
        self, example: np.ndarray, fields: Mapping[str, Any] | None = None, sizes: np.ndarray | None = None
    ) -> None:
        labels = pd.DataFrame(dict(fields or {}), index=range(len(example)))
        self._kept = labels.notna().all(axis=1).to_numpy()
        labels = labels[self._kept]
        if fields:
            self._groups = labels.drop_duplicates().to_dict("records")
            group = labels.groupby(list(labels), sort=False).ngroup().to_numpy()
        else:
            self._groups = [{}]
            group = np.zeros(len(example), int)
        # A cell is one example's items in one group.
        examples = int(example.max(initial=0)) + 1
        cells, self._cell_of_item = np.unique(group * examples + example[self._kept], return_inverse=True)
        self._group_of_cell = cells // examples
        self._cell_sizes = np.bincount(self._cell_of_item, None if sizes is None else sizes[self._kept])

    def records(self, metric: str, values: np.ndarray, **fields: Any) -> Iterator[Record]:
        """Record each group's mean of the items' values, with its standard error."""
        if not len(self._cell_of_item):
            return
        group = self._group_of_cell
        cell_sums = np.bincount(self._cell_of_item, values[self._kept])
        counts = np.bincount(group, self._cell_sizes)
        examples = np.bincount(group)
        means = np.bincount(group, cell_sums) / counts
        with np.errstate(invalid="ignore"):
            squares = np.bincount(group, (cell_sums - means[group] * self._cell_sizes) ** 2)
        errors = np.sqrt(squares * examples / np.maximum(1, examples - 1)) / counts
        for number, labels in enumerate(self._groups):
            error = float(errors[number]) if examples[number] > 1 else None
            yield Record(metric, float(means[number]), stderr=error, n=int(counts[number]), **labels, **fields)


def example_means(metric: str, values: Any, test_set: str, **groupings: Any) -> Iterator[Record]:
    """Record the mean of one value an example: overall, and then by each of the given fields in turn."""
    examples = np.arange(len(values))
    for fields in [{}, *({field: labels} for field, labels in groupings.items())]:
        yield from Means(examples, fields).records(metric, np.asarray(values, float), set=test_set)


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
