"""How often a model draws correct conclusions, on the rules that it really saw and on the held-out ones."""

from collections.abc import Iterator
from typing import NamedTuple

from folscope.analysis.arms import Arm
from folscope.analysis.shares import CountedShare, last_share
from folscope.report.story import counted
from folscope.store.run_info import Trained

TRAINED, OF_CORPUS = "trained rules", "the corpus's rules"
HELD_OUT = "conclusions-held-out"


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


class Conclusions(NamedTuple):
    trained: CountedShare
    label: str  # of the rules that `trained` is over
    held_out: CountedShare | None

    @property
    def in_words(self) -> str:
        held_out = "" if self.held_out is None else f", and in {self.held_out} of those of held-out rules"
        return f"it draws a correct conclusion in {self.trained} of the statements of {self.label}{held_out}"


def correct_metric(arm: Arm) -> str:
    """Earlier releases recorded as `correct` what is now `accuracy`, and as `accuracy` something stricter."""
    curve = arm.first.find("conclusions/correct")
    return "correct" if curve and arm.first.last_step in curve.values.index else "accuracy"


def conclusion_shares(arm: Arm) -> Conclusions | None:
    """At the last step."""
    metric = correct_metric(arm)
    curve = arm.first.find(f"conclusions/{metric}")
    if curve and arm.first.last_step in curve.values.index and (trained := trained_share(arm, curve.name)):
        return Conclusions(*trained, last_share(arm, f"{HELD_OUT}/{metric}"))
    return None


def shares_by_rule(arm: Arm, name: str) -> dict[str, CountedShare]:
    """The last value of a curve of shares, for each rule."""
    return {rule: share for rule, part in arm.first.parts(name, "rule").items() if (share := last_share(arm, part))}


def held_out_in_words(arm: Arm, shares: Conclusions) -> Iterator[str]:
    """What the share on held-out rules is made of, since alone it reads as generalisation."""
    if shares.held_out is None or not shares.held_out.hits:
        return
    hits = f"{shares.held_out.hits:,.0f}"
    if by_rule := shares_by_rule(arm, f"{HELD_OUT}/{correct_metric(arm)}"):
        right = sum(share.hits > 0 for share in by_rule.values())
        yield f"The {hits} on held-out rules come from {right} of the {counted(len(by_rule), 'rule')}."
    exact = last_share(arm, f"{HELD_OUT}/share/exact")
    if exact and exact.hits < shares.held_out.hits:
        expected = f"Only {exact.hits:,.0f} of the {hits} are" if exact.hits else f"None of the {hits} is"
        yield (
            f"{expected} the held-out rule's own conclusion. Another valid one is no evidence of generalisation, "
            "since a similar trained rule's answer can happen to be valid."
        )
