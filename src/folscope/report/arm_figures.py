"""Figures that set arms side by side."""

import textwrap
from collections.abc import Sequence

from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.report.figure import Figure, Lines, Stage, level, named_line
from folscope.report.findings import reported_curves

COMPARED = {
    "validation/loss": "validation",
    "validation/normalised_loss/later_mention": "later mentions",
    "dyck-1/loss": "Dyck-1",
    "dyck-1/normalised_loss": "Dyck-1, norm.",
}
EACH_ARMS_SEEDS = "Mean and range of each arm's seeds; with one seed, any band is one standard error"


def comparable(arms: Sequence[Arm]) -> list[Arm]:
    """The other arms. Loss a token compares only under one vocabulary, so those with another are left to the table."""
    sizes = [level(arm, set="validation", metric="uniform_loss") for arm in arms]
    return [arm for arm, size in zip(arms[1:], sizes[1:], strict=True) if abs(size - sizes[0]) < 1e-9]


def guess_level(arm: Arm, name: str) -> dict[str, float]:
    """For normalised Dyck loss, which means nothing without it."""
    if name != "dyck-1/normalised_loss":
        return {}
    return {"uniform": level(arm, set="dyck-1-1", metric="uniform_normalised_loss")}


def side_by_side(arms: Sequence[Arm]) -> Figure:
    main = arms[0]
    panels = [
        Lines(
            f"{arm.name}: {title}",
            {main.name: named_line(main, name), "the row's arm": named_line(arm, name)},
            guess_level(main, name),
            first_stage=Stage(arm.first.info.origin),
        )
        for arm in comparable(arms)
        for name, title in COMPARED.items()
    ]
    return Figure(
        "arms",
        "Each arm beside the main one",
        "A transition that slides along the axis with the warm-up belongs to the schedule. One that the shuffled arm "
        "has too needs only token frequencies. An arm with another corpus is tested on its own validation set.",
        panels,
        bands=EACH_ARMS_SEEDS,
    )


def branch_and_parent(arms: Sequence[Arm]) -> Figure | None:
    """If the first arm is a branch of the second."""
    lineage = arms[0].first.lineage
    if lineage is None or len(arms) < 2 or arms[1].first.info.identity != lineage.parent_identity:
        return None
    branch, parent = arms[:2]
    panels = []
    for name in reported_curves(branch):
        curve = branch.first.curve(name)
        lines = {f"parent: {parent.name}": named_line(parent, name), f"branch: {branch.name}": named_line(branch, name)}
        shared = Stage(lineage.step, "before the branching")
        panels.append(Lines(textwrap.fill(curve.label, 34), lines, first_stage=shared, unit=curve.unit))
    caption = "The two share the shaded steps. One pair can differ by chance; folscope why tests that."
    panels = [panel for panel in panels if panel]
    return (
        Figure("branch", "Each curve in both", caption, panels, bands="Any band is one standard error")
        if panels
        else None
    )


def branching_in_words(branch: History) -> str:
    changed = branch.info.identity["branch"]
    changes = [f"leaves out {name}" for name in changed["without"]]
    changes += [f"sets {key} to {value}" for key, value in changed["set"].items()]
    return f"From step {changed['at']:,} on, {branch.name} {', and '.join(changes) or 'changes nothing'}."
