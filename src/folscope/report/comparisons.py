"""The chapters that set arms side by side: by reach, pass@k, accuracy or a goal, and a branch with its parent."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import pandas as pd

from folscope.analysis import standings
from folscope.analysis.arms import Arm
from folscope.analysis.generalisation import NEW
from folscope.analysis.goals import Costs, last_stage_start
from folscope.analysis.seeds import last_value, reported_curves
from folscope.analysis.shares import CountedShare, by_tag, last_share, percent, trained_range
from folscope.report.chapters import Cell, Chapter, Table
from folscope.report.differences import objectives_of
from folscope.report.figure import Figure, Intervals, Lines, Shading, baselines_of, bounds, named_line, number, unit_of

INTERVALS = "Bands or bars: 90% CI"
ONE_ERROR = "Bands and bars: ±1 standard error"
EACH_ARMS_SEEDS = "Bands: the range of each arm's seeds, or ±1 standard error for a single seed"
_MOST_CURVES, _MOST_TRIES, _MOST_RACES = 24, 6, 3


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
    if panels[_MOST_CURVES:]:
        caption += f" These are the first {_MOST_CURVES} of {len(panels):,} curves."
    return Figure("arms", "Each arm beside the main one", caption, panels[:_MOST_CURVES], bands=EACH_ARMS_SEEDS)


def last_values(arms: Sequence[Arm], name: str) -> str:
    """Say where a curve ends in each arm in which it can be compared."""
    ends = [f"{last_value(arm, name):.3g} in {arm.name}" for arm in arms if are_comparable(arms[0], arm, name)]
    return f"The last value of {arms[0].first.curve(name).label} is {', '.join(ends)}."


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
        answer.append(f"Up to {percent(lost.max())} of a rung's problems were too long to test, which flatters it.")
        text += f" Left out as too long: {', '.join(f'{percent(share)} at {rung}' for rung, share in lost.items())}."
    elif len(left_out):
        text += " No problem was left out as too long."
    header = ["Rung", *(arm.name for arm in arms)]
    table = Table("reach", "Each rung", "", header, rows, pd.DataFrame(records), folded=True, curves=curves)
    caption = "At the latest measurement. A rung is a set of new problems with one value of a tag."
    figure = Figure("reach", "Accuracy against the rung", caption, panels, "problems solved", 3, INTERVALS)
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
    title, shares = next(iter(measured.items()))
    ks, answer = sorted({k for by_k in shares.values() for k in by_k}), []
    for k in dict.fromkeys([ks[0], ks[-1]]):
        at_k = {name: by_k[k] for name, by_k in shares.items() if k in by_k}
        found = standings.ranking(at_k) if arms[1:] else f"{at_k[arms[0].name]}."
        answer.append(f"On {title}, pass@{k}: {found}")
    caption = "The share of problems that at least one of k sampled attempts solves, at the latest measurement."
    figure = Figure("tries", "pass@k against k", caption, panels[:_MOST_TRIES], "pass@k", 3, INTERVALS)
    question = "What does sampling k tries solve?"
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
    taught = [arm.name for arm in arms if arm.name in shares and not objectives_of(arm)]
    if taught and arms[0].name not in taught:
        title = "Does learning from its own attempts help?"
        answer = list(standings.gain_in_words(shares, arms[0].name, taught))
    else:
        title = "Which arm solves most new problems?"
        answer = [f"With one greedy try, at the latest measurement: {standings.ranking(shares)}"]
    of_tests = ("task", "problems.test.", "problems.without", "problems.mix", "corpus.")
    if own := [arm.name for arm in arms if any(key.startswith(of_tests) for key in arm.changes(arms[0]))]:
        answer.append(f"The test problems of {', '.join(own)} may differ from those of {arms[0].name}.")
    latest = _rows(shares).sort_values("value", ascending=False)
    panels = Intervals("at the latest measurement", latest, "accuracy, with its 90% CI", ".0%"), arms_panel(arms, NEW)
    caption = "The CIs count both the seeds and the sampling of test problems, so they can overlap where bands do not."
    figure = Figure("accuracy-by-arm", "Accuracy in each arm", caption, panels, bands=EACH_ARMS_SEEDS)
    return Chapter("the-arms", title, answer, figures=[figure], compares=True)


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
    censored = set(costs.runs.arm[costs.runs.is_bound])
    bound = "at least " if main["arm"] in censored else ""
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
        bound = "at least " if row["arm"] in censored else "at most " if row["against"] in censored else ""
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
