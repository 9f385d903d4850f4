"""Verdicts, transitions and scores, as tables."""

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


def claims(judged: Sequence[Judged]) -> pd.DataFrame:
    """Tabulate every reading of each claim, with its verdict."""
    return pd.DataFrame(
        {"claim": claim.name, "reading": label, "verdict": evidence.verdict} | evidence._asdict()
        for claim in judged
        for label, evidence in claim.readings
    )


def transitions(arms: Sequence[Arm], marked: Collection[str] = ()) -> pd.DataFrame:
    """Tabulate the transitions of the main curves, and in the main arm also of those that a figure has `marked`."""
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
            "start": transition.mean("start"),
            "interval": _kind_of_span(transition),
        }
        for arm in arms
        for transition in seeds.all_transitions(arm, marked if arm is arms[0] else ())
    )


def _kind_of_span(transition: seeds.Matched) -> str:
    """Say what `low` to `high` is. A transition that is under way has no middle yet, and so no interval for one."""
    if transition.under_way:
        return "none: under way"
    return "range over seeds" if transition.members[1:] else "90% CI"


def sensitivity(arm: Arm) -> pd.DataFrame:
    """Tabulate the smallest changes that the detector would have found in each main curve, in its worst seed."""
    rows = []
    for name in seeds.reported_curves(arm):
        curves = arm.curves(name)
        row: dict[str, Any] = {"curve": name, "label": curves[0].label, "unit": curves[0].unit}
        for size in ("smallest_step", "smallest_rise", "smallest_fall"):
            row[size] = max(getattr(curve, size) for curve in curves)
        row["range"] = max(map(_searched_range, curves))
        row["remarks"] = _early_change(curves)
        rows.append(row)
    return pd.DataFrame(rows)


def _early_change(curves: Sequence[Curve]) -> str:
    """Describe the largest early change among the seeds."""
    changes = [curve.early_change for curve in curves if curve.early_change]
    if not changes:
        return ""
    largest = max(changes, key=lambda early: abs(early.change))
    return f"changes by {largest.change:+.3g} up to step {largest.step:,.0f}, too early to be placed"


def _searched_range(curve: Curve) -> float:
    """Return the range of what the detector sees: not step 0, any first stage, or values that are not finite."""
    values = curve.values[(curve.values.index > curve.origin) & np.isfinite(curve.values)]
    return float(values.max() - values.min()) if len(values) else 0.0


def controls(arms: Sequence[Arm]) -> pd.DataFrame:
    """Tabulate the ratio of steps between each of the main arm's transitions and its counterpart in each other arm.

    The intervals of one transition hold together, over all the arms, nine times in ten (Bonferroni).
    """
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(arms) - 1)
    rows = []
    for transition in seeds.notable_transitions(arms[0]):
        for arm in arms[1:]:
            verdict, share, log_ratio, under_way = seeds.shift(transition, arm, confidence)
            ratio, low, high = map(math.exp, log_ratio[:3]) if log_ratio else (math.nan, math.nan, math.nan)
            rows.append(
                {"curve": transition.curve.name, "step": transition.step, "arm": arm.name, "verdict": verdict}
                | {"ratio": ratio, "low": low, "high": high, "label": transition.curve.label}
                | {"seeds_with_it": share.hits or 0, "seeds": len(arm.all_runs), "seeds_near": _near(transition, arm)}
                | {"share_low": share.low, "share_high": share.high, "under_way": under_way}
            )
    return pd.DataFrame(rows)


def _near(transition: seeds.Matched, arm: Arm) -> int:
    """Count an arm's seeds that move the same way at about the same step, between whatever values."""
    low, high = transition.step / seeds.SAME_WITHIN, transition.step * seeds.SAME_WITHIN
    change = transition.mean("change")
    return sum(
        any(other.change * change > 0 and low <= other.step <= high for other in curve.transitions or ())
        for curve in seeds.by_seed(arm, transition.curve.name).values()
    )


def final_scores(arms: Sequence[Arm]) -> pd.DataFrame:
    """Tabulate the last value of each probe's scores, or of each overall curve if it declares no main curves."""
    rows: list[dict[str, Any]] = []
    for arm in arms:
        run, names = arm.first, []
        for probe, declaration in run.declarations.items():
            overall = (name for name, entry in run.catalogue.items() if entry.probe == probe and not entry.part_of)
            names += list(overall if declaration.main_curves is None else declaration.scores)
        for name in dict.fromkeys(names):
            if (curves := arm.curves(name)) and len(curves[0].values):
                row = {"measure": name, "unit": curves[0].unit, "arm": arm.name, "step": curves[0].values.index[-1]}
                share = last_share(arm, name) if curves[0].unit == "share" else None
                score = {"value": share.share, **share._asdict()} if share else {"value": seeds.last_value(arm, name)}
                rows.append(row | score)
    return pd.DataFrame(rows)
