"""The tokens that each arm needs to reach a goal, in words and as a figure."""

import math
from collections.abc import Sequence

from folscope.analysis.arms import Arm
from folscope.analysis.goals import Costs, last_stage_start
from folscope.report.arm_figures import EACH_ARMS_SEEDS
from folscope.report.figure import Figure, Lines, named_line, unit_of


def goal_in_words(costs: Costs) -> list[str]:
    main, *others = costs.arms[costs.arms.cost == "last_stage_tokens"].to_dict("records")
    sentences = [
        f"In {main['arm']}, {costs.label} reaches {costs.goal.level:g} in {main['arrived']} of {main['seeds']} seeds, "
        f"after {'at least ' * (main['arrived'] < main['seeds'])}{main['tokens']:,.0f} tokens of its last stage."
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
    return Figure(
        "goal",
        "Progress towards the goal",
        caption,
        panels,
        unit_of(arms[0].first.curve(costs.goal.curve)),
        bands=EACH_ARMS_SEEDS,
    )
