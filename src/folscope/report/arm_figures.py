"""Figures that set arms side by side."""

import textwrap
from collections.abc import Sequence

from folscope.analysis.arms import Arm
from folscope.analysis.findings import reported_curves
from folscope.analysis.history import History
from folscope.report.figure import Figure, Lines, Stage, named_line, unit_of

_MOST_PANELS = 24
ONE_ERROR = "Bands and bars: ±1 standard error"
EACH_ARMS_SEEDS = "Bands: the range of each arm's seeds, or ±1 standard error for a single seed"


def are_comparable(one: Arm, other: Arm, name: str) -> bool:
    """Loss a token compares only under one vocabulary, which its uniform baseline shows."""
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
        panels.append(Lines(textwrap.fill(curve.label, 34), lines, first_stage=shared, unit=unit_of(curve)))
    caption = "The two share the shaded steps. A single pair can differ by chance: folscope why tests for significance."
    panels = [panel for panel in panels if panel]
    return Figure("branch", "Each curve in both", caption, panels, bands=ONE_ERROR) if panels else None


def branching_in_words(branch: History) -> str:
    changed = branch.info.identity["branch"]
    changes = [f"leaves out {name}" for name in changed["without"]]
    changes += [f"sets {key} to {value}" for key, value in changed["set"].items()]
    return f"From step {changed['at']:,} on, {branch.name} {', and '.join(changes) or 'changes nothing'}."
