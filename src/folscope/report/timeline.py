"""What was learned when: the main curves' transitions and the steps at which accuracies pass 50%, in order."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched, events, reported_curves
from folscope.analysis.shares import learning_step, passing_steps
from folscope.report.chapters import Additions, Milestone

MOST_ROWS, _MOST_NAMED = 10, 2


def passing_half(arm: Arm, label: str, row: dict[str, Any], figure: str | None) -> Milestone | None:
    """Date an accuracy's passing of 50%, from its summary `row`. Return None if it starts above that level."""
    curves = [run.find(row["curve"]) for run in arm.all_runs]
    if any(curve and curve.values.iloc[0] > 0.5 for curve in curves):
        return None
    low, high = half_interval(arm, row)
    remarks = f"in {row['seeds_past_50']} of {len(curves)} seeds" if curves[1:] and math.isinf(high) else ""
    label = f"{label.replace(': ', ', in ')}: 50% accuracy"
    return Milestone(label, row["curve"], row["passes_50"], low, high, remarks, figure=figure)


def half_interval(arm: Arm, row: Mapping[str, Any]) -> tuple[float, float]:
    """Return when an accuracy passes 50%, as a lone seed's 90% CI or the range over seeds. Infinite means not yet."""
    if arm.all_runs[1:]:
        steps = passing_steps(arm, row["curve"], 0.5)
        return min(steps), max(steps)
    learned = learning_step(arm.first.curve(row["curve"]).values, row["examples"])
    return (learned.low, learned.high) if learned else (math.inf, math.inf)


def timeline(arm: Arm, accuracies: Sequence[Milestone], additions: Additions) -> list[Milestone]:
    """List the milestones in order, each change once. Past `MOST_ROWS`, named skills and large transitions stay."""
    dated = {milestone.curve for milestone in accuracies if math.isfinite(milestone.step)}
    named, others = [], []
    for event in events(arm):
        words = {transition.curve.name: skill for transition, skill in additions.skills(arm, event)}
        for transition in event:
            name = transition.curve.name
            is_repeat = name in dated and (transition.under_way or _is_around_half(transition))
            if is_repeat or name in additions.pooled_curves:
                continue
            if name in words:
                named.append(_of_transition(transition, words[name]))
            else:
                others.append(transition)
    others.sort(key=_size, reverse=True)
    room = max(MOST_ROWS - len(named) - len(accuracies), MOST_ROWS // 3)
    largest = [_of_transition(transition, _change(transition)) for transition in others[:room]]
    return sorted([*named, *accuracies, *largest], key=lambda milestone: milestone.step)


def _is_around_half(transition: Matched) -> bool:
    """Say whether a rise is centred near 50%. One from chance on a binary task is a later event."""
    return abs(transition.mean("level") - 0.5) < transition.mean("change") / 3


def _size(transition: Matched) -> float:
    """Return the size of a change. A log's curves have no units, so theirs is relative to the curve's range."""
    curve = transition.curve
    return abs(transition.mean("change")) / (1 if curve.unit else curve.values.max() - curve.values.min())


def _of_transition(transition: Matched, label: str) -> Milestone:
    remarks = [remark for remark in transition.remarks if "under way" not in remark]
    if len(transition.members) < transition.seeds:
        remarks.insert(0, f"in {len(transition.members)} of {transition.seeds} seeds")
    if transition.is_reversed_later:
        remarks.append("later reverses")
    name, remark = transition.curve.name, "; ".join(remarks)
    if transition.under_way:
        start = transition.mean("start")
        return Milestone(label, name, start, start, math.inf, remark, under_way=True)
    return Milestone(label, name, transition.step, *transition.span, remark)


def _change(transition: Matched) -> str:
    curve, change, size = transition.curve, transition.mean("change"), transition.mean("size")
    unit = "" if curve.unit in ("", "score", "share") else f" {curve.unit}"
    words = f"{curve.label} {'falls' if change < 0 else 'rises'} by {abs(change):.3g}{unit}"
    if 0 < size / change < 0.5:
        words += f" (only {abs(size):.2g} beyond its trend)"
    return words


def without_transitions(arm: Arm) -> str:
    """Say why the main curves give the timeline no transition. Other curves may still have some."""
    curves = [curve for name in reported_curves(arm) for curve in arm.curves(name)]
    if all(curve.transitions is None for curve in curves):
        labels = list(dict.fromkeys(curve.label for curve in curves))
        named = " or ".join(labels) if 0 < len(labels) <= _MOST_NAMED else "the main curves"
        return f"Too few steps were measured to find transitions in {named}."
    return f"No sizeable transition was found in the main curves{' of most seeds' if arm.runs[1:] else ''}."


class StepAxis:
    """The timeline's logarithmic axis, from a round step before the first milestone to the run's last step."""

    def __init__(self, milestones: Sequence[Milestone], last: float) -> None:
        starts = [step for milestone in milestones for step in (milestone.low, milestone.step) if 0 < step < math.inf]
        self.last = max([last, 1, *starts])
        self.first = 10.0 ** math.floor(math.log10(min([self.last / 2, *starts])))
        powers = range(round(math.log10(self.first)), math.floor(math.log10(self.last)) + 1)
        multiples = (1, 2, 5) if self.last <= 30 * self.first else (1,)
        ticks = (multiple * 10.0**power for power in powers for multiple in multiples)
        self.ticks = [tick for tick in ticks if tick <= self.last]

    def percent(self, step: float) -> float:
        inside = np.clip(step, self.first, self.last)
        return round(100 * math.log(inside / self.first) / math.log(self.last / self.first), 1)
