"""The report's findings, which its story and its answers are made of."""

from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched, by_seed, matched
from folscope.report.probe_figures import entries_of, other_probes

_WORTH_A_SENTENCE = 0.1
_HEADLINES = (
    "validation/loss",
    "statements/loss",
    "validation/normalised_loss/brackets",
    "validation/normalised_loss/connectives",
    "validation/normalised_loss/later_mention",
    "validation/name_loss/repeated_predicate",
    "validation/name_loss/repeated_constant",
    "conclusions/accuracy",
    "conclusions-held-out/accuracy",
    "held-out/normalised_loss",
    "folio/loss",
    "dyck-1/loss",
    "dyck-1/normalised_loss",
    "dyck-2+/loss",
    "circuits/ov_positivity",
    "circuits/prefix_matching",
)


def reported_curves(arm: Arm) -> list[str]:
    """The main built-in curves, and all of those of other probes."""
    others = [name for probe in other_probes(arm) for name, entry in entries_of(arm, probe).items() if entry.analysed]
    return [name for name in dict.fromkeys([*_HEADLINES, *others]) if arm.first.find(name)]


def all_transitions(arm: Arm, further_curves: Collection[str] = ()) -> list[Matched]:
    names = dict.fromkeys([*reported_curves(arm), *further_curves])
    transitions = [transition for name in names for transition in matched(by_seed(arm, name))]
    return sorted(transitions, key=lambda transition: transition.step)


def notable_transitions(arm: Arm) -> list[Matched]:
    """Those that most seeds have. A built-in curve's must be of some size; what is large for a user's is unknown."""
    return [
        transition
        for transition in all_transitions(arm)
        if transition.in_most
        and (transition.curve.name not in _HEADLINES or abs(transition.mean("change")) >= _WORTH_A_SENTENCE)
    ]


def last_value(arm: Arm, name: str) -> float | None:
    """The mean over seeds."""
    curves = arm.curves(name)
    return fmean(curve.last for curve in curves) if curves else None


class Conclusions(NamedTuple):
    """The shares that are right, in the sense of `kind`."""

    trained: float
    held_out: float | None
    kind: str

    @property
    def in_words(self) -> str:
        held_out = "" if self.held_out is None else f", and in {self.held_out:.0%} of those of held-out rules"
        return f"it draws {self.kind} conclusion in {self.trained:.0%} of the statements of trained rules{held_out}"


def conclusion_shares(arm: Arm) -> Conclusions | None:
    """By the best measure that the records have."""
    for trained, held_out, kind in [
        ("conclusions/correct", "conclusions-held-out/correct", "a correct"),
        ("conclusions/accuracy", "conclusions-held-out/accuracy", "the expected"),
        ("by-rule/valid_and_new", "held-out/valid_and_new", "a valid and new"),
    ]:
        share = last_value(arm, trained)
        if share is not None and arm.first.last_step in arm.first.curve(trained).values.index:
            return Conclusions(share, last_value(arm, held_out), kind)
    return None


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"
