"""An arm's main curves, and the events that their transitions make."""

from collections.abc import Collection, Iterator
from statistics import fmean

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched, by_seed, matched

_WORTH_A_SENTENCE = 0.1
_ONE_EVENT = 1.6  # a factor in step
_LAST_POINTS = 3


def reported_curves(arm: Arm) -> list[str]:
    """Each probe's main curves. Of one that names none, all that are analysed."""
    run, names = arm.first, []
    for probe, declaration in run.declarations.items():
        analysed = (name for name, entry in run.catalogue.items() if entry.probe == probe and entry.analysed)
        names += list(analysed if declaration.main_curves is None else declaration.main_curves)
    return [name for name in dict.fromkeys(names) if run.find(name)]


def all_transitions(arm: Arm, further_curves: Collection[str] = ()) -> list[Matched]:
    names = dict.fromkeys([*reported_curves(arm), *further_curves])
    transitions = [transition for name in names for transition in matched(by_seed(arm, name))]
    return sorted(transitions, key=lambda transition: transition.step)


def notable_transitions(arm: Arm) -> list[Matched]:
    """Those that most seeds have. A named main curve's must be of some size; what is large for another is unknown."""
    named = {name for declaration in arm.first.declarations.values() for name in declaration.main_curves or ()}
    return [
        transition
        for transition in all_transitions(arm)
        if transition.in_most
        and (transition.curve.name not in named or abs(transition.mean("change")) >= _WORTH_A_SENTENCE)
    ]


def events(arm: Arm) -> Iterator[list[Matched]]:
    """Transitions of different curves at about one step."""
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


def is_reversed_later(arm: Arm, transition: Matched) -> bool:
    """Whether most seeds that have it end on its earlier side. A median keeps one spike from deciding."""
    curves = by_seed(arm, transition.curve.name)
    undone = []
    for seed, member in transition.by_seed.items():
        last_values = curves[seed].values.loc[member.end :].tail(_LAST_POINTS)
        undone.append((last_values.median() - member.level) * member.change < 0)
    return bool(sum(undone) > len(undone) / 2)


def last_value(arm: Arm, name: str) -> float | None:
    """The mean over seeds."""
    curves = arm.curves(name)
    return fmean(curve.last for curve in curves) if curves else None
