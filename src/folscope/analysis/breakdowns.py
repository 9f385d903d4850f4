"""A curve of shares, whole and by its problems' tags: where it ends, and when it was learned."""

import math
import re
import statistics
from typing import Any

from folscope.analysis.arms import Arm
from folscope.analysis.curves import BASELINE, Curve
from folscope.analysis.history import History
from folscope.analysis.learning_steps import final_passing_step
from folscope.analysis.shares import last_share

LEVELS = (50, 99)  # per cent


def summary(arm: Arm, name: str) -> dict[str, Any] | None:
    """Return the last share, the first baseline, and the median step from which the curve stays above each level.

    A seed that has not passed counts as later than all that have, so the median may be infinite.
    """
    share = last_share(arm, name)
    if share is None:
        return None
    curves = [run.find(name) for run in arm.all_runs]
    baselines = arm.curves(name)[0].baselines
    label = next(iter(baselines), "")
    levels = [curve.baselines[label] for curve in arm.curves(name) if label in curve.baselines]
    row = {"curve": name, "step": int(arm.curves(name)[0].values.index[-1])} | share._asdict()
    row |= {"baseline": label, "baseline_share": statistics.fmean(levels) if levels else math.nan}
    for level in LEVELS:
        steps = [final_passing_step(curve.values, level / 100) if curve else None for curve in curves]
        row[f"passes_{level}"] = median = statistics.median(math.inf if step is None else step for step in steps)
        row[f"before_{level}"], row[f"after_{level}"] = _measured_around(arm.curves(name)[0], median)
        row[f"seeds_past_{level}"] = sum(step is not None for step in steps)
    return row


def _measured_around(curve: Curve, step: float) -> tuple[float, float]:
    steps = curve.values.index.tolist()
    before = max((one for one in steps if one <= step), default=0)
    after = min((one for one in steps if one >= step), default=math.inf)
    return before, after


def by_tag(run: History, name: str) -> dict[str, dict[int | str, str]]:
    """The curve of each value of each tag. A tag that is recorded within tasks, as "prove/length", is not pooled."""
    tags: dict[str, dict[str, str]] = {}
    for symbol, part in run.parts(name, "symbol").items():
        tag, _, value = symbol.partition(" ")
        tags.setdefault(tag, {})[value] = part
    pooled = {tag.partition("/")[2] for tag in tags}
    return {tag: _in_order(parts) for tag, parts in tags.items() if tag not in pooled}


def _in_order(parts: dict[str, str]) -> dict[int | str, str]:
    if all(re.fullmatch(r"-?\d+", value) for value in parts):
        return {int(value): parts[value] for value in sorted(parts, key=int)}
    return {value: parts[value] for value in sorted(parts)}


def trained_range(run: History, name: str, tag: str) -> tuple[float, float] | None:
    """As the baseline of the curve's probe has recorded it."""
    rows = run.rows(probe=run.catalogue[name].probe + BASELINE, metric=["trained_low", "trained_high"], symbol=tag)
    return (float(rows.value.min()), float(rows.value.max())) if len(rows) else None
