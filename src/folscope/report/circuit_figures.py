"""Figures of the attention heads."""

from collections.abc import Iterator

from folscope.analysis.arms import Arm
from folscope.report.figure import Figure, Heat, Lines, grid, labels, level, line, over_seeds

TITLES = {
    "ov_positivity": "OV positivity",
    "ov_positivity_trained": "OV, trained tokens",
    "copying": "copying",
    "previous_token": "previous token",
    "prefix_matching": "prefix matching",
    "qk_positivity": "QK positivity",
    "qk_trace": "QK trace",
}
_ROTARY = " With rotary positions, the two QK measures leave the rotation out."


def _by_layer(arm: Arm, metric: str) -> Lines:
    heads = [run.rows(probe="circuits", metric=metric) for run in arm.runs]
    lines = {
        f"layer {layer}": over_seeds(own[own.layer == layer].groupby("step").value.max() for own in heads)
        for layer in sorted(heads[0].layer.unique())
    }
    low, high = (level(arm, metric=f"untrained_{edge}", symbol=metric) for edge in ("low", "high"))
    return Lines(TITLES[metric], lines, untrained=(low, high) if low < high else None, ordered=True)


def figures(arm: Arm) -> Iterator[Figure]:
    rotary = _ROTARY * (arm.runs[0].setting("model", "positions") != "learned")
    causes = labels(arm, "symbol", metric="later_mention_rise")
    yield Figure(
        "circuits",
        "Circuits by layer",
        "Our form of figure 7: the highest head of each layer. The hatched band holds 90% of untrained heads. Tied "
        "embeddings and never-trained tokens both bias OV positivity, so it is also shown over trained tokens."
        + rotary,
        [_by_layer(arm, metric) for metric in TITLES],
        "score",
    )
    first, bounded = Arm(arm.name, arm.runs[:1]), [metric for metric in TITLES if metric != "qk_trace"]
    cells = {metric: grid(first, ["layer", "head"], probe="circuits", metric=metric) for metric in bounded}
    every = cells["previous_token"].index
    names = [f"{layer}.{head}" for layer, head in every]
    moves = cells["previous_token"].shape[1] > 1
    yield Figure(
        "heads",
        "Each head over training" if moves else "Each head",
        "Red heads have the circuit; grey ones have no such measure. Heads do not correspond between seeds, so this "
        "is one run." + rotary,
        [
            Heat(
                TITLES[metric],
                own.reindex(every).set_axis(names).rename_axis("layer.head")
                if moves
                else own.iloc[:, 0].unstack().reindex(every.unique(0)),
                (-1, 1),
            )
            for metric, own in cells.items()
            if own.size
        ],
        "score",
        columns=6,
    )
    yield Figure(
        "knockouts",
        "Head knock-outs",
        "What later mentions of a name lose when the top heads by each measure are silenced. Only a rise above "
        "that for as many other heads points to those heads.",
        [Lines("later mentions", {TITLES.get(c, c): line(arm, metric="later_mention_rise", symbol=c) for c in causes})],
        "rise in loss (nats a name)",
    )
