"""Arms side by side: all their curves, a branch and its parent, and the race to a goal."""

import math
from collections.abc import Sequence
from dataclasses import replace

from folscope.analysis.arms import Arm
from folscope.analysis.goals import Costs, last_stage_start
from folscope.analysis.seeds import last_value, reported_curves
from folscope.report.chapters import Chapter, Table
from folscope.report.figure import Figure, Lines, Shading, baselines_of, bounds, named_line, number, unit_of

_MOST_PANELS = 24
ONE_ERROR = "Bands and bars: ±1 standard error"
EACH_ARMS_SEEDS = "Bands: the range of each arm's seeds, or ±1 standard error for a single seed"


def are_comparable(one: Arm, other: Arm, name: str) -> bool:
    """Say whether two arms both have a curve, under one vocabulary, which the uniform baseline of a loss shows."""
    guesses = [curve.baselines.get("uniform", 0) for arm in (one, other) for curve in arm.curves(name)[:1]]
    return len(guesses) == 2 and abs(guesses[0] - guesses[1]) < 1e-9


def arms_panel(arms: Sequence[Arm], name: str, shading: Shading | None = None) -> Lines:
    """Return a panel of one curve in the main arm, and in each other that it can be compared with."""
    arms = [arm for arm in arms if are_comparable(arms[0], arm, name)]
    curve, lines = arms[0].first.curve(name), {arm.name: named_line(arm, name) for arm in arms}
    return Lines(curve.label, lines, baselines_of(arms, name), shading=shading, unit=unit_of(curve))


def side_by_side(arms: Sequence[Arm]) -> Figure:
    names = reported_curves(arms[0]) if arms[0].first.folder and arms[1:] else ()  # a log's own figure has every arm
    panels = [panel for name in names if len((panel := arms_panel(arms, name)).lines) > 1]
    caption = (
        "An arm with a different corpus is evaluated on its own test sets. One with a different vocabulary is left out "
        "of the losses, which would not be comparable."
    )
    return Figure("arms", "Each arm beside the main one", caption, panels[:_MOST_PANELS], bands=EACH_ARMS_SEEDS)


def last_values(arms: Sequence[Arm], name: str) -> str:
    """Say where a curve ends in each arm in which it can be compared."""
    ends = [f"{last_value(arm, name):.3g} in {arm.name}" for arm in arms if are_comparable(arms[0], arm, name)]
    return f"The last value of {arms[0].first.curve(name).label} is {', '.join(ends)}."


def branch_chapter(arms: Sequence[Arm]) -> Chapter | None:
    """Compare a branch with its parent, if those are the first two arms."""
    branch, lineage = arms[0].first, arms[0].first.lineage
    if lineage is None or len(arms) < 2 or arms[1].first.info.identity != lineage.parent_identity:
        return None
    changed, names = branch.info.identity["branch"], reported_curves(arms[0])
    changes = [f"leaves out {name}" for name in changed["without"]]
    changes += [f"sets {key} to {value}" for key, value in changed["set"].items()]
    answer = [f"From step {changed['at']:,} on, {branch.name} {', and '.join(changes) or 'changes nothing'}."]
    answer += [last_values(arms[:2], name) for name in names[:2]]
    pair = [replace(arm, name=f"{role}: {arm.name}") for role, arm in zip(("branch", "parent"), arms, strict=False)]
    panels = [arms_panel(pair, name, Shading(lineage.step, "before the branching")) for name in names]
    caption = "The two share the shaded steps. A single pair can differ by chance: folscope why tests for significance."
    figure = Figure("branch", "Each curve in both", caption, panels, bands=ONE_ERROR)
    return Chapter("parent", "How does the branch differ from its parent?", answer, figures=[figure], compares=True)


def goal_chapter(arms: Sequence[Arm], costs: Costs) -> Chapter:
    rows = []
    for row in costs.arms.to_dict("records"):
        stages = "all stages" if row["cost"] == "all_tokens" else "the last stage"
        reached = [stages, row["arm"], f"{row['arrived']} of {row['seeds']}", number(row["tokens"], ",.0f")]
        interval = bounds(row["low"], row["high"], floor=0) if row["against"] else ""
        rows.append([*reached, row["against"], number(row["ratio"]), interval])
    header = ["Stages counted", "Arm", "Seeds that reached it", "Tokens", "Against", "Ratio", "90% CI"]
    caption = (
        "Token counts include padding, and are geometric means over seeds. A run reaches the goal when it stays beyond "
        "it for five measurements, and is censored if it never does. Ratios are paired by seed, with a 90% CI, "
        "Bonferroni-corrected over the arms."
    )
    tables = [
        Table("goal", "", caption, header, rows, costs.arms),
        Table("goal-by-run", "", "By run:", [], [], costs.runs),
    ]
    title = "Which arm reaches the goal soonest?"
    return Chapter("the-goal", title, goal_in_words(costs), "", tables, [_goal_figure(arms, costs)], compares=True)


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


def _goal_figure(arms: Sequence[Arm], costs: Costs) -> Figure:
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
