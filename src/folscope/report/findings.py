"""The report's findings, which its story and its answers are made of."""

from collections.abc import Collection, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched, by_seed, matched
from folscope.analysis.shares import CountedShare, last_share
from folscope.report.probe_figures import entries_of, other_probes
from folscope.store.run_info import Trained

TRAINED, OF_CORPUS = "trained rules", "the corpus's rules"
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


def rules_seen(arm: Arm) -> set[str] | None:
    """Those that every seed's batches have held so far. None if that is not known, as of a model that was scored."""
    by_run = []
    for run in arm.runs:
        if not isinstance(run.info, Trained) or run.info.first_seen is None:
            return None
        by_run.append({rule for rule, step in run.info.first_seen.items() if step <= run.last_step})
    return set.intersection(*by_run)


def rules_never_shown(arm: Arm) -> set[str]:
    """Those of the corpus's rules that it was tested on, but that training has not come to."""
    seen, run = rules_seen(arm), arm.first
    own_sets = [name for name, about in run.sets.items() if not about.outside and not about.held_out]
    return set() if seen is None else set(run.rows(set=own_sets, rule=...).rule.unique()) - seen


def whole_set_label(arm: Arm) -> str:
    """What to call the rules of a test set that has all that are not held out."""
    return OF_CORPUS if rules_seen(arm) is None or rules_never_shown(arm) else TRAINED


def trained_share(arm: Arm, name: str) -> tuple[CountedShare, str] | None:
    """A share over the rules that it really saw, and what to call them. Failing that, over the whole test set."""
    if rules_never_shown(arm) and (share := last_share(arm, name, rules_seen(arm))):
        return share, TRAINED
    share = last_share(arm, name)
    return (share, whole_set_label(arm)) if share else None


class Measure(NamedTuple):
    """The curves of conclusions that are right, in the sense of `kind`."""

    trained: str
    held_out: str
    kind: str


CORRECT = Measure("conclusions/correct", "conclusions-held-out/correct", "a correct")
EXPECTED = Measure("conclusions/accuracy", "conclusions-held-out/accuracy", "the expected")
VALID = Measure("by-rule/valid_and_new", "held-out/valid_and_new", "a valid and new")


class Conclusions(NamedTuple):
    trained: CountedShare
    label: str  # of the rules that `trained` is over
    held_out: CountedShare | None
    measure: Measure

    @property
    def in_words(self) -> str:
        held_out = "" if self.held_out is None else f", and in {self.held_out} of those of held-out rules"
        return f"it draws {self.measure.kind} conclusion in {self.trained} of the statements of {self.label}{held_out}"


def conclusion_shares(arm: Arm, measures: Sequence[Measure] = (CORRECT, EXPECTED, VALID)) -> Conclusions | None:
    """By the first measure that the records have."""
    for measure in measures:
        curve = arm.first.find(measure.trained)
        if curve and arm.first.last_step in curve.values.index and (trained := trained_share(arm, measure.trained)):
            return Conclusions(*trained, last_share(arm, measure.held_out), measure)
    return None


def shares_by_rule(arm: Arm, name: str) -> dict[str, CountedShare]:
    """The last value of a curve of shares, for each rule."""
    parts = arm.first.catalogue.items()
    rules = [entry.spec.where.get("rule") for _, entry in parts if entry.part_of == name]
    return {rule: share for rule in rules if isinstance(rule, str) and (share := last_share(arm, f"{name}/{rule}"))}


def held_out_in_words(arm: Arm, shares: Conclusions) -> Iterator[str]:
    """What the share on held-out rules is made of, since alone it reads as generalisation."""
    if shares.held_out is None or not shares.held_out.hits:
        return
    hits = f"{shares.held_out.hits:,.0f}"
    if by_rule := shares_by_rule(arm, shares.measure.held_out):
        right = sum(share.hits > 0 for share in by_rule.values())
        yield f"The {hits} on held-out rules come from {right} of the {counted(len(by_rule), 'rule')}."
    exact = last_share(arm, "conclusions-held-out/share/exact") if shares.measure == CORRECT else None
    if exact and exact.hits < shares.held_out.hits:
        expected = f"Only {exact.hits:,.0f} of the {hits} are" if exact.hits else f"None of the {hits} is"
        yield (
            f"{expected} the held-out rule's own conclusion. Another valid one does not show that a rule has carried "
            "over, since a similar trained rule's answer can happen to be valid."
        )


def seed_count(arm: Arm) -> str:
    """As in "3 seeds", or "3 of 5 seeds" if the others stopped short."""
    return f"{len(arm.runs)} of {len(arm.all_runs)} seeds" if arm.stopped else counted(len(arm.runs), "seed")


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"
