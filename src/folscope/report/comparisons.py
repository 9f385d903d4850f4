"""The chapters that any task's arms get where they have the curves: reach, pass@k and accuracy."""

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

import pandas as pd

from folscope.analysis import standings
from folscope.analysis.arms import Arm
from folscope.analysis.generalisation import NEW
from folscope.analysis.shares import CountedShare, by_tag, last_share, percent, trained_range
from folscope.report.arm_figures import EACH_ARMS_SEEDS, arms_panel
from folscope.report.chapters import Cell, Chapter, Table
from folscope.report.figure import Figure, Intervals, Lines, Shading

INTERVALS = "Bands or bars: 90% CI"
_MOST_PANELS, _MOST_RACES = 6, 3


def shares_panel(title: str, shares: Mapping[str, Mapping[Any, CountedShare]], x: str, **options: Any) -> Lines:
    """Return a panel of shares with their intervals, against the values of `x`."""
    lines = {name: _rows(by_x) for name, by_x in shares.items()}
    ticks = {value: f"{value:,}" for by_x in shares.values() for value in by_x}
    return Lines(title, lines, x=x, ticks=ticks, y="percent", **options)


def _rows(shares: Mapping[Any, CountedShare]) -> pd.DataFrame:
    rows = [(one.share, one.low, one.high) for one in shares.values()]
    return pd.DataFrame(rows, list(shares), ["value", "low", "high"])


def training_range(trained: tuple[float, float] | None) -> Shading | None:
    return Shading(trained[1] + 0.5, "training range", trained[0] - 0.5) if trained else None


def reach_chapter(arms: Sequence[Arm]) -> Chapter | None:
    """Say how far up the ladders the model gets, or which arm gets furthest."""
    ladders, curve = standings.ladders_of(arms), standings.ladders_curve(arms)
    if not ladders:
        return None
    panels, rows, curves, records = [], [], [], []
    for tag, by_arm in ladders.items():
        task, _, x = tag.rpartition("/")
        shares = {name: ladder.rungs for name, ladder in standings.with_their_ranges(by_arm).items()}
        shading = training_range(next(iter(by_arm.values())).trained)
        lines = shares if arms[1:] else {"solved": shares[arms[0].name]}
        rungs = sorted({rung for ladder in by_arm.values() for rung in ladder.rungs})
        doubles = rungs[0] > 0 and median(rungs) <= 1.25 * (rungs[0] * rungs[-1]) ** 0.5  # roughly, so a log axis suits
        panels.append(shares_panel(task, lines, x, is_linear=not doubles, shading=shading))
        for rung in rungs:
            found = {name: ladder.rungs[rung] for name, ladder in by_arm.items() if rung in ladder.rungs}
            cells: list[Cell] = [found.get(arm.name, "–") for arm in arms]
            rows.append([f"{tag} {rung}", *cells])
            curves.append(f"{curve}/{tag} {rung}")
            records += [{"ladder": tag, "rung": rung, "arm": name} | one._asdict() for name, one in found.items()]
    if arms[1:]:
        answer = [standings.race_in_words(tag, by_arm) for tag, by_arm in list(ladders.items())[:_MOST_RACES]]
    else:
        answer = list(standings.reach_in_words({tag: by_arm[arms[0].name] for tag, by_arm in ladders.items()}))
    left_out = standings.left_out_of_ladders(arms)
    test = "the task's judge accepts every step" if curve == standings.JUDGED else "every step matches the reference"
    text = f"A problem counts if {test}."
    if len(lost := left_out[left_out > 0]):
        answer.append(f"Up to {percent(lost.max())} of a rung's problems were left out as too long, so it is easier.")
        text += f" Left out as too long: {', '.join(f'{percent(share)} at {rung}' for rung, share in lost.items())}."
    elif len(left_out):
        text += " No problem was left out as too long."
    header = ["Rung", *(arm.name for arm in arms)]
    table = Table("reach", "Each rung", "", header, rows, pd.DataFrame(records), folded=True, curves=curves)
    caption = "At the latest measurement. A rung is a set of new problems with one value of a tag."
    columns = min(3, len(panels))
    figure = Figure("reach", "Accuracy against the rung", caption, panels, "problems solved", columns, INTERVALS)
    title = "Which arm reaches furthest?" if arms[1:] else "How far does it reach?"
    return Chapter("the-reach", title, answer, text, [table], [figure], leads=True, compares=len(arms) > 1)


