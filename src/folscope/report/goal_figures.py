"""The tokens that each arm needs to reach a goal, in words and as a figure."""

from collections.abc import Sequence

from folscope.analysis.arms import Arm
from folscope.analysis.goals import Costs, last_stage_start
from folscope.report.arm_figures import EACH_ARMS_SEEDS
from folscope.report.figure import Figure, Lines, named_line


def goal_in_words(costs: Costs) -> list[str]:
    main, *others = costs.arms[costs.arms.cost == "last_stage_tokens"].to_dict("records")
    sentences = [
        f"In {main['arm']}, {costs.label} reaches {costs.goal.level:g} in {main['arrived']} of {main['seeds']} seeds, "
        f"after {'at least ' * (main['arrived'] < main['seeds'])}{main['tokens']:,.0f} tokens of its last stage."
    ]
    for row in others:
        verdict = "fewer" if row["high"] < 1 else "more" if row["low"] > 1 else "not clearly fewer or more"
        sentences.append(f"The arm {row['arm']} needs {verdict}: {row['ratio']:.2f} times as many.")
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
    caption = "The left panel leaves out the steps of earlier stages, and the right one counts them."
    return Figure("goal", "The way to the goal", caption, panels, costs.label, bands=EACH_ARMS_SEEDS)
