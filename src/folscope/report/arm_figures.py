"""Figures that set arms side by side."""

from collections.abc import Iterator, Sequence

from folscope.analysis.arms import Arm
from folscope.report.figure import Figure, Lines, curve, level

_CURVES = {
    "validation/loss": "validation",
    "validation/normalised_loss/later_mention": "later mentions",
    "dyck-1/loss": "Dyck-1",
    "dyck-1/normalised_loss": "Dyck-1, norm.",
}


def figures(arms: Sequence[Arm]) -> Iterator[Figure]:
    """Loss a token compares only under one vocabulary, so arms with another are left to the table."""
    main, *others = arms
    size = level(main, set="validation", metric="uniform_loss")
    others = [arm for arm in others if abs(level(arm, set="validation", metric="uniform_loss") - size) < 1e-9]
    uniform = {"dyck-1/normalised_loss": {"uniform": level(main, set="dyck-1-1", metric="uniform_normalised_loss")}}
    yield Figure(
        "arms",
        "Each arm beside the main one",
        "A transition that slides along the axis with the warm-up belongs to the schedule. One that the shuffled arm "
        "has too needs only token frequencies. An arm with another corpus is tested on its own validation set.",
        [
            Lines(
                f"{arm.name}: {title}",
                {main.name: curve(main, name), "the row's arm": curve(arm, name)},
                uniform.get(name, {}),
                priming=arm.runs[0].priming,
            )
            for arm in others
            for name, title in _CURVES.items()
        ],
    )
    for number, arm in enumerate(arm for arm in others if arm.runs[0].priming and not main.runs[0].priming):
        priming, panels = arm.runs[0].priming, []
        for shift, x in [(0, "step"), (priming, "step of FOL")]:
            for name, title in _CURVES.items():
                own = curve(arm, name)
                lines = {main.name: curve(main, name), arm.name: own.set_axis(own.index - shift).loc[0:]}
                panels.append(
                    Lines(
                        title + ", at equal FOL" * bool(shift),
                        lines,
                        uniform.get(name, {}),
                        priming=priming - shift,
                        x=x,
                    )
                )
        yield Figure(
            f"priming-{number + 1}" if number else "priming",
            "Primed beside plain",
            "Our form of figure 10. The top row compares at equal steps, and the bottom row at equal FOL tokens.",
            panels,
        )
