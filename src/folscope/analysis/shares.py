"""A share of a test set, whole and by its problems' tags: its count, its interval, and when it was learned."""

import math
import re
import statistics
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import final_passing_step
from folscope.analysis.curves import BASELINE, Curve
from folscope.analysis.evidence import CONFIDENCE, median_rank
from folscope.analysis.history import History

LEVELS = (50, 99)  # per cent
_MOST_DECIMALS = 6


class CountedShare(NamedTuple):
    """A share and its interval. `hits` and `examples` are totals over seeds. With `rules`, each is one trial."""

    share: float
    hits: float  # a tie counts a half
    examples: int
    low: float
    high: float
    seeds: int
    rules: int | None
    silent: int = 0  # further seeds, which gave no result

    def __str__(self) -> str:
        seeds = f" in {self.seeds} seeds" if self.seeds > 1 else ""
        seeds = f" in {self.seeds} of {self.seeds + self.silent} seeds" if self.silent else seeds
        rules = f", over {self.rules} rule{'s' if self.rules > 1 else ''}" if self.rules else ""
        count = f"{self.hits:,.10g} of {self.examples:,}{seeds}"
        interval = f"{CONFIDENCE:.0%} interval {percent_interval(self.low, self.high)}"
        return f"{percent(self.share)} ({count}; {interval}{rules})"


def percent(share: float, decimals: int = 0) -> str:
    """Write a share in per cent. Only all is "100%" and only none is "0%": a share near them gets more decimals."""
    if share in (0, 1):
        return f"{share:.0%}"
    decimals = max(decimals, _decimals_to_tell_apart(share, 0), _decimals_to_tell_apart(share, 1))
    return f"{share:.{decimals}%}"


def percent_interval(low: float, high: float) -> str:
    """Write an interval of shares in per cent, with enough decimals to tell its ends apart."""
    decimals = _decimals_to_tell_apart(low, high)
    return f"{percent(low, decimals).removesuffix('%')} to {percent(high, decimals)}"


def _decimals_to_tell_apart(one: float, other: float) -> int:
    enough = (decimals for decimals in range(_MOST_DECIMALS) if f"{one:.{decimals}%}" != f"{other:.{decimals}%}")
    return next(enough, 0)


def counted_share(hits: Sequence[float], examples: Sequence[int], rule_sizes: Sequence[int] = ()) -> CountedShare:
    """Return a share with its Clopper-Pearson interval, from each seed's `hits` and `examples`.

    A model tends to get all of a rule or none of it. So where the rules stand for others, as held-out ones do, give
    the examples of each in `rule_sizes`: each rule then counts as one trial. Seeds may share their test set, so they
    add no trials. The margin of Student's interval over them is added in quadrature.
    """
    seeds, share = len(hits), sum(hits) / sum(examples)
    sizes = np.array(rule_sizes, float)
    trials = sizes.sum() ** 2 / (sizes**2).sum() if len(sizes) else np.mean(examples)  # Kish's effective number
    tail = (1 - CONFIDENCE) / 2

    def margin_below(part: float) -> float:
        return part - special.betaincinv(part * trials, (1 - part) * trials + 1, tail) if part else 0.0

    of_seeds = 0.0
    if seeds > 1:
        of_seeds = special.stdtrit(seeds - 1, 1 - tail) * np.std(np.divide(hits, examples), ddof=1) / math.sqrt(seeds)
    low = max(0.0, share - math.hypot(margin_below(share), of_seeds))
    high = min(1.0, share + math.hypot(margin_below(1 - share), of_seeds))
    return CountedShare(share, sum(hits), sum(examples), low, high, seeds, len(sizes) or None)


def last_share(arm: Arm, name: str, rules: Collection[str] | None = None) -> CountedShare | None:
    """Return the last value of a curve of shares, perhaps over some `rules` only. None if it has no counts."""
    runs = [run for run in arm.runs if run.find(name)]
    records = [rows for run in runs if len(rows := _last_records(run, name, rules))]
    if not records or any(rows.n.isna().any() for rows in records):
        return None
    hits = [round(float((rows.value * rows.n).sum()), 1) for rows in records]  # kept records are rounded
    share = counted_share(hits, [int(rows.n.sum()) for rows in records], _held_out_sizes(runs[0], name))
    return share._replace(silent=len(arm.all_runs) - share.seeds)


