"""The report's findings, as sentences."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import FEWEST_SEEDS
from folscope.analysis.seeds import Matched, by_seed, matched
from folscope.report.figure import level, main_set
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


def all_transitions(arm: Arm) -> list[Matched]:
    transitions = [transition for name in reported_curves(arm) for transition in matched(by_seed(arm, name))]
    return sorted(transitions, key=lambda transition: transition.step)


def notable_transitions(arm: Arm) -> list[Matched]:
    """Those that most seeds have. A built-in curve's must be of some size; what is large for a user's is unknown."""
    return [
        transition
        for transition in all_transitions(arm)
        if transition.in_most
        and (transition.curve.name not in _HEADLINES or abs(transition.mean("change")) >= _WORTH_A_SENTENCE)
    ]


def story(arm: Arm) -> Iterator[str]:
    """What was learned when."""
    transitions = notable_transitions(arm)
    for transition in transitions:
        change, (low, high) = transition.mean("change"), transition.span
        basis = f", in {len(transition.members)} of {transition.seeds} seeds" if transition.seeds > 1 else ""
        unit = "" if transition.curve.unit in ("score", "share") else f" {transition.curve.unit}".rstrip()
        remarks = f" ({'; '.join(transition.remarks)})" if transition.remarks else ""
        yield (
            f"Around step {transition.step:,.0f} ({low:,.0f} to {high:,.0f}{basis}), {transition.curve.label} "
            f"{'falls' if change < 0 else 'rises'} by {abs(change):.3g}{unit}{remarks}."
        )
    if not transitions:
        curves = (curve for name in reported_curves(arm) for curve in arm.curves(name))
        if all(curve.transitions is None for curve in curves):
            yield "Too few steps were measured to find transitions."
        else:
            where = " in most seeds" if len(arm.runs) > 1 else ""
            yield f'No transition was found{where}. The table "What could have been seen" says down to which size.'


def ending(arm: Arm) -> Iterator[str]:
    def last(**wanted: Any) -> float:
        return float(pd.concat(run.series(**wanted).tail(1) for run in arm.runs).mean())

    loss = last(probe="loss", set="validation", metric="loss")
    trigram = level(arm, set="validation", metric="trigram_loss")
    if math.isfinite(loss + trigram):
        yield f"Validation loss ends at {loss:.2f} nats a token; a trigram model has {trigram:.2f}."
    first = last(probe="loss", set=main_set(arm), metric="loss", symbol="first_mention")
    later = last(probe="loss", set=main_set(arm), metric="loss", symbol="later_mention")
    if math.isfinite(first + later):
        yield f"A name costs {first:.2f} nats at its first mention and {later:.2f} at later ones."
    if math.isfinite(pairs := last(probe="pairs", set="pairs", metric="accuracy")):
        yield f"The valid statement wins {pairs:.0%} of the minimal pairs; chance is 50%."
    if math.isfinite(contrasts := last(probe="contrasts", set="contrasts", metric="accuracy")):
        yield f"It scores {contrasts:.0%} on contrasts of trained rules; ignoring the premises would score 50%."
    if len(arm.runs) < FEWEST_SEEDS and arm.first.is_trained:
        yield "So few seeds cannot tell a phase from chance. For more, use folscope sweep."
