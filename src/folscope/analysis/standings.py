"""How arms stand on a share, how far beyond training one reaches, and how two test sets differ, with their words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import BASELINE
from folscope.analysis.evidence import FEWEST_SEEDS
from folscope.analysis.shares import CountedShare, by_tag, last_share, percent, percent_interval, trained_range

JUDGED, EXACT = "ladder/accuracy", "ladder/exact_match"
_MOST_RANKED = 8
_BY_CHANCE = 0.005  # at most, that so many of the largest problems of two alike sets are all in one


def ranking(shares: Mapping[str, CountedShare]) -> str:
    """List arms from the highest share down, and say whose intervals overlap the first's."""
    order = sorted(shares, key=lambda name: -shares[name].share)
    best, *others = order
    shown = order if len(order) <= _MOST_RANKED else [*order[: _MOST_RANKED - 1], order[-1]]
    listed = [f"{name} {percent(shares[name].share)}" for name in shown]
    if len(shown) < len(order):
        listed.insert(-1, f"{len(order) - len(shown)} more")
    if not others or not shares[best].share:
        return f"{', '.join(listed)}."
    level = [name for name in others if shares[name].high >= shares[best].low]
    if len(level) == len(others):
        return f"{', '.join(listed)}. No arm is clearly ahead: the 90% CI of {best} overlaps every other."
    place = f"overlaps {'those' if level[1:] else 'that'} of {', '.join(level)}, and lies above the rest"
    doubt = _doubt(shares.values())
    return f"{', '.join(listed)}. The 90% CI of {best} {place if level else 'lies above every other'}{doubt}."


def gain_in_words(shares: Mapping[str, CountedShare], learner: str, taught: Sequence[str]) -> Iterator[str]:
    """Set an arm that learned from its attempts beside those that did not, and list any others that did."""

    def listed(names: Iterable[str]) -> str:
        intervals = {name: percent_interval(shares[name].low, shares[name].high) for name in names}
        return ", ".join(f"{name} {percent(shares[name].share)} ({ends})" for name, ends in intervals.items())

    yield f"New problems solved in one greedy try, with attempts: {listed([learner])}. Without: {listed(taught)}."
    own, without = shares[learner], [shares[name] for name in taught]
    if all(own.low > other.high for other in without):
        yield f"It seems to: the 90% CI lies above those without attempts{_doubt([own, *without])}."
    elif all(own.high < other.low for other in without):
        yield f"It seems to harm: the 90% CI lies below those without attempts{_doubt([own, *without])}."
    else:
        yield "These runs cannot tell: the 90% CIs overlap, or point both ways."
    if further := listed(name for name in shares if name not in (learner, *taught)):
        yield f"Other arms with attempts: {further}."


def _doubt(shares: Iterable[CountedShare]) -> str:
    is_few = min(share.seeds for share in shares) < FEWEST_SEEDS
    return f", though with fewer than {FEWEST_SEEDS} seeds that may be luck" if is_few else ""


class Ladder(NamedTuple):
    """An arm's last share at each rung, and the range of the ladder's tag in its training, if that was recorded."""

    rungs: dict[int, CountedShare]
    trained: tuple[float, float] | None


def ladders_curve(arms: Sequence[Arm]) -> str:
    """Name the one measure that all the arms' ladders are read by: the judge's ruling, or else exact match."""
    is_judged = all(arm.first.find(JUDGED) for arm in arms if arm.first.find(EXACT))
    return JUDGED if is_judged else EXACT


def ladders_of(arms: Sequence[Arm]) -> dict[str, dict[str, Ladder]]:
    """Return the ladders by their tag, and then by arm."""
    ladders: dict[str, dict[str, Ladder]] = {}
    curve = ladders_curve(arms)
    for arm in arms:
        for tag, parts in by_tag(arm.first, curve).items():
            if rungs := {int(rung): share for rung, name in parts.items() if (share := last_share(arm, name))}:
                ladders.setdefault(tag, {})[arm.name] = Ladder(rungs, trained_range(arm.first, curve, tag))
    return ladders


