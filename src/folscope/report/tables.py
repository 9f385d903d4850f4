"""The report's findings, as sentences and as tables."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from folscope.analysis import seeds
from folscope.analysis.arms import Arm
from folscope.analysis.curves import Run
from folscope.analysis.evidence import FEWEST_SEEDS
from folscope.analysis.verdicts import Judged
from folscope.report.figure import level

_WORTH_A_SENTENCE = 0.1
CURVES = {
    "validation/loss": "validation loss",
    "statements/loss": "loss on your statements",
    "validation/normalised_loss/brackets": "loss on grouping brackets",
    "validation/normalised_loss/connectives": "loss on ∧ and ∨",
    "validation/normalised_loss/later_mention": "loss on repeated names",
    "held-out/normalised_loss": "normalised loss on held-out rules",
    "folio/loss": "loss on FOLIO",
    "dyck-1/loss": "raw Dyck-1 loss",
    "dyck-1/normalised_loss": "normalised Dyck-1 loss",
    "dyck-2+/loss": "raw Dyck loss for k > 1",
    "circuits/ov_positivity": "the top head's OV positivity",
    "circuits/prefix_matching": "the top head's prefix matching",
}


def _all_matched(arm: Arm) -> list[seeds.Matched]:
    return sorted((own for name in CURVES for own in seeds.matched(arm, name)), key=lambda own: own.step)


def _notable(arm: Arm) -> list[seeds.Matched]:
    return [own for own in _all_matched(arm) if own.in_most and abs(own.mean("change")) >= _WORTH_A_SENTENCE]


def story(arm: Arm) -> Iterator[str]:
    """What was learned when: each transition that most seeds have."""
    found = _notable(arm)
    for own in found:
        change, (low, high) = own.mean("change"), own.span
        basis = f", in {len(own.members)} of {own.seeds} seeds" * (own.seeds > 1)
        unit = "" if own.curve.startswith("circuits") else " nats"
        yield (
            f"Around step {own.step:,.0f} ({low:,.0f} to {high:,.0f}{basis}), {CURVES[own.curve]} "
            f"{'falls' if change < 0 else 'rises'} by {abs(change):.2f}{unit}."
        )
    if not found:
        enough = any(run.transitions(name) is not None for run in arm.runs for name in CURVES)
        yield "No transition was found in most seeds." if enough else "Too few steps were measured to find transitions."


def ending(arm: Arm) -> Iterator[str]:
    def last(**wanted: Any) -> float:
        return float(pd.concat(run.series(**wanted).tail(1) for run in arm.runs).mean())

    loss, trigram = (
        last(probe="loss", set="validation", metric="loss"),
        level(arm, set="validation", metric="trigram_loss"),
    )
    if math.isfinite(loss + trigram):
        yield f"Validation loss ends at {loss:.2f} nats a token; a trigram model has {trigram:.2f}."
    first, later = (
        last(set=arm.runs[0].symbol_set, metric="loss", symbol=f"{own}_mention") for own in ("first", "later")
    )
    if math.isfinite(first + later):
        yield f"A name costs {first:.2f} nats at its first mention and {later:.2f} at later ones."
    if math.isfinite(pairs := last(set="pairs", metric="accuracy")):
        yield f"The valid statement wins {pairs:.0%} of the minimal pairs; chance is 50%."
    if len(arm.runs) < FEWEST_SEEDS and "config" in arm.runs[0].info:
        yield "So few seeds cannot tell a phase from chance. For verdicts, use folscope sweep."


def claims(judged: Sequence[Judged]) -> pd.DataFrame:
    return pd.DataFrame(
        {"claim": claim.name, "reading": label, "verdict": own.verdict} | own._asdict()
        for claim in judged
        for label, own in claim.readings
    )


def transitions(arms: Sequence[Arm]) -> pd.DataFrame:
    return pd.DataFrame(
        {"arm": arm.name, "curve": own.curve, "step": own.step, "low": own.span[0], "high": own.span[1]}
        | {"change": own.mean("change"), "seeds_with_it": len(own.members), "seeds": own.seeds, "robust": own.robust}
        for arm in arms
        for own in _all_matched(arm)
    )


def controls(arms: Sequence[Arm]) -> pd.DataFrame:
    """For each of the main arm's transitions and each other arm, the ratio of their steps."""
    rows = []
    for own in _notable(arms[0]):
        for arm in arms[1:]:
            verdict, ratio = seeds.shift(own, arm)
            factors = dict(zip(("ratio", "low", "high"), map(math.exp, ratio[:3]), strict=True)) if ratio else {}
            rows.append({"curve": own.curve, "step": own.step, "arm": arm.name, "verdict": verdict} | factors)
    return pd.DataFrame(rows)


def final_scores(arms: Sequence[Arm]) -> pd.DataFrame:
    """Only measures that mean the same under any tokenizer."""
    rows = []
    for arm in arms:
        cells = {
            f"{name}, nats a {unit}": [name, f"loss_per_{unit}"]
            for name in ("validation", "held-out", "folio", "statements")
            for unit in ("statement", "byte")
        }
        wanted: dict[str, Any] = cells | {"pairs, accuracy": ["pairs", "accuracy"]}
        wanted |= {"held-out pairs, accuracy": ["pairs-held-out", "accuracy"]}
        for family in ("dyck-1", "dyck-2+"):
            wanted[f"{family}, nats a bracket"] = [arm.runs[0].dyck_sets(family), "loss"]
            wanted[f"{family}, normalised"] = [arm.runs[0].dyck_sets(family), "normalised_loss"]
        rows.append({"measure": "step", "arm": arm.name, "value": arm.runs[0].last_step})
        for label, (name, metric) in wanted.items():
            value = pd.concat(run.series(set=name, metric=metric).tail(1) for run in arm.runs).mean()
            rows += [{"measure": label, "arm": arm.name, "value": value}] * bool(pd.notna(value))
    return pd.DataFrame(rows)


def coloured(run: Run) -> Iterator[dict[str, Any]]:
    """Each sample statement at up to five steps, as pieces of text with their losses."""
    if run.folder is None or (tokens := run.folder.losses("tokens", "samples")).empty:
        return
    steps = sorted(tokens.step.unique())
    shown = [steps[at] for at in sorted({round(n * (len(steps) - 1) / 4) for n in range(5)})]
    for example in run.folder.losses("examples", "samples").drop_duplicates("example").itertuples():
        rows = {}
        for step in shown:
            own = tokens[(tokens.step == step) & (tokens.example == example.example)]
            losses = own.groupby((own.start >= own.end.shift().fillna(0)).cumsum()).agg({"end": "max", "loss": "sum"})
            starts = [0, *losses.end]  # the bytes of one character are joined
            rows[step] = [
                (str(example.text)[a:b], loss) for a, b, loss in zip(starts, losses.end, losses.loss, strict=False)
            ]
        yield {"rule": example.rule if pd.notna(example.rule) else "", "rows": rows}
