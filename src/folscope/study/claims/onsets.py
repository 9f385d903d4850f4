"""When circuits appear, and when rules are learned."""

import math

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import arrival, half_way, passing_step
from folscope.analysis.history import History
from folscope.analysis.shares import learning_step
from folscope.store.declarations import Metric


def main_set(arm: Arm) -> str:
    """The test set whose symbols are shown."""
    return "validation" if "validation" in arm.first.sets else "statements"


def head_measure(run: History, metric: str) -> Metric:
    return run.declarations["circuits"].metrics[metric]


def untrained_maximum(run: History, metric: str) -> float:
    """The top head's score before training. A maximum over heads is fairly compared only with another."""
    if not run.is_trained:
        return math.nan
    return float(run.rows(probe="circuits", metric=metric, step=0).value.max())


def _threshold(run: History, metric: str) -> float:
    one_in_twenty = run.rows(probe="circuits-baseline", metric="untrained_high", symbol=metric).value
    return float(
        np.nanmax(
            [float(head_measure(run, metric).baselines["threshold"]), untrained_maximum(run, metric), *one_in_twenty]
        )
    )


def heads_with(run: History, metric: str) -> pd.DataFrame:
    heads = run.rows(probe="circuits", metric=metric)
    return heads[(heads.value > _threshold(run, metric)) & (heads.step > 0)]


def onset(run: History, metric: str, end_counts: bool = True) -> float | None:
    """The step at which the top head's score arrives above its threshold. None if it does not."""
    top = run.rows(probe="circuits", metric=metric).groupby("step").value.max()
    when = arrival(top, _threshold(run, metric), 1)
    if when and when.is_bound and not end_counts:
        return None
    return passing_step(top, _threshold(run, metric))


def order(arm: Arm) -> pd.DataFrame:
    """Rules by their learning steps, symbols by their half-way steps and circuits by their onsets.

    `step` is the median over the seeds that have one, and `seeds` counts those. `low` to `high` is a lone seed's
    90% interval for a rule, and else the range over seeds.
    """
    rows = []
    for run in arm.runs:
        for test_set, kind in [("conclusions", "rule"), ("conclusions-held-out", "held-out rule")]:
            for rule, name in run.parts(f"{test_set}/accuracy", "rule").items():
                entry = run.catalogue[name]
                records = run.rows(probe=entry.probe, metric=entry.spec.metric, **entry.spec.where)
                learned = learning_step(records.set_index("step").value, int(records.n.iloc[0]))
                step = learned.step if learned else None
                rows.append((kind, rule, *(learned if learned and len(arm.runs) == 1 else (step, step, step))))
        losses = run.rows(probe="loss", set=main_set(arm), metric="loss", symbol=...)
        for symbol, records in losses.groupby("symbol", observed=True):
            step = half_way(records.set_index("step").value)
            rows.append(("symbol", symbol, step, step, step))
        for metric, about in run.declarations["circuits"].metrics.items():
            if "threshold" in about.baselines and run.find(f"circuits/{metric}"):
                step = onset(run, metric)
                rows.append(("circuit", metric, step, step, step))
    steps = pd.DataFrame(rows, columns=["kind", "name", "step", "low", "high"])
    steps = steps.astype({"kind": str, "step": float, "low": float, "high": float})
    table = steps.groupby(["kind", "name"]).agg(
        step=("step", "median"), low=("low", "min"), high=("high", "max"), seeds=("step", "count")
    )
    return table.reset_index().sort_values(["kind", "step"])
