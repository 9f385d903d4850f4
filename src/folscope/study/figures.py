"""Our versions of the study's figures 3 to 10. Its figure 2 is the report's own figure of losses."""

from collections.abc import Iterator, Sequence

import numpy as np

from folscope.analysis.arms import Arm
from folscope.report.arm_figures import EACH_ARMS_SEEDS, are_comparable
from folscope.report.figure import (
    Figure,
    Heat,
    Lines,
    Stage,
    grid,
    labels,
    line,
    named_line,
    over_seeds,
    transition_steps,
)
from folscope.study import figure_of_batches, figures_of_dyck
from folscope.study.figure_of_batches import LEAST_SPAN, PER_SYMBOL, guess_level
from folscope.study.onsets import untrained_maximum

_SIGNS = ["(", ")", "∧", "∨", "¬", "→"]
_MOST_RULES = 16
_CIRCUITS = {"ov_positivity": "OV positivity", "ov_positivity_trained": "OV, trained tokens", "copying": "copying"}
_CIRCUITS |= {"previous_token": "previous token", "prefix_matching": "prefix matching"}
_CIRCUITS |= {"qk_positivity": "QK positivity", "qk_trace": "QK trace"}
_COMPARED = {"validation/loss": "validation", "validation/normalised_loss/later_mention": "later mentions"}
_COMPARED |= {"dyck-1/loss": "Dyck-1", "dyck-1/normalised_loss": "Dyck-1, norm."}


def figures(arms: Sequence[Arm]) -> Iterator[Figure]:
    main = arms[0]
    if batches := figure_of_batches.figure(arms):
        yield batches
    yield from figures_of_dyck.figures(main)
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


def _symbols_by_rule(arm: Arm) -> Figure:
    rules = labels(arm, "rule", probe="loss", set="by-rule")
    cells = {sign: grid(arm, "rule", set="by-rule", metric="normalised_loss", rule=..., symbol=sign) for sign in _SIGNS}
    return Figure(
        "symbols-by-rule",
        "Each symbol in each trained rule",
        "After the study's figure 5. A row turns dark when the rule's use of the symbol is learned. "
        "Grey: the rule lacks it.",
        [Heat(sign, by_step.reindex(rules)) for sign, by_step in cells.items()],
        PER_SYMBOL,
        columns=6,
    )


def _held_out_symbols(arm: Arm) -> Iterator[Figure]:
    by_rule = {
        rule: {sign: line(arm, set="held-out", metric="normalised_loss", rule=rule, symbol=sign) for sign in _SIGNS}
        for rule in labels(arm, "rule", probe="loss", set="held-out")[:_MOST_RULES]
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
            PER_SYMBOL,
        )


def _by_layer(arm: Arm, metric: str) -> Lines:
    by_run = [run.rows(probe="circuits", metric=metric) for run in arm.runs]
    lines = {
        f"layer {layer}": over_seeds(heads[heads.layer == layer].groupby("step").value.max() for heads in by_run)
        for layer in sorted(by_run[0].layer.unique())
    }
    untrained = float(np.max([untrained_maximum(run, metric) for run in arm.runs]))
    return Lines(_CIRCUITS[metric], lines, {"highest untrained head": untrained}, ordered=True, least_span=LEAST_SPAN)


def _priming(name: str, plain: Arm, primed: Arm) -> Figure:
    priming = primed.first.info.origin
    panels = []
    for shift, ending, x in [(0, "", "step"), (priming, ", at equal FOL", "step of FOL")]:
        for curve, title in _COMPARED.items():
            band = named_line(primed, curve)
            lines = {plain.name: named_line(plain, curve), primed.name: band.set_axis(band.index - shift).loc[0:]}
            stage = Stage(priming - shift, "priming")
            panels.append(Lines(title + ending, lines, guess_level(plain, curve), first_stage=stage, x=x))
    return Figure(
        name,
        "With and without priming on prose",
        "After the study's figure 10. The top row is at equal steps, and the bottom row at equal FOL tokens.",
        panels,
        bands=EACH_ARMS_SEEDS,
    )