def reach_in_words(ladders: Mapping[str, Ladder]) -> Iterator[str]:
    """Give one arm's last rung before it solves under half, and the next. Prefer ladders that go beyond training."""
    beyond = {tag: one for tag, one in ladders.items() if one.trained and max(one.rungs) > one.trained[1]}
    for tag, (rungs, trained) in (beyond or ladders).items():
        passed = len(list(takewhile(lambda share: share.share >= 0.5, rungs.values())))
        shown = [f"{percent(rungs[rung].share)} at {rung}" for rung in list(rungs)[max(0, passed - 1) : passed + 1]]
        start = f"Trained on {tag} up to {trained[1]:g}" if trained else f"By {tag}"
        yield f"{start}, it solves {' and '.join(shown)}{', the most that was tested' if passed == len(rungs) else ''}."


def race_in_words(tag: str, by_arm: Mapping[str, Ladder]) -> str:
    """Rank the arms at the furthest rung beyond the first's training at which one that was trained alike solves half.

    If there is none, the rung is the first beyond that training, or else the top one.
    """
    rungs, trained = next(iter(by_arm.values()))
    beyond = [rung for rung in rungs if trained and rung > trained[1]]
    alike = [ladder.rungs for ladder in by_arm.values() if ladder.trained == trained]
    solved = [rung for rung in beyond if any(rung in shares and shares[rung].share >= 0.5 for shares in alike)]
    rung = solved[-1] if solved else beyond[0] if beyond else max(rungs)
    shares = {name: ladder.rungs[rung] for name, ladder in with_their_ranges(by_arm).items() if rung in ladder.rungs}
    where = f", after training on up to {trained[1]:g}" if trained else ""
    return f"At {tag} {rung}{where}: {ranking(shares)}"


def with_their_ranges(by_arm: Mapping[str, Ladder]) -> dict[str, Ladder]:
    """Add to an arm's name how far it was trained, if that is not as far as the first arm."""
    usual, named = next(iter(by_arm.values())).trained, {}
    for name, ladder in by_arm.items():
        if usual and ladder.trained and ladder.trained[1] != usual[1]:
            name += f" (trained up to {ladder.trained[1]:g})"
        named[name] = ladder
    return named


def left_out_of_ladders(arms: Sequence[Arm]) -> pd.Series:
    """Return the share of each rung's drawn problems that were too long, in the arm that lost most."""
    wanted = {"probe": "ladders" + BASELINE, "metric": "left_out", "symbol": ...}
    by_arm = [pd.concat(run.rows(**wanted).astype({"symbol": str}) for run in arm.runs) for arm in arms]
    means = pd.concat(rows.groupby("symbol", sort=False).value.mean() for rows in by_arm)
    return means.groupby(level=0, sort=False).max()


def mismatch_in_words(arm: Arm, new: str, trained: str) -> Iterator[str]:
    """Say if new problems are smaller or larger than trained ones, by the numeric tag in which they differ most."""
    sets, findings = [by_tag(arm.first, name) for name in (new, trained)], []
    for tag in (tag for tag in sets[0] if tag in sets[1]):
        counts = [_counts(arm, tags[tag]) for tags in sets]
        for size, (smaller, larger) in {"smaller": counts, "larger": counts[::-1]}.items():
            if len(smaller) and len(larger):
                top = smaller.index.max()
                beyond = larger[larger.index > top].sum()
                if (larger.sum() / (larger.sum() + smaller.sum())) ** beyond <= _BY_CHANCE:
                    findings.append((beyond / larger.sum(), size, tag, top))
    if findings:
        share, size, tag, top = max(findings)
        these, those = ("new", "trained") if size == "smaller" else ("trained", "new")
        yield (
            f"The new problems are {size} than the trained ones, so the two accuracies are not quite comparable: "
            f'the tag "{tag}" goes up to {top} in the {these} ones, and beyond that in {share:.0%} of the {those} ones.'
        )


def _counts(arm: Arm, parts: Mapping[int | str, str]) -> pd.Series:
    shares = {value: last_share(arm, name) for value, name in parts.items() if isinstance(value, int)}
    return pd.Series({value: share.examples / share.seeds for value, share in shares.items() if share}, dtype=float)
