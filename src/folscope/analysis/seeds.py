"""The transitions of an arm's main curves, matched between its seeds and with those of other arms."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import NamedTuple

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import arrival
from folscope.analysis.curves import Curve
from folscope.analysis.detector.phases import Transition
from folscope.analysis.evidence import CONFIDENCE, FEWEST_SEEDS, BySeed, Evidence, of_difference, of_share

SAME_WITHIN = 2.0  # a factor in step
_UNMOVED_WITHIN = 1.25
_WORTH_A_SENTENCE = 0.1
_ONE_EVENT = 1.6  # a factor in step
_LAST_POINTS = 3


@dataclass(frozen=True)
class Matched:
    """One transition, as each of the seeds that have it shows it."""

    curve: Curve  # the first seed's, for its name, label and unit
    by_seed: dict[Hashable, Transition]
    curves: Mapping[Hashable, Curve]  # of every seed, with the transition or without

    @property
    def seeds(self) -> int:
        return len(self.curves)

    @property
    def members(self) -> list[Transition]:
        return list(self.by_seed.values())

    @property
    def step(self) -> float:
        return geometric_mean(member.step for member in self.members)

    def mean(self, field: str) -> float:
        return fmean(getattr(member, field) for member in self.members)

    @property
    def span(self) -> tuple[float, float]:
        """The range over seeds, or a lone seed's 90% interval."""
        steps = [member.step for member in self.members]
        return (min(steps), max(steps)) if len(steps) > 1 else (self.members[0].low, self.members[0].high)

    @property
    def in_most(self) -> bool:
        return len(self.members) > self.seeds / 2

    @property
    def robust(self) -> bool:
        return self.in_most and self.seeds >= FEWEST_SEEDS

    @property
    def under_way(self) -> bool:
        return self.mean("under_way") > 0.5

    @property
    def remarks(self) -> list[str]:
        """The remarks that most of its seeds have."""
        counts = Counter(remark for member in self.members for remark in member.remarks)
        return [remark for remark, count in counts.items() if count > len(self.members) / 2]

    @property
    def is_reversed_later(self) -> bool:
        """Whether most of its seeds end on its earlier side. A median keeps one spike from deciding."""
        undone = 0
        for seed, member in self.by_seed.items():
            last_values = self.curves[seed].values.loc[member.end :].tail(_LAST_POINTS)
            undone += (last_values.median() - member.level) * member.change < 0
        return bool(undone > len(self.by_seed) / 2)


def by_seed(arm: Arm, name: str) -> dict[Hashable, Curve]:
    """Return each seed's curve of this name. A run that stopped short counts as far as it goes."""
    return {seed: curve for seed, run in arm.by_seed.items() if (curve := run.find(name))}


def matched(arm: Arm, name: str) -> list[Matched]:
    """Match transitions between seeds. The one that most seeds have near them is taken first, with their nearest."""
    curves = by_seed(arm, name)
    unmatched = {seed: list(curve.transitions) for seed, curve in curves.items() if curve.transitions is not None}
    if not unmatched:
        return []
    first = next(iter(curves.values()))

    def distance(one: Transition, other: Transition) -> float:
        if one.change * other.change <= 0:
            return math.inf
        return abs(math.log((one.step - first.origin) / (other.step - first.origin)))

    def around(centre: Transition) -> dict[Hashable, Transition]:
        nearest = {
            seed: min(left, key=lambda other: distance(centre, other)) for seed, left in unmatched.items() if left
        }
        return {seed: other for seed, other in nearest.items() if distance(centre, other) <= math.log(SAME_WITHIN)}

    def support(centre: Transition) -> tuple[int, float]:
        members = around(centre).values()
        return len(members), -sum(distance(centre, member) for member in members)

    groups = []
    while any(unmatched.values()):
        members = around(max((centre for left in unmatched.values() for centre in left), key=support))
        groups.append(Matched(first, members, curves))
        for seed, member in members.items():
            unmatched[seed].remove(member)
    return sorted(groups, key=lambda group: group.step)


def in_most_seeds(arm: Arm, name: str) -> list[Matched]:
    """Return the transitions of a curve that over half of an arm's seeds have."""
    return [transition for transition in matched(arm, name) if transition.in_most]


class Shift(NamedTuple):
    """A transition in another arm: `earlier`, `later`, `unmoved`, `absent` or `unclear`."""

    verdict: str
    share: Evidence  # of that arm's seeds that have it
    log_ratio: Evidence | None = None  # of the two arms' steps
    under_way: bool = False  # in some seed of either arm, so that the ratio is not final


