"""Every curve's value at some steps. Building thousands of curves one by one would be too slow during training."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from folscope.analysis.curves import Entry


def values_by_step(catalogue: Mapping[str, Entry], records: Iterable[Mapping[str, Any]]) -> dict[int, dict[str, float]]:
    """In the order of the steps. `records` are rows of the long table."""
    index: dict[tuple[Any, ...], list[Mapping[str, Any]]] = defaultdict(list)
    for record in records:
        if not math.isnan(record["value"]):
            index[record["probe"], record["metric"]].append(record)
            index[record["probe"], record["metric"], record["rule"], record["symbol"]].append(record)

    values: dict[int, dict[str, float]] = defaultdict(dict)
    for name, entry in catalogue.items():
        if entry.is_heading:
            continue
        where = {"rule": None, "symbol": None, **entry.spec.where}
        key: tuple[Any, ...] = (entry.probe, entry.spec.metric)
        if isinstance(where["rule"], str | None) and isinstance(where["symbol"], str | None):
            key += (where["rule"], where["symbol"])
        by_step = defaultdict(list)
        for record in index.get(key, ()):
            if all(_matches(record[column], wanted) for column, wanted in where.items()):
                by_step[record["step"]].append(record["value"])
        combine = max if entry.metric.combine == "max" else fmean
        for step, matching in by_step.items():
            values[step][name] = combine(matching)
    return dict(sorted(values.items()))


def _matches(cell: object, wanted: Any) -> bool:
    """As `History.rows` selects."""
    if wanted is ...:
        return cell is not None
    return cell in wanted if isinstance(wanted, list | tuple | set) else bool(cell == wanted)
