"""Means with standard errors over examples. Tokens of one example are not independent, so they count together."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from folscope.store.records import Record


class Means:
    """Items, each of one example, grouped by fields of a record. Items with a field of None are left out."""

    def __init__(
        self, owner: np.ndarray, fields: Mapping[str, Any] | None = None, sizes: np.ndarray | None = None
    ) -> None:
        labels = pd.DataFrame(dict(fields or {}), index=range(len(owner)))
        self._kept = labels.notna().all(axis=1).to_numpy()
        labels = labels[self._kept]
        self._fields = labels.drop_duplicates().to_dict("records") if fields else [{}]
        group = labels.groupby(list(labels), sort=False).ngroup().to_numpy() if fields else np.zeros(len(owner), int)
        span = int(owner.max(initial=0)) + 1
        cells, self._cell = np.unique(group * span + owner[self._kept], return_inverse=True)
        self._group = cells // span
        self._sizes = np.bincount(self._cell, None if sizes is None else sizes[self._kept])

    def records(self, metric: str, values: np.ndarray, **fields: Any) -> Iterator[Record]:
        if not len(self._cell):
            return
        sums = np.bincount(self._cell, values[self._kept])
        counts, examples = np.bincount(self._group, self._sizes), np.bincount(self._group)
        means = np.bincount(self._group, sums) / counts
        with np.errstate(invalid="ignore"):
            squares = np.bincount(self._group, (sums - means[self._group] * self._sizes) ** 2)
        errors = np.sqrt(squares * examples / np.maximum(1, examples - 1)) / counts
        for own, mean, error, count, many in zip(self._fields, means, errors, counts, examples > 1, strict=True):
            yield Record(metric, float(mean), stderr=float(error) if many else None, n=int(count), **own, **fields)
