"""Figures of the Dyck sets."""

from collections.abc import Iterator
from dataclasses import replace

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import matched
from folscope.report.figure import Figure, Lines, level, line, transitions


def _by_depth(arm: Arm, metric: str, ending: str = "") -> list[Lines]:
    names = [name for family in ("dyck-1", "dyck-2+") for name in arm.runs[0].dyck_sets(family)]
    names += [name.removesuffix("-merged") for name in arm.runs[0].dyck_sets("dyck-1-merged")]
    sizes = sorted({tuple(map(int, name.split("-")[1:])) for name in names})
    panels = []
    for k in sorted({k for k, _ in sizes}):
        sets = {f"m = {m}": f"dyck-{k}-{m}{ending}" for own, m in sizes if own == k}
        baselines = {"uniform": f"uniform_{metric}", "floor, greatest m": metric.replace("loss", "floor")}
        family = f"dyck-{'1' if k == 1 else '2+'}{ending}"
        panels.append(
            Lines(
                f"k = {k}",
                {label: line(arm, set=name, metric=metric) for label, name in sets.items()},
                {label: level(arm, set=[*sets.values()][-1], metric=own) for label, own in baselines.items()},
                transitions(arm, f"{family}/{metric}"),
                ordered=True,
            )
        )
    return panels


def figures(arm: Arm) -> Iterator[Figure]:
    raw = _by_depth(arm, "loss")
    found = [own for own in matched(arm, "dyck-1/loss") if own.in_most]
    zooms = [
        replace(
            panel,
            title=f"{panel.title}, last transition",
            baselines={},
            lines={name: own.loc[last.mean("start") / 2 : last.mean("end") * 2] for name, own in panel.lines.items()},
        )
        for last in found[-1:]
        for panel in raw
    ]
    yield Figure(
        "dyck",
        "Dyck loss for each number of bracket types k and depth m",
        "Our form of figure 3, with a zoom on the last transition of k = 1 if there is one. The floor is the "
        "generator's own loss. The corpus has only round brackets, so k > 1 tests tokens that it never trains.",
        raw + zooms,
        columns=max(1, len(raw)),
    )
    yield Figure(
        "dyck-normalised",
        "Normalised Dyck loss",
        "Our form of figure 4. All probability is first put on the set's brackets, so only a curve below the "
        "uniform line shows knowledge of nesting.",
        _by_depth(arm, "normalised_loss"),
    )
    yield Figure(
        "dyck-merged",
        "Dyck loss as the tokenizer encodes whole strings",
        "Here )) and () are single tokens, so there is no floor, and the losses do not compare with those above.",
        _by_depth(arm, "loss", "-merged"),
    )
    parts = {"mass_loss": "a bracket at all", "direction_loss": "open or close", "type_loss": "which type"}
    families = {"k = 1": arm.runs[0].dyck_sets("dyck-1"), "k > 1": arm.runs[0].dyck_sets("dyck-2+")}
    variants = {"bare": "", "length-matched": "-matched", "filled": "-filled"}

    def controls(title: str, family: str, metric: str, unit: str) -> Lines:
        lines = {
            label: line(arm, set=[name + own for name in families[family]], metric=metric)
            for label, own in variants.items()
        }
        uniform = level(arm, set=families[family], metric=f"uniform_{metric}")
        return Lines(f"{family}: {title}", lines, {"uniform": uniform}, unit=unit)

    yield Figure(
        "dyck-parts",
        "What Dyck loss is made of, and its controls",
        "The three parts add up to the raw loss. The filled strings have atoms between their brackets, as formulas "
        "do. Closing accuracy is how often the right closer has over 80% of the closers' probability.",
        [
            *(
                Lines(f"{title}: parts", {label: line(arm, set=sets, metric=metric) for metric, label in parts.items()})
                for title, sets in families.items()
            ),
            controls("normalised", "k = 1", "normalised_loss", "nats a bracket"),
            controls("closing", "k > 1", "closing_accuracy", "accuracy"),
        ],
    )