def tries_chapter(arms: Sequence[Arm]) -> Chapter | None:
    """Draw pass@k against k, for each test set, and at and beyond the largest trained size."""
    measured: dict[str, dict[str, dict[int, CountedShare]]] = {}  # by panel, arm and k
    for arm in arms:
        for panel, k, name in _curves_of_tries(arm):
            if share := last_share(arm, name):
                measured.setdefault(panel, {}).setdefault(arm.name, {})[k] = share
    if not measured:
        return None
    panels = [shares_panel(title, shares, "k (attempts)") for title, shares in measured.items()]
    answer: list[str] = []
    for title, shares in list(measured.items())[:_MOST_RACES]:
        ks = sorted({k for by_k in shares.values() for k in by_k})
        for k in dict.fromkeys([ks[0], ks[-1]] if not answer else ks[-1:]):
            at_k = {name: by_k[k] for name, by_k in shares.items() if k in by_k}
            found = standings.ranking(at_k) if arms[1:] else f"{at_k[arms[0].name]}."
            answer.append(f"On {title}, pass@{k}: {found}")
    caption = "The share of problems that at least one of k sampled attempts solves, at the latest measurement."
    columns = min(3, len(panels))
    figure = Figure("tries", "pass@k against k", caption, panels[:_MOST_PANELS], "pass@k", columns, INTERVALS)
    question = "What do more attempts solve?"
    return Chapter("the-tries", question, answer, figures=[figure], leads=True, compares=len(arms) > 1)


def _curves_of_tries(arm: Arm) -> Iterator[tuple[str, int, str]]:
    """Yield the title of each curve's panel, its k and its name. New problems as a whole come first."""
    run = arm.first
    wholes = filter(None, (re.fullmatch(r"(.+)/pass@(\d+)", name) for name in run.catalogue))
    for whole in sorted(wholes, key=lambda whole: (whole[1] != "test", int(whole[2]))):
        name, k, label = whole[0], int(whole[2]), run.sets[whole[1]].label if whole[1] in run.sets else whole[1]
        if not run.catalogue[name].by_part:
            yield label, k, name
        beyond = {}
        for tag, parts in by_tag(run, name).items():
            trained = trained_range(run, NEW, tag) if NEW in run.catalogue else None
            if trained and all(isinstance(value, int) for value in parts) and max(map(int, parts)) > trained[1]:
                beyond[tag] = parts, trained[1]
        # Tags are correlated, so one will do. The one with the fewest values has the most problems for each.
        for tag in sorted(beyond, key=lambda tag: len(beyond[tag][0]))[:1]:
            parts, top = beyond[tag]
            for value in (value for value in parts if int(value) >= top):
                yield f"{tag} {value} (trained up to {top:g})", k, parts[value]


def accuracy_chapter(arms: Sequence[Arm]) -> Chapter | None:
    """Rank the arms by their accuracy on new problems."""
    shares = {arm.name: share for arm in arms if (share := last_share(arm, NEW))}
    if len(shares) < 2 or arms[0].name not in shares:
        return None
    answer = [f"At the latest measurement: {standings.ranking(shares)}"]
    of_tests = ("task", "problems.test.", "problems.without", "problems.mix", "corpus.")
    if own := [arm.name for arm in arms if any(key.startswith(of_tests) for key in arm.changes(arms[0]))]:
        answer.append(f"The test problems of {', '.join(own)} may differ from those of {arms[0].name}.")
    latest = _rows(shares).sort_values("value", ascending=False)
    panels = Intervals("at the latest measurement", latest, "accuracy, with its 90% CI", ".0%"), arms_panel(arms, NEW)
    figure = Figure("accuracy-by-arm", "Accuracy in each arm", "", panels, bands=EACH_ARMS_SEEDS)
    return Chapter("the-arms", "Which arm solves most new problems?", answer, figures=[figure], compares=True)
