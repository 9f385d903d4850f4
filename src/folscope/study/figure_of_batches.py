"""Whether a small batch stands in for the study's: the curves at each batch, and the gradient's noise."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.analysis.noise_scale import noise_scale
from folscope.report.arm_figures import EACH_ARMS_SEEDS
from folscope.report.figure import NATS, Figure, Lines, Stage, level, named_line, over_seeds
from folscope.study.standing import trusted_step

PER_SYMBOL = "normalised loss (nats per symbol)"
LEAST_SPAN = 0.1  # of an axis of heads' scores, on which untrained heads differ by a few hundredths
_CEILING = 10**6  # of the noise scale as it is drawn, in tokens
_PER_BRACKET = "loss (nats per bracket)"
_PANELS = {
    "train/loss": ("training", NATS),
    "validation/loss": ("validation", NATS),
    "folio/loss": ("FOLIO", NATS),
    "held-out/normalised_loss": ("held-out rules, normalised", NATS),
    "dyck-1/loss": ("Dyck-1", _PER_BRACKET),
    "dyck-1/normalised_loss": ("Dyck-1, normalised", _PER_BRACKET),
    "validation/normalised_loss/brackets": ("grouping brackets", PER_SYMBOL),
    "validation/normalised_loss/connectives": ("∧ and ∨", PER_SYMBOL),
    "circuits/ov_positivity": ("top OV positivity", "score"),
    "circuits/qk_positivity": ("top QK positivity", "score"),
    "circuits/prefix_matching": ("top prefix matching", "score"),
}


def guess_level(arm: Arm, name: str) -> dict[str, float]:
    """For normalised Dyck loss, which means nothing without it."""
    if name != "dyck-1/normalised_loss":
        return {}
    return {"uniform": level(arm, set="dyck-1-1", metric="uniform_normalised_loss")}


def figure(arms: Sequence[Arm]) -> Figure | None:
    """Of the main arm and those that differ from it only in their batch, if it has recorded its gradient's noise."""
    main = arms[0]
    if not main.first.is_trained or noise_scale(main.first).empty:
        return None
    by_batch = {
        f"{arm.first.info.tokens_per_step:,} tokens per step": arm
        for arm in arms
        if arm is main or arm.changes(main).keys() == {"train.batch"}
    }
    trusted = Stage(min(map(trusted_step, main.runs)), "judged in every seed of the main arm")
    panels = []
    for name, (title, unit) in _PANELS.items():
        lines = {label: named_line(arm, name) for label, arm in by_batch.items()}
        span = LEAST_SPAN if name.startswith("circuits/") else 0
        panels.append(Lines(title, lines, guess_level(main, name), first_stage=trusted, unit=unit, least_span=span))
    noise = {label: over_seeds(map(_log_noise_scale, arm.runs)) for label, arm in by_batch.items()}
    batch = {"the main arm's batch": np.log10(main.first.info.tokens_per_step or np.nan)}
    panels.append(Lines("gradient noise scale", noise, batch, first_stage=trusted, unit="log₁₀ of tokens"))
    steps = "; ".join(
        f"at {label}, {', '.join(f'{trusted_step(run):,}' for run in arm.runs)}" for label, arm in by_batch.items()
    )
    caption = (
        "A run that stops early, at a smaller batch than the study's, is judged only until the gradient's noise scale "
        f"exceeds its batch. Where no signal is seen, that scale is drawn at {_CEILING:,}. "
        f"Each seed's last such step: {steps}."
    )
    return Figure("batches", "How far a small batch can be trusted", caption, panels, bands=EACH_ARMS_SEEDS)


def _log_noise_scale(run: History) -> pd.Series:
    return np.log10(noise_scale(run).clip(1, _CEILING))
