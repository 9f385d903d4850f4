"""Figures that set arms side by side: all their curves, a branch and its parent, and the race to a goal."""

import math
import textwrap
from collections.abc import Sequence

from folscope.analysis.arms import Arm
from folscope.analysis.goals import Costs, last_stage_start
from folscope.analysis.history import History
from folscope.analysis.seeds import reported_curves
from folscope.report.figure import Figure, Lines, Shading, named_line, unit_of

_MOST_PANELS = 24
ONE_ERROR = "Bands and bars: ±1 standard error"
EACH_ARMS_SEEDS = "Bands: the range of each arm's seeds, or ±1 standard error for a single seed"


def are_comparable(one: Arm, other: Arm, name: str) -> bool:
    """Say whether two arms both have a curve, under one vocabulary, which the uniform baseline of a loss shows."""
    guesses = [curve.baselines.get("uniform", 0) for arm in (one, other) for curve in arm.curves(name)[:1]]
    return len(guesses) == 2 and abs(guesses[0] - guesses[1]) < 1e-9


def side_by_side(arms: Sequence[Arm]) -> Figure:
    main, panels = arms[0], []
    for name in reported_curves(main) if main.first.folder else ():  # a log's own figure has every arm
        if others := [arm for arm in arms[1:] if are_comparable(main, arm, name)]:
            curve, lines = main.first.curve(name), {arm.name: named_line(arm, name) for arm in (main, *others)}
            panels.append(Lines(textwrap.fill(curve.label, 34), lines, dict(curve.baselines), unit=unit_of(curve)))
    caption = (
        "An arm with a different corpus is evaluated on its own test sets. One with a different vocabulary is left out "
        "of the losses, which would not be comparable."
    )
    return Figure("arms", "Each arm beside the main one", caption, panels[:_MOST_PANELS], bands=EACH_ARMS_SEEDS)


def branch_and_parent(arms: Sequence[Arm]) -> Figure | None:
    """Return a figure of each curve in a branch and its parent, if those are the first two arms."""
    lineage = arms[0].first.lineage
    if lineage is None or len(arms) < 2 or arms[1].first.info.identity != lineage.parent_identity:
        return None
    branch, parent = arms[:2]
    panels = []
    for name in reported_curves(branch):
        curve = branch.first.curve(name)
        lines = {f"parent: {parent.name}": named_line(parent, name), f"branch: {branch.name}": named_line(branch, name)}
        shared = Shading(lineage.step, "before the branching")
        panels.append(Lines(textwrap.fill(curve.label, 34), lines, shading=shared, unit=unit_of(curve)))
    caption = "The two share the shaded steps. A single pair can differ by chance: folscope why tests for significance."
    panels = [panel for panel in panels if panel]
    return Figure("branch", "Each curve in both", caption, panels, bands=ONE_ERROR) if panels else None


def branching_in_words(branch: History) -> str:
    changed = branch.info.identity["branch"]
    changes = [f"leaves out {name}" for name in changed["without"]]
    changes += [f"sets {key} to {value}" for key, value in changed["set"].items()]
    return f"From step {changed['at']:,} on, {branch.name} {', and '.join(changes) or 'changes nothing'}."


def goal_in_words(costs: Costs) -> list[str]:
    main, *others = costs.arms[costs.arms.cost == "last_stage_tokens"].to_dict("records")
    bound = "at least " if main["arrived"] < main["seeds"] else ""
    sentences = [
        f"In {main['arm']}, {costs.label} reaches {costs.goal.level:g} in {main['arrived']} of {main['seeds']} seeds, "
        f"after {bound}{main['tokens']:,.0f} tokens of its last stage."
    ]
    for row in others:
        if math.isnan(row["ratio"]):
            sentences.append(
                f"Both {row['arm']} and {row['against']} have runs that never reached it, so there is no ratio."
            )
            continue
        bound = "at least " if row["arrived"] < row["seeds"] else "at most " if row["low"] == 0 else ""
        doubt = "" if row["high"] < 1 or row["low"] > 1 else ", which is not a significant difference"
        sentences.append(
            f"Against {row['against']}, {row['arm']} needs {bound}{row['ratio']:.2f} times as many{doubt}."
        )
    return sentences


def goal_figure(arms: Sequence[Arm], costs: Costs) -> Figure:
    lines = {arm.name: named_line(arm, costs.goal.curve) for arm in arms}
    starts = {arm.name: last_stage_start(arm.first) for arm in arms}
    shifted = {name: band.set_axis(band.index - starts[name]).loc[1:] for name, band in lines.items()}
    goal = {"goal": costs.goal.level}
    panels = [
        Lines("in the last stage", shifted, goal, x="step of the last stage"),
        Lines("from the start", lines, goal),
    ]
    caption = (
        f"This is {costs.label}. The left panel leaves out the steps of earlier stages, and the right one counts them."
    )
    unit = unit_of(arms[0].first.curve(costs.goal.curve))
    return Figure("goal", "Progress towards the goal", caption, panels, unit, bands=EACH_ARMS_SEEDS)
