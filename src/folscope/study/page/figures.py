"""Our versions of the study's figures 3 to 10, and one of how far a small batch stands in for the study's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.history import History, noise_scale
from folscope.analysis.seeds import in_most_seeds
from folscope.report.comparisons import EACH_ARMS_SEEDS, are_comparable
from folscope.report.figure import (
    NATS,
    Figure,
    Heat,
    Lines,
    Shading,
    grid,
    line,
    named_line,
    over_seeds,
    transition_steps,
)
from folscope.store.evalset import dyck_sets
from folscope.study.claims.onsets import untrained_maximum
from folscope.study.claims.standing import trusted_step

_SIGNS = ["(", ")", "∧", "∨", "¬", "→"]
_MOST_RULES = 16
_CIRCUITS = {"ov_positivity": "OV positivity", "ov_positivity_trained": "OV, trained tokens", "copying": "copying"}
_CIRCUITS |= {"previous_token": "previous token", "prefix_matching": "prefix matching"}
_CIRCUITS |= {"qk_positivity": "QK positivity", "qk_trace": "QK trace"}
_COMPARED = {"validation/loss": "validation", "validation/normalised_loss/later_mention": "later mentions"}
_COMPARED |= {"dyck-1/loss": "Dyck-1", "dyck-1/normalised_loss": "Dyck-1, norm."}
_PER_SYMBOL = "normalised loss (nats per symbol)"
_LEAST_SPAN = 0.1  # of an axis of heads' scores, on which untrained heads differ by a few hundredths
_CEILING = 10**6  # of the noise scale as it is drawn, in tokens
_PER_BRACKET = "loss (nats per bracket)"
_BY_BATCH = {
    "train/loss": ("training", NATS),
    "validation/loss": ("validation", NATS),
    "folio/loss": ("FOLIO", NATS),
    "held-out/normalised_loss": ("held-out rules, normalised", NATS),
    "dyck-1/loss": ("Dyck-1", _PER_BRACKET),
    "dyck-1/normalised_loss": ("Dyck-1, normalised", _PER_BRACKET),
    "validation/normalised_loss/brackets": ("grouping brackets", _PER_SYMBOL),
    "validation/normalised_loss/connectives": ("∧ and ∨", _PER_SYMBOL),
    "circuits/ov_positivity": ("top OV positivity", "score"),
    "circuits/qk_positivity": ("top QK positivity", "score"),
    "circuits/prefix_matching": ("top prefix matching", "score"),
}


def figures(arms: Sequence[Arm]) -> Iterator[Figure]:
    """Yield each figure. The study's figure 2 is the report's own figure of losses."""
    main = arms[0]
    if batches := figure_of_batches(arms):
        yield batches
    yield from _of_dyck(main)
    yield _symbols_by_rule(main)
    yield from _held_out_symbols(main)
    yield Figure(
        "circuits",
        "Circuits by layer",
        "After the study's figure 7: the top head of each layer. Tied embeddings and never-trained tokens "
        "both bias OV positivity, so it is also shown over trained tokens. "
        "With rotary positions, the two QK scores ignore the rotation.",
        [_by_layer(main, metric) for metric in _CIRCUITS],
        "score",
    )
    yield Figure(
        "rules",
        "Loss by rule",
        "After the study's figure 8. A row darkens as its loss falls.",
        [Heat("trained rules", grid(main, "rule", probe="loss", set="by-rule", metric="loss", rule=...))],
    )
    comparable = [arm for arm in arms[1:] if are_comparable(main, arm, "validation/loss")]
    primed = [arm for arm in comparable if arm.first.info.origin and not main.first.info.origin]
    for number, arm in enumerate(primed, 1):
        yield _priming("priming" if number == 1 else f"priming-{number}", main, arm)


def _of_dyck(arm: Arm) -> Iterator[Figure]:
    raw = _by_depth(arm, "loss")
    yield Figure(
        "dyck",
        "Dyck loss for each number of bracket types k and depth m",
        "After the study's figure 3, with a zoom on the last transition of k = 1 if there is one. "
        "The floor is the lowest loss that any model could reach. The corpus has only round brackets, so k > 1 tests "
        "untrained tokens.",
        raw + _zoomed(arm, raw),
        columns=max(1, len(raw)),
    )
    yield Figure(
        "dyck-normalised",
        "Normalised Dyck loss",
        "After the study's figure 4. The softmax is restricted to the set's brackets, so only a curve below "
        "the uniform line shows knowledge of nesting.",
        _by_depth(arm, "normalised_loss"),
    )
    yield Figure(
        "dyck-merged",
        "Dyck loss as the tokenizer encodes whole strings",
        "Here )) and () are single tokens, so there is no floor, and the losses are not comparable with those above.",
        _by_depth(arm, "loss", "merged"),
    )
    yield _dyck_parts(arm)


def _by_depth(arm: Arm, metric: str, variant: str = "bare") -> list[Lines]:
    sets = {name: description for name, description in arm.first.sets.items() if description.variant == variant}
    panels = []
    for k in sorted({description.bracket_types or 0 for description in sets.values()}):
        names = {sets[name].depth or 0: name for name in sets if sets[name].bracket_types == k}
        deepest = names[max(names)]
        baselines = {
            "uniform": _level(arm, set=deepest, metric=f"uniform_{metric}"),
            "floor, greatest m": _level(arm, set=deepest, metric=metric.replace("loss", "floor")),
        }
        family = ("dyck-1" if k == 1 else "dyck-2+") + ("" if variant == "bare" else f"-{variant}")
        lines = {f"depth m = {m}": line(arm, set=names[m], metric=metric) for m in sorted(names)}
        panels.append(
            Lines(
                f"kinds of bracket: k = {k}",
                lines,
                baselines,
                transition_steps(arm, f"{family}/{metric}"),
                ordered=True,
            )
        )
    return panels


def _zoomed(arm: Arm, panels: list[Lines]) -> list[Lines]:
    transitions = in_most_seeds(arm, "dyck-1/loss")
    if not transitions:
        return []
    around = slice(transitions[-1].mean("start") / 2, transitions[-1].mean("end") * 2)
    zoomed = []
    for panel in panels:
        lines = {name: band.loc[around] for name, band in panel.lines.items()}
        zoomed.append(replace(panel, title=f"{panel.title}, last transition", lines=lines, baselines={}))
    return zoomed


def _dyck_parts(arm: Arm) -> Figure:
    parts = {"mass_loss": "a bracket at all", "direction_loss": "open or close", "type_loss": "which type"}
    variants = {"bare": "bare", "matched": "length-matched", "filled": "filled"}

    def names(several_types: bool, variant: str = "bare") -> list[str]:
        return list(dyck_sets(arm.first.sets, several_types, variant))

    def controls(title: str, several_types: bool, metric: str, unit: str) -> Lines:
        sets = {label: names(several_types, variant) for variant, label in variants.items()}
        lines = {label: line(arm, set=its_sets, metric=metric) for label, its_sets in sets.items()}
        return Lines(title, lines, {"uniform": _level(arm, set=sets["bare"], metric=f"uniform_{metric}")}, unit=unit)

    sums = [
        Lines(title, {label: line(arm, set=names(several_types), metric=metric) for metric, label in parts.items()})
        for title, several_types in [("k = 1: parts", False), ("k > 1: parts", True)]
    ]
    return Figure(
        "dyck-parts",
        "Components of the Dyck loss, and controls",
        "The three parts add up to the raw loss. The filled strings have atoms between their brackets, as formulas "
        "do. Closing accuracy is how often the right closer has over 80% of the closers' probability.",
        [
            *sums,
            controls("k = 1: normalised", False, "normalised_loss", "nats per bracket"),
            controls("k > 1: closing", True, "closing_accuracy", "accuracy"),
        ],
    )


def _level(arm: Arm, **wanted: Any) -> float:
    """Return the mean of an arm's records that have these labels, such as a baseline's, or NaN if there are none."""
    return float(pd.concat(run.rows(**wanted).value for run in arm.runs).mean())


def _symbols_by_rule(arm: Arm) -> Figure:
    rules = list(arm.first.rows(probe="loss", set="by-rule", rule=...).rule.unique())
    cells = {sign: grid(arm, "rule", set="by-rule", metric="normalised_loss", rule=..., symbol=sign) for sign in _SIGNS}
    return Figure(
        "symbols-by-rule",
        "Each symbol in each trained rule",
        "After the study's figure 5. A row turns dark when the rule's use of the symbol is learned. "
        "Grey: the rule lacks it.",
        [Heat(sign, by_step.reindex(rules)) for sign, by_step in cells.items()],
        _PER_SYMBOL,
        columns=6,
    )


def _held_out_symbols(arm: Arm) -> Iterator[Figure]:
    by_rule = {
        rule: {sign: line(arm, set="held-out", metric="normalised_loss", rule=rule, symbol=sign) for sign in _SIGNS}
        for rule in arm.first.rows(probe="loss", set="held-out", rule=...).rule.unique()[:_MOST_RULES]
    }
    phases = transition_steps(arm, "held-out/normalised_loss")
    warmed_up = arm.first.info.origin + (arm.first.config.train.warmup if arm.first.is_trained else 0)
    for ending, when, number, last in [
        ("-early", "during the warm-up", 6, warmed_up),
        ("", "over the whole run", 9, None),
    ]:
        yield Figure(
            f"held-out-symbols{ending}",
            f"Each symbol in each held-out rule, {when}",
            f"After the study's figure {number}. No training example has these rules' skeletons. A rise means "
            "growing confidence in the trained rules' patterns. The transitions are those of the whole set.",
            [
                Lines(rule, {sign: band.loc[:last] for sign, band in lines.items()}, transitions=phases)
                for rule, lines in by_rule.items()
            ],
            _PER_SYMBOL,
        )


def _by_layer(arm: Arm, metric: str) -> Lines:
    by_run = [run.rows(probe="circuits", metric=metric) for run in arm.runs]
    lines = {
        f"layer {layer}": over_seeds(heads[heads.layer == layer].groupby("step").value.max() for heads in by_run)
        for layer in sorted(by_run[0].layer.unique())
    }
    untrained = float(np.max([untrained_maximum(run, metric) for run in arm.runs]))
    return Lines(_CIRCUITS[metric], lines, {"highest untrained head": untrained}, ordered=True, least_span=_LEAST_SPAN)


def _priming(name: str, plain: Arm, primed: Arm) -> Figure:
    priming = primed.first.info.origin
    panels = []
    for shift, ending, x in [(0, "", "step"), (priming, ", at equal FOL", "step of FOL")]:
        for curve, title in _COMPARED.items():
            band = named_line(primed, curve)
            lines = {plain.name: named_line(plain, curve), primed.name: band.set_axis(band.index - shift).loc[0:]}
            stage = Shading(priming - shift, "priming")
            panels.append(Lines(title + ending, lines, _guess_level(plain, curve), shading=stage, x=x))
    return Figure(
        name,
        "With and without priming on prose",
        "After the study's figure 10. The top row is at equal steps, and the bottom row at equal FOL tokens.",
        panels,
        bands=EACH_ARMS_SEEDS,
    )


def _guess_level(arm: Arm, name: str) -> dict[str, float]:
    """Return the level of a uniform guess for normalised Dyck loss, which means nothing without it."""
    if name != "dyck-1/normalised_loss":
        return {}
    return {"uniform": _level(arm, set="dyck-1-1", metric="uniform_normalised_loss")}


def figure_of_batches(arms: Sequence[Arm]) -> Figure | None:
    """Draw the main arm beside those that differ only in their batch, if it has recorded its gradient's noise."""
    main = arms[0]
    if not main.first.is_trained or noise_scale(main.first).empty:
        return None
    by_batch = {
        f"{arm.first.info.tokens_per_step:,} tokens per step": arm
        for arm in arms
        if arm is main or arm.changes(main).keys() == {"train.batch"}
    }
    trusted = Shading(min(map(trusted_step, main.runs)), "judged in every seed of the main arm")
    panels = []
    for name, (title, unit) in _BY_BATCH.items():
        lines = {label: named_line(arm, name) for label, arm in by_batch.items()}
        span = _LEAST_SPAN if name.startswith("circuits/") else 0
        panels.append(Lines(title, lines, _guess_level(main, name), shading=trusted, unit=unit, least_span=span))
    noise = {label: over_seeds(map(_log_noise_scale, arm.runs)) for label, arm in by_batch.items()}
    batch = {"the main arm's batch": np.log10(main.first.info.tokens_per_step or np.nan)}
    panels.append(Lines("gradient noise scale", noise, batch, shading=trusted, unit="log₁₀ of tokens"))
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
