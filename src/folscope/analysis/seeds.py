"""Transitions matched between seeds and between arms, and the order in which things are learned."""

import math
from dataclasses import dataclass
from statistics import fmean, geometric_mean

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Run
from folscope.analysis.evidence import FEWEST_SEEDS, Evidence, of_difference
from folscope.analysis.phases import Transition

SAME_WITHIN = 2.0  # a factor in step
_UNMOVED_WITHIN = 1.25
_LEAST_FALL = 0.1  # nats
# A head has a circuit once it is above both this and the band of untrained heads.
CIRCUITS = {
    "ov_positivity": 0.5,
    "ov_positivity_trained": 0.5,
    "qk_positivity": 0.5,
    "prefix_matching": 0.2,
    "previous_token": 0.3,
    "copying": 0.0,
}


@dataclass(frozen=True)
class Matched:
    """One transition, as each of the seeds that have it shows it."""

    curve: str
    members: list[Transition]
    seeds: int
    priming: int = 0

    @property
    def step(self) -> float:
        return geometric_mean(member.step for member in self.members)

    def mean(self, field: str) -> float:
        return fmean(getattr(member, field) for member in self.members)

    @property
    def span(self) -> tuple[float, float]:
        """The range over seeds, or a lone seed's 90% interval."""
        steps = [member.step for member in self.members]
        return (min(steps), max(steps)) if len(steps) > 1 else (self.members[0].low, self.members[0].high)

    @property
    def in_most(self) -> bool:
        return len(self.members) > self.seeds / 2

    @property
    def robust(self) -> bool:
        return self.in_most and self.seeds >= FEWEST_SEEDS


def matched(arm: Arm, curve: str) -> list[Matched]:
    """The transition that most seeds have near them is taken first, with the nearest of each seed."""
    left = [list(found) for run in arm.runs if (found := run.transitions(curve)) is not None]
    priming, groups = arm.runs[0].priming, []

    def apart(one: Transition, other: Transition) -> float:
        return (
            abs(math.log((one.step - priming) / (other.step - priming))) if one.change * other.change > 0 else math.inf
        )

    def around(centre: Transition) -> list[Transition]:
        nearest = (min(own, key=lambda other: apart(centre, other)) for own in left if own)
        return [other for other in nearest if apart(centre, other) <= math.log(SAME_WITHIN)]

    while any(left):
        centres = [centre for own in left for centre in own]
        members = around(max(centres, key=lambda c: (len(around(c)), -sum(apart(c, other) for other in around(c)))))
        groups.append(Matched(curve, members, len(left), priming))
        left = [[other for other in own if other not in members] for own in left]
    return sorted(groups, key=lambda group: group.step)


def shift(transition: Matched, arm: Arm) -> tuple[str, Evidence | None]:
    """Whether another arm has this transition `earlier`, `later`, `unmoved`, `unclear` or `absent`, with the log
    of the ratio of steps. Its counterpart is the one that crosses the same values, wherever it lies."""
    change, level = transition.mean("change"), transition.mean("level")
    alike = [
        other
        for other in matched(arm, transition.curve)
        if other.in_most
        and other.mean("change") * change > 0
        and abs(other.mean("level") - level) < min(abs(change), abs(other.mean("change"))) / 2
    ]
    if not alike:
        seen = all(run.finished and run.transitions(transition.curve) is not None for run in arm.runs)
        return "absent" if seen else "unclear", None
    other = min(alike, key=lambda own: abs(own.mean("level") - level))
    ratio = of_difference(*([math.log(m.step - own.priming) for m in own.members] for own in (other, transition)))
    if ratio.seeds >= FEWEST_SEEDS and max(-ratio.low, ratio.high) < math.log(_UNMOVED_WITHIN):
        return "unmoved", ratio
    return {"supported": "later", "contradicted": "earlier"}.get(ratio.verdict, "unclear"), ratio


def half_way(curve: pd.Series) -> float | None:
    """The step at which a loss has first come half of the way from its start to its lowest."""
    if len(curve) < 3 or not curve.iloc[0] - curve.min() >= _LEAST_FALL:
        return None
    target = (curve.iloc[0] + curve.min()) / 2
    after = int(np.argmax(curve.to_numpy() <= target))
    pair = curve.iloc[[after, after - 1]]
    return float(np.expm1(np.interp(target, pair.to_numpy(), np.log1p(pair.index.to_numpy(float)))))


def heads_with(run: Run, metric: str) -> pd.DataFrame:
    band = run.rows(probe="circuits-baseline", metric="untrained_high", symbol=metric).value
    heads = run.rows(probe="circuits", metric=metric)
    return heads[(heads.value > max([CIRCUITS[metric], *band])) & (heads.step > 0)]


def onset(run: Run, metric: str) -> float | None:
    """The first step from which some head has the circuit at three measurements in a row, or to the end."""
    steps = np.unique(run.rows(probe="circuits", metric=metric).step)
    present = np.isin(steps, heads_with(run, metric).step)
    return next((float(step) for at, step in enumerate(steps) if present[at : at + 3].all()), None)


def order(arm: Arm) -> pd.DataFrame:
    """Symbols and rules by their half-way steps, and circuits by their onsets, with the range over seeds."""
    rows = []
    for run in arm.runs:
        for kind, column, names in [("symbol", "symbol", [run.symbol_set]), ("rule", "rule", ["by-rule", "held-out"])]:
            records = run.rows(probe="loss", set=names, metric="loss", **{column: ...})
            for (name, label), own in records.groupby(["set", column], observed=True):
                own_kind = "held-out rule" if name == "held-out" else kind
                rows.append((own_kind, label, half_way(own.set_index("step").value)))
        rows += [("circuit", metric, onset(run, metric)) for metric in CIRCUITS if f"circuits/{metric}" in run.curves]
    steps = pd.DataFrame(rows, columns=["kind", "name", "step"]).astype({"step": float}).groupby(["kind", "name"]).step
    table = steps.agg(step="median", low="min", high="max", seeds="count")
    return table.reset_index().sort_values(["kind", "step"])
