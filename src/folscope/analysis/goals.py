"""How many tokens each arm needs until a curve reaches a level: those of its last stage, and all of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import Arrival, arrival
from folscope.analysis.evidence import CONFIDENCE, FEWEST_SEEDS, of_difference
from folscope.analysis.history import History
from folscope.store.run_info import Trained
from folscope.store.sweep_folder import Goal

COSTS = ("last_stage_tokens", "all_tokens")


@dataclass(frozen=True, eq=False)
class Costs:
    """`runs` has each run's arrival. `arms` has geometric means, and their ratios, whose intervals hold together."""

    label: str
    goal: Goal
    runs: pd.DataFrame
    arms: pd.DataFrame


def costs_of(arms: Sequence[Arm], goal: Goal) -> Costs:
    runs = pd.DataFrame([{"arm": arm.name} | _of_run(run, goal) for arm in arms for run in arm.all_runs])
    return Costs(arms[0].first.curve(goal.curve).label, goal, runs, pd.DataFrame(list(_of_arms(runs, goal.against))))


def last_stage_start(run: History) -> int:
    assert isinstance(run.info, Trained)
    return sum(steps for steps, _ in run.info.curriculum[:-1])


def _of_run(run: History, goal: Goal) -> dict[str, Any]:
    curve, start = run.curve(goal.curve), last_stage_start(run)
    is_rise = curve.better == "higher" or (curve.better is None and curve.values.iloc[0] < goal.level)
    when = arrival(curve.values, goal.level, 1 if is_rise else -1) or Arrival(0)
    # One that arrives before its last stage counts from its first measurement there, as a ratio needs more than 0.
    least = min((step - start for step in curve.values.index if step > start), default=1)
    steps = {"last_stage_tokens": max(least, when.step - start), "all_tokens": max(1, when.step)}
    return {"seed": run.seed} | when._asdict() | {cost: steps[cost] * (run.info.tokens_per_step or 0) for cost in COSTS}


def _of_arms(runs: pd.DataFrame, against: Sequence[str]) -> Iterator[dict[str, Any]]:
    by_arm = dict(list(runs.set_index("seed").groupby("arm", sort=False)))
    references = [name for name in against if name in by_arm] or list(by_arm)[:1]
    pairs = [
        (name, other) for at, other in enumerate(references) for name in by_arm if name not in references[: at + 1]
    ]
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(pairs))
    for cost in COSTS:
        for name, other in [(references[0], None), *pairs]:
            its = by_arm[name]
            row = {"arm": name, "cost": cost, "seeds": len(its), "arrived": int((~its.is_bound).sum())}
            ratio = _ratio(its, by_arm[other], cost, confidence) if other else (math.nan,) * 3
            tokens = {"tokens": math.exp(np.log(its[cost]).mean()), "against": other or ""}
            yield row | tokens | dict(zip(("ratio", "low", "high"), ratio, strict=True))


def _ratio(these: pd.DataFrame, those: pd.DataFrame, cost: str, confidence: float) -> tuple[float, ...]:
    """Seeds are paired. A run that never arrived counts at its last step, and leaves one end of the interval open."""
    if these.is_bound.any() and those.is_bound.any():
        return (math.nan,) * 3
    difference = of_difference(np.log(these[cost]).to_dict(), np.log(those[cost]).to_dict(), confidence)
    if difference.seeds < FEWEST_SEEDS:
        return math.exp(difference.effect), math.nan, math.nan
    difference = difference.censored(below=those.is_bound.any(), above=these.is_bound.any())
    return math.exp(difference.effect), math.exp(difference.low), math.exp(difference.high)
