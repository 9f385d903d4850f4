"""The report's findings, as tables."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis import seeds
from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve
from folscope.analysis.evidence import CONFIDENCE
from folscope.analysis.shares import last_share
from folscope.analysis.verdicts import Judged
from folscope.report.findings import (
    CORRECT,
    EXPECTED,
    TRAINED,
    VALID,
    all_transitions,
    notable_transitions,
    reported_curves,
    shares_by_rule,
    whole_set_label,
)
from folscope.report.probe_figures import entries_of, other_probes

_SCORES = {
    f"{name}, nats a {unit}": f"{name}/loss_per_{unit}"
    for name in ("validation", "held-out", "folio", "statements")
    for unit in ("statement", "byte")
} | {
    "pairs, accuracy": "pairs/accuracy",
    "held-out pairs, accuracy": "pairs-held-out/accuracy",
    "contrasts, accuracy": "contrasts/accuracy",
    "held-out contrasts, accuracy": "contrasts-held-out/accuracy",
    "completions, correct": "conclusions/correct",
    "held-out completions, correct": "conclusions-held-out/correct",
    "dyck-1, nats a bracket": "dyck-1/loss",
    "dyck-1, normalised": "dyck-1/normalised_loss",
    "dyck-2+, nats a bracket": "dyck-2+/loss",
    "dyck-2+, normalised": "dyck-2+/normalised_loss",
}


def claims(judged: Sequence[Judged]) -> pd.DataFrame:
    return pd.DataFrame(
        {"claim": claim.name, "reading": label, "verdict": evidence.verdict} | evidence._asdict()
        for claim in judged
        for label, evidence in claim.readings
    )


def transitions(arms: Sequence[Arm], marked: Collection[str] = ()) -> pd.DataFrame:
    """Of the main curves, and in the main arm also of those that a figure has `marked`."""
    return pd.DataFrame(
        {
            "arm": arm.name,
            "curve": transition.curve.name,
            "step": transition.step,
            "low": transition.span[0],
            "high": transition.span[1],
            "change": transition.mean("change"),
            "seeds_with_it": len(transition.members),
            "seeds": transition.seeds,
            "robust": transition.robust,
            "label": transition.curve.label,
            "size": transition.mean("size"),
            "remarks": "; ".join(transition.remarks),
        }
        for arm in arms
        for transition in all_transitions(arm, marked if arm is arms[0] else ())
    )


def sensitivity(arm: Arm) -> pd.DataFrame:
    rows = []
    for name in reported_curves(arm):
        curves = arm.curves(name)
        row: dict[str, Any] = {"curve": name, "label": curves[0].label, "unit": curves[0].unit}
        for size in ("smallest_step", "smallest_rise", "smallest_fall"):
            row[size] = max(getattr(curve, size) for curve in curves)
        row["range"] = max(map(_searched_range, curves))
        row["remarks"] = _early_change(curves)
        rows.append(row)
    return pd.DataFrame(rows)


def _early_change(curves: Sequence[Curve]) -> str:
    """The largest among the seeds."""
    changes = [curve.early_change for curve in curves if curve.early_change]
    if not changes:
        return ""
    largest = max(changes, key=lambda early: abs(early.change))
    return f"changes by {largest.change:+.3g} up to step {largest.step:,.0f}, too early to be placed"


def _searched_range(curve: Curve) -> float:
    """The detector leaves out step 0, any first stage, and values that are not finite."""
    values = curve.values[(curve.values.index > curve.origin) & np.isfinite(curve.values)]
    return float(values.max() - values.min()) if len(values) else 0.0


def controls(arms: Sequence[Arm]) -> pd.DataFrame:
    """For each of the main arm's transitions and each other arm, the ratio of their steps.

    The intervals of one transition hold together, over all the arms, nine times in ten (Bonferroni).
    """
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(arms) - 1)
    rows = []
    for transition in notable_transitions(arms[0]):
        for arm in arms[1:]:
            verdict, share, log_ratio, under_way = seeds.shift(transition, arm, confidence)
            ratio, low, high = map(math.exp, log_ratio[:3]) if log_ratio else (math.nan, math.nan, math.nan)
            rows.append(
                {"curve": transition.curve.name, "step": transition.step, "arm": arm.name, "verdict": verdict}
                | {"ratio": ratio, "low": low, "high": high, "label": transition.curve.label}
                | {"seeds_with_it": round(share.effect * share.seeds) if share.seeds else 0, "seeds": len(arm.all_runs)}
                | {"share_low": share.low, "share_high": share.high, "under_way": under_way}
            )
    return pd.DataFrame(rows)


def final_scores(arms: Sequence[Arm]) -> pd.DataFrame:
    """The built-in measures that mean the same under any tokenizer, and each overall curve of another probe."""
    rows = []
    for arm in arms:
        entries = {name: entry for probe in other_probes(arm) for name, entry in entries_of(arm, probe).items()}
        others = {name: name for name, entry in entries.items() if entry.part_of is None}
        rows.append({"measure": "step", "arm": arm.name, "value": arm.first.last_step})
        for label, name in (_SCORES | others).items():
            if curves := arm.curves(name):
                row = {"measure": label, "arm": arm.name, "value": sum(curve.last for curve in curves) / len(curves)}
                share = last_share(arm, name) if name in _SCORES.values() and curves[0].unit == "share" else None
                rows.append(row | (share._asdict() | {"value": share.share} if share else {}))
    return pd.DataFrame(rows)


def completion_shares(arm: Arm) -> pd.DataFrame:
    """At the last step, a row for each test set and kind of completion."""
    rows = []
    recorded = arm.first.rows(probe="completions", metric="share", symbol=...)
    for test_set, of_set in recorded.groupby("set", observed=True, sort=False):
        label = arm.first.sets[str(test_set)].label.replace(TRAINED, whole_set_label(arm))
        curves = {"correct": f"{test_set}/correct"} | {kind: f"{test_set}/share/{kind}" for kind in of_set.symbol}
        for kind, name in curves.items():
            if share := last_share(arm, name):
                rows.append({"set": test_set, "label": label, "kind": kind} | share._asdict())
    return pd.DataFrame(rows)


def held_out_rules(arm: Arm) -> pd.DataFrame:
    """At the last step, a row for each held-out rule and each measure of a right conclusion."""
    return pd.DataFrame(
        {"rule": rule, "conclusion": measure.kind.split(maxsplit=1)[1]} | share._asdict()
        for measure in (EXPECTED, CORRECT, VALID)
        for rule, share in shares_by_rule(arm, measure.held_out).items()
    )
