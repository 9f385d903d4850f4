"""The study's figures 3 and 4, and what explains them."""

from collections.abc import Iterator
from dataclasses import replace

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import in_most_seeds
from folscope.report.figure import Figure, Lines, level, line, transition_steps
from folscope.store.evalset import dyck_sets


def _by_depth(arm: Arm, metric: str, variant: str = "bare") -> list[Lines]:
    sets = {name: description for name, description in arm.first.sets.items() if description.variant == variant}
    panels = []
    for k in sorted({description.bracket_types or 0 for description in sets.values()}):
        names = {sets[name].depth or 0: name for name in sets if sets[name].bracket_types == k}
        deepest = names[max(names)]
        baselines = {
            "uniform": level(arm, set=deepest, metric=f"uniform_{metric}"),
            "floor, greatest m": level(arm, set=deepest, metric=metric.replace("loss", "floor")),
        }
        family = ("dyck-1" if k == 1 else "dyck-2+") + ("" if variant == "bare" else f"-{variant}")
        lines = {f"m = {m}": line(arm, set=names[m], metric=metric) for m in sorted(names)}
        panels.append(Lines(f"k = {k}", lines, baselines, transition_steps(arm, f"{family}/{metric}"), ordered=True))
    return panels


def _zoomed(arm: Arm, panels: list[Lines]) -> list[Lines]:
    transitions = in_most_seeds(arm, "dyck-1/loss")
    if not transitions:
        return []
    around = slice(transitions[-1].mean("start") / 2, transitions[-1].mean("end") * 2)
    return [
        replace(
            panel,
            title=f"{panel.title}, last transition",
            baselines={},
            lines={name: band.loc[around] for name, band in panel.lines.items()},
        )
        for panel in panels
    ]


def figures(arm: Arm) -> Iterator[Figure]:
    raw = _by_depth(arm, "loss")
    yield Figure(
        "dyck",
        "Dyck loss for each number of bracket types k and depth m",
        "After the study's figure 3, with a zoom on the last transition of k = 1 if there is one. "
        "The floor is the lowest loss that any model could reach. The corpus has only round brackets, so k > 1 tests "
        "untrained tokens.",
        raw + _zoomed(arm, raw),
        columns=max(1, len(raw)),
    )
    yield Figure(
        "dyck-normalised",
        "Normalised Dyck loss",
        "After the study's figure 4. The softmax is restricted to the set's brackets, so only a curve below "
        "the uniform line shows knowledge of nesting.",
        _by_depth(arm, "normalised_loss"),
    )
    yield Figure(
        "dyck-merged",
        "Dyck loss as the tokenizer encodes whole strings",
        "Here )) and () are single tokens, so there is no floor, and the losses are not comparable with those above.",
        _by_depth(arm, "loss", "merged"),
    )
    yield _parts(arm)


def _parts(arm: Arm) -> Figure:
    parts = {"mass_loss": "a bracket at all", "direction_loss": "open or close", "type_loss": "which type"}
    variants = {"bare": "bare", "matched": "length-matched", "filled": "filled"}

    def names(several_types: bool, variant: str = "bare") -> list[str]:
        return list(dyck_sets(arm.first.sets, several_types, variant))

    def controls(title: str, several_types: bool, metric: str, unit: str) -> Lines:
        lines = {
            label: line(arm, set=names(several_types, variant), metric=metric) for variant, label in variants.items()
        }
        return Lines(
            title, lines, {"uniform": level(arm, set=names(several_types), metric=f"uniform_{metric}")}, unit=unit
        )

    sums = [
        Lines(title, {label: line(arm, set=names(several_types), metric=metric) for metric, label in parts.items()})
        for title, several_types in [("k = 1: parts", False), ("k > 1: parts", True)]
    ]
    return Figure(
        "dyck-parts",
        "Components of the Dyck loss, and controls",
        "The three parts add up to the raw loss. The filled strings have atoms between their brackets, as formulas "
        "do. Closing accuracy is how often the right closer has over 80% of the closers' probability.",
        [
            *sums,
            controls("k = 1: normalised", False, "normalised_loss", "nats per bracket"),
            controls("k > 1: closing", True, "closing_accuracy", "accuracy"),
        ],
    )
