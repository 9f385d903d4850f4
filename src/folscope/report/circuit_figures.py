"""Figures of the attention heads."""

from collections.abc import Iterator

from folscope.analysis.arms import Arm
from folscope.report.figure import Figure, Heat, Lines, grid, labels, line

TITLES = {
    "ov_positivity": "OV positivity",
    "ov_positivity_trained": "OV, trained tokens",
    "copying": "copying",
    "previous_token": "previous token",
    "prefix_matching": "prefix matching",
    "qk_positivity": "QK positivity",
    "qk_trace": "QK trace",
}
LEAST_SPAN = 0.1  # of an axis of these scores, on which untrained heads differ by a few hundredths


def rotary_note(arm: Arm) -> str:
    if arm.first.is_trained and arm.first.config.model.positions == "learned":
        return ""
    return " With rotary positions, the two QK measures leave the rotation out."


def figures(arm: Arm) -> Iterator[Figure]:
    yield _heads(Arm(arm.name, arm.runs[:1]))
    causes = labels(arm, "symbol", metric="later_mention_rise")
    rises = {TITLES.get(cause, cause): line(arm, metric="later_mention_rise", symbol=cause) for cause in causes}
    yield Figure(
        "knockouts",
        "Head knock-outs",
        "What later mentions of a name lose when the top heads by each measure are silenced. Only a rise above "
        "that for as many other heads points to those heads.",
        [Lines("later mentions", rises)],
        "rise in loss (nats a name)",
    )


def _heads(one_run: Arm) -> Figure:
    bounded = [metric for metric in TITLES if metric != "qk_trace"]
    grids = {metric: grid(one_run, ["layer", "head"], probe="circuits", metric=metric) for metric in bounded}
    heads = grids["previous_token"].index
    over_training = grids["previous_token"].shape[1] > 1
    panels = []
    for metric, cells in grids.items():
        if cells.size and over_training:
            names = [f"head {layer}.{head}" for layer, head in heads]
            panels.append(Heat(TITLES[metric], cells.reindex(heads).set_axis(names).rename_axis(""), (-1, 1)))
        elif cells.size:
            panels.append(Heat(TITLES[metric], cells.iloc[:, 0].unstack().reindex(heads.unique(0)), (-1, 1)))
    return Figure(
        "heads",
        "Each head over training" if over_training else "Each head",
        "Red heads have the circuit; grey ones have no such measure. Head 1.2 is head 2 of layer 1, counted from 0."
        + rotary_note(one_run),
        panels,
        "score",
        columns=6,
    )