def shift(transition: Matched, arm: Arm, confidence: float = CONFIDENCE) -> Shift:
    """Say how a transition moves in another arm. Its counterpart there is the one that crosses the same values."""
    change, level = transition.mean("change"), transition.mean("level")

    def crosses_the_same(other: Transition) -> bool:
        return other.change * change > 0 and abs(other.level - level) < min(abs(change), abs(other.change)) / 2

    def could_have_shown_it(curve: Curve) -> bool:
        far_enough = min(SAME_WITHIN * transition.step, transition.curve.values.index[-1])
        smallest = curve.smallest_rise if change > 0 else curve.smallest_fall
        came_sooner = curve.early_change is not None and curve.early_change.change / change > 0.5
        return curve.values.index[-1] >= far_enough and smallest <= abs(transition.mean("size")) and not came_sooner

    curves = by_seed(arm, transition.curve.name)
    counterparts = {}
    outcomes: list[bool | None] = []
    for seed, curve in curves.items():
        if alike := list(filter(crosses_the_same, curve.transitions or [])):
            counterparts[seed] = min(alike, key=lambda other: abs(other.level - level))
            outcomes.append(True)
        else:
            outcomes.append(False if arm.by_seed[seed].finished and could_have_shown_it(curve) else None)
    share = of_share(outcomes, confidence)
    if len(counterparts) <= len(curves) / 2:
        return Shift("absent" if share.verdict == "contradicted" else "unclear", share)

    there = Matched(next(iter(curves.values())), counterparts, curves)
    steps_here, censored_here = _log_steps(transition, level, change)
    steps_there, censored_there = _log_steps(there, level, change)
    ratio = of_difference(steps_there, steps_here, confidence).censored(below=censored_here, above=censored_there)
    verdict = {"supported": "later", "contradicted": "earlier"}.get(ratio.verdict, "unclear")
    if ratio.seeds >= FEWEST_SEEDS and max(-ratio.low, ratio.high) < math.log(_UNMOVED_WITHIN):
        verdict = "unmoved"
    # The step of a transition that is under way can still grow, and so undo any verdict but one.
    open_here, open_there = (any(member.under_way for member in side.members) for side in (transition, there))
    if (open_here and verdict != "earlier") or (open_there and verdict != "later"):
        verdict = "unclear"
    return Shift(verdict, share, ratio, open_here or open_there)


def _log_steps(transition: Matched, level: float, change: float) -> tuple[BySeed, bool]:
    """Return each seed's log step, and whether any is only a lower bound.

    A seed without the transition is censored at its last step if it has not reached `level`. Otherwise it got there in
    some other way, and has no step.
    """
    log_steps: dict[Hashable, float | None] = {}
    is_censored = False
    for seed, curve in transition.curves.items():
        if seed in transition.by_seed:
            log_steps[seed] = math.log(transition.by_seed[seed].step - curve.origin)
        elif (when := arrival(curve.values, level, 1 if change > 0 else -1)) and when.is_bound:
            log_steps[seed] = math.log(max(1, when.step - curve.origin))
            is_censored = True
        else:
            log_steps[seed] = None
    return log_steps, is_censored


def reported_curves(arm: Arm) -> list[str]:
    """Name each probe's main curves. For a probe that declares none, those are all that are analysed."""
    run, names = arm.first, []
    for probe, declaration in run.declarations.items():
        analysed = (name for name, entry in run.catalogue.items() if entry.probe == probe and entry.analysed)
        names += list(analysed if declaration.main_curves is None else declaration.main_curves)
    return [name for name in dict.fromkeys(names) if run.find(name)]


def all_transitions(arm: Arm, further_curves: Collection[str] = ()) -> list[Matched]:
    """Return the transitions of an arm's main curves and of any further ones, in order, matched between seeds."""
    names = dict.fromkeys([*reported_curves(arm), *further_curves])
    transitions = [transition for name in names for transition in matched(arm, name)]
    return sorted(transitions, key=lambda transition: transition.step)


def notable_transitions(arm: Arm) -> list[Matched]:
    """Return the transitions that most seeds have. Those of a declared main curve must also be of some size."""
    named = {name for declaration in arm.first.declarations.values() for name in declaration.main_curves or ()}
    return [
        transition
        for transition in all_transitions(arm)
        if transition.in_most
        and (transition.curve.name not in named or abs(transition.mean("change")) >= _WORTH_A_SENTENCE)
    ]


def events(arm: Arm) -> Iterator[list[Matched]]:
    """Yield the notable transitions in groups, each of different curves at about one step."""
    event: list[Matched] = []
    origin = arm.first.info.origin
    for transition in notable_transitions(arm):
        repeats = any(other.curve.name == transition.curve.name for other in event)
        if event and (repeats or transition.step - origin > _ONE_EVENT * (event[0].step - origin)):
            yield event
            event = []
        event.append(transition)
    if event:
        yield event


def last_value(arm: Arm, name: str) -> float | None:
    """Return the mean over seeds of a curve's last value, or None if no run has the curve."""
    curves = arm.curves(name)
    return fmean(curve.last for curve in curves) if curves else None