def _last_records(run: History, name: str, rules: Collection[str] | None) -> pd.DataFrame:
    of_rules = {} if rules is None else {"rule": list(rules)}
    rows = run.rows(**run.catalogue[name].labels | of_rules)
    return rows[rows.step == rows.step.max()]


def _held_out_sizes(run: History, name: str) -> list[int]:
    """Count the examples of each rule, if the curve is over several that were held out."""
    entry = run.catalogue[name]
    test_set = entry.spec.where.get("set")
    is_held_out = isinstance(test_set, str) and test_set in run.sets and run.sets[test_set].held_out
    if not is_held_out or isinstance(entry.spec.where.get("rule"), str):
        return []
    return run.rows(probe=entry.probe, set=test_set, rule=...).groupby("rule", observed=True).n.last().dropna().tolist()


def summary(arm: Arm, name: str) -> dict[str, Any] | None:
    """Return the last share, the first baseline, and the median step from which the curve stays above each level.

    A seed that has not passed counts as later than all that have, so the median may be infinite.
    """
    share = last_share(arm, name)
    if share is None:
        return None
    first = arm.curves(name)[0]
    label = next(iter(first.baselines), "")
    levels = [curve.baselines[label] for curve in arm.curves(name) if label in curve.baselines]
    row = {"curve": name, "step": int(first.values.index[-1])} | share._asdict()
    row |= {"baseline": label, "baseline_share": statistics.fmean(levels) if levels else math.nan}
    for level in LEVELS:
        steps = passing_steps(arm, name, level / 100)
        row[f"passes_{level}"] = median = statistics.median(steps)
        row[f"before_{level}"], row[f"after_{level}"] = _measured_around(first, median)
        row[f"seeds_past_{level}"] = sum(map(math.isfinite, steps))
    return row


def passing_steps(arm: Arm, name: str, level: float) -> list[float]:
    """Return the step from which each seed's share stays above a level. It is infinite if the seed has not passed."""
    steps = (final_passing_step(curve.values, level) if (curve := run.find(name)) else None for run in arm.all_runs)
    return [math.inf if step is None else step for step in steps]


def _measured_around(curve: Curve, step: float) -> tuple[float, float]:
    steps = curve.values.index.tolist()
    before = max((one for one in steps if one <= step), default=0)
    after = min((one for one in steps if one >= step), default=math.inf)
    return before, after


def by_tag(run: History, name: str) -> dict[str, dict[int | str, str]]:
    """Name the curve of each value of each tag. A tag recorded within tasks, as "prove/length", is not pooled."""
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
    """Return the lowest and highest value of a tag in training, as the probe's baseline has recorded them."""
    rows = run.rows(probe=run.catalogue[name].probe + BASELINE, metric=["trained_low", "trained_high"], symbol=tag)
    return (float(rows.value.min()), float(rows.value.max())) if len(rows) else None


class LearningStep(NamedTuple):
    """A step with its 90% interval. `high` is infinite if the accuracy never gets clearly over a half."""

    step: float
    low: float
    high: float


def learning_step(accuracy: pd.Series, examples: int) -> LearningStep | None:
    """Return the step from which an accuracy stays above a half, with its interval. None is "not learned".

    Every step is measured on the same examples, so this is the median of the steps at which each is learned. The
    interval is the exact one for a median, rounded outwards to measured steps.
    """
    step = final_passing_step(accuracy, 0.5)
    if step is None:
        return None
    rising = optimize.isotonic_regression(accuracy.to_numpy(float)).x
    steps = accuracy.index.to_numpy(float)
    clear = median_rank(examples) - 1 + 1e-3  # as many as are clearly under a half. Records are rounded
    low = steps[rising * examples < clear].max(initial=steps[0])
    high = steps[(1 - rising) * examples < clear].min(initial=math.inf)
    return LearningStep(step, min(step, float(low)), max(step, float(high)))
