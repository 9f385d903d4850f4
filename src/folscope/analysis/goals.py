"""How many tokens each arm needs until a curve reaches a level: those of its last stage, and all of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import Arrival, arrival
from folscope.analysis.evidence import CONFIDENCE, of_difference
from folscope.analysis.history import History
from folscope.store.run_info import Trained
from folscope.store.sweep_folder import Goal

COSTS = ("last_stage_tokens", "all_tokens")


@dataclass(frozen=True, eq=False)
class Costs:
    """`runs` has each run's arrival. `arms` has geometric means, and their ratios to the main arm's."""

    label: str
    goal: Goal
    runs: pd.DataFrame
    arms: pd.DataFrame


def costs_of(arms: Sequence[Arm], goal: Goal) -> Costs:
    runs = pd.DataFrame([{"arm": arm.name} | _of_run(run, goal) for arm in arms for run in arm.runs])
    return Costs(arms[0].first.curve(goal.curve).label, goal, runs, pd.DataFrame(list(_of_arms(runs))))


def last_stage_start(run: History) -> int:
    assert isinstance(run.info, Trained)
    return sum(steps for steps, _ in run.info.curriculum[:-1])


def _of_run(run: History, goal: Goal) -> dict[str, Any]:
    curve, start = run.curve(goal.curve), last_stage_start(run)
    is_rise = curve.better == "higher" or (curve.better is None and curve.values.iloc[0] < goal.level)
    when = arrival(curve.values, goal.level, 1 if is_rise else -1) or Arrival(0)
    steps = {"last_stage_tokens": max(0, when.step - start), "all_tokens": when.step}
    return {"seed": run.seed} | when._asdict() | {cost: steps[cost] * (run.info.tokens_per_step or 0) for cost in COSTS}


def _of_arms(runs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Seeds are paired, and the intervals widened for the number of arms. A run that never arrived counts at its last
    step, and leaves one end of the interval open."""
    by_arm = dict(list(runs.set_index("seed").groupby("arm", sort=False)))
    main = next(iter(by_arm.values()))
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(by_arm) - 1)
    for cost in COSTS:
        for name, its in by_arm.items():
            logs, main_logs = (np.log(side[cost].clip(lower=1)).to_dict() for side in (its, main))
            row: dict[str, Any] = {"arm": name, "cost": cost, "seeds": len(its), "arrived": int((~its.is_bound).sum())}
            row["tokens"] = math.exp(np.mean(list(logs.values())))
            effect, low, high, *_ = of_difference(logs, main_logs, confidence)
            if its is not main:
                row["ratio"] = math.exp(effect)
                row["low"] = 0 if main.is_bound.any() else math.exp(low)
                row["high"] = math.inf if its.is_bound.any() else float(np.exp(high))
            yield row | {key: row.get(key, math.nan) for key in ("ratio", "low", "high")}
