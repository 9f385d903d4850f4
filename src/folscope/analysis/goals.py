"""How many tokens each arm needs until a curve reaches a level: those of its last stage, and all of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import arrival_table
from folscope.analysis.evidence import CONFIDENCE, FEWEST_SEEDS, of_difference
from folscope.analysis.history import History
from folscope.store.run_info import Trained
from folscope.store.sweep_folder import Goal

COSTS = ("last_stage_tokens", "all_tokens")


@dataclass(frozen=True, eq=False)
class Costs:
    """The tokens to a goal: by run, and by arm as geometric means, with ratios whose intervals hold together."""

    label: str
    goal: Goal
    runs: pd.DataFrame
    arms: pd.DataFrame


def costs_of(arms: Sequence[Arm], goal: Goal) -> Costs:
    """Count the tokens that each run needs to reach a goal, and compare the arms."""
    timed = arrival_table(arms, goal.curve, goal.level, end_counts=False)
    runs = timed[["arm", "seed", "step", "is_bound"]].assign(step=timed.step.mask(timed.from_start, 0))
    runs[list(COSTS)] = [_tokens(run, goal.curve, step) for run, step in zip(timed.run, runs.step, strict=True)]
    return Costs(arms[0].first.curve(goal.curve).label, goal, runs, pd.DataFrame(list(_of_arms(runs, goal.against))))


def last_stage_start(run: History) -> int:
    """Return the step at which the last stage of a run's curriculum begins."""
    assert isinstance(run.info, Trained)
    return sum(steps for steps, _ in run.info.curriculum[:-1])


def _tokens(run: History, curve: str, step: float) -> tuple[float, float]:
    """Count the `COSTS` up to a step. The last stage counts up to its first measurement at least, so it is never 0."""
    start, per_step, sampled = last_stage_start(run), run.info.tokens_per_step or 0, run.sampled_tokens(step)
    least = min((measured - start for measured in run.curve(curve).values.index if measured > start), default=1)
    of_last_stage = max(least, step - start) * per_step + max(0.0, sampled - run.sampled_tokens(start))
    return of_last_stage, max(1, step) * per_step + sampled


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
    """Return a ratio of paired seeds. A run that never arrived counts at its last step, and leaves one end open."""
    if these.is_bound.any() and those.is_bound.any():
        return (math.nan,) * 3
    difference = of_difference(np.log(these[cost]).to_dict(), np.log(those[cost]).to_dict(), confidence)
    if difference.seeds < FEWEST_SEEDS:
        return math.exp(difference.effect), math.nan, math.nan
    difference = difference.censored(below=those.is_bound.any(), above=these.is_bound.any())
    return math.exp(difference.effect), math.exp(difference.low), math.exp(difference.high)
