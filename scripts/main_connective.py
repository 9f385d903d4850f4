"""How a trained `prover` finds the main connective of the formula that it expands.

    python scripts/main_connective.py runs/prover-0 runs/prover-1 runs/prover-2

It writes three tables in results/inside, and a figure in docs/figures. With no run, it only draws the figure again.

- layers: linear probes with their controls, at each snapshot and layer.
- heads: for each head at the last step, a probe on its output, its attention, and what patching or silencing it does.
- groups: the same interventions on the carriers together, and on as many other heads.

Heads are read, patched and silenced where the answer begins. A carrier is a head whose patch alone restores a tenth
of the logit difference. Carriers are chosen on some pairs, and the groups are scored on others.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from random import Random
from typing import Any

import matplotlib as mpl
import pandas as pd
import torch
from matplotlib.figure import Figure

import folscope
from folscope.data.inspection import corrupted_pairs
from folscope.experiments.runs.measuring import inputs_of
from folscope.model import hooks
from folscope.probes import linear
from folscope.probes.means import paired_ratio_interval
from folscope.probes.patching import Contrast
from folscope.probes.representations import residual_names
from folscope.report.drawing import COLOURS, STYLE
from folscope.store.run_folder import RunFolder

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "results/inside"
NAMED, MARKED = "prove/connective to expand", "prove/main connective"
PAIRS, CARRIER_SHARE, RANDOM_GROUPS = 96, 0.1, 10
Head = tuple[int, int]
Row = dict[str, Any]


def z_of(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_z"


def replacing(mask: torch.Tensor, values: torch.Tensor) -> hooks.Hook:
    return lambda activation: torch.where(mask, values, activation)


class Interventions:
    """On heads' outputs where the answer begins."""

    def __init__(self, subject: folscope.Subject, pairs: Sequence[tuple[folscope.Example, folscope.Example]]) -> None:
        self.model, self.contrast = subject.model, Contrast(subject.model, subject.inputs.codec, pairs)
        self.clean = hooks.activations(self.model, self.contrast.clean, hooks.hook_points(self.model))
        self.at_last = torch.arange(len(pairs)), self.contrast.last
        self.unpatched = self.contrast.logit_differences(self.contrast.corrupted, {})  # [pair]
        self.gaps = self.contrast.logit_differences(self.contrast.clean, {}) - self.unpatched

    def _replacing(self, heads: Sequence[Head], scale: float) -> dict[str, hooks.Hook]:
        masks = {z_of(layer): torch.zeros_like(self.clean[z_of(layer)], dtype=torch.bool) for layer, _ in heads}
        for layer, head in heads:
            masks[z_of(layer)][(*self.at_last, head)] = True  # [pair, time, head, head width]
        return {name: replacing(mask, scale * self.clean[name]) for name, mask in masks.items()}

    def effects(self, heads: Sequence[Head]) -> Row:
        """The share of the logit difference that patching them restores, and the accuracy with them silenced."""
        patched = self.contrast.logit_differences(self.contrast.corrupted, self._replacing(heads, 1))
        effects = patched - self.unpatched  # [pair]
        low, high = paired_ratio_interval(effects, self.gaps)
        with hooks.hooked(self.model, self._replacing(heads, 0)):
            written = self.model(self.contrast.clean)[self.at_last].argmax(-1)
        accuracy = (written == self.contrast.answers[:, 0]).float().mean().item()
        restored = {"restored": effects.mean() / self.gaps.mean(), "restored_low": low, "restored_high": high}
        return restored | {"accuracy_silenced": accuracy}

    def attention_to_connective(self, layer: int, head: int) -> float:
        """With the tokens after it, into which the convolution copies it."""
        pattern = self.clean[f"blocks.{layer}.attn.hook_pattern"][:, head][self.at_last]  # [pair, key]
        connective = (self.contrast.clean != self.contrast.corrupted).int().argmax(1, keepdim=True)
        distance = torch.arange(pattern.shape[1]) - connective
        return (pattern * ((distance >= 0) & (distance < self.model.config.convolution))).sum(1).mean().item()


def layer_rows(subject: folscope.Subject) -> Iterator[Row]:
    labels = [label for label in linear.labels_of(subject.inputs) if label.name in (NAMED, MARKED)]
    for decoding in linear.decodings(subject, labels, residual_names(subject)):
        controls = {name: score.value for name, score in decoding.controls.items()}
        for layer, score in enumerate(decoding.scores):
            place = {"label": decoding.label.name, "step": subject.step, "layer": layer}
            tested = int((~decoding.label.is_fitted).sum())
            yield place | score._asdict() | {"n": tested, "evidence": decoding.is_evidence(score)} | controls


def head_rows(subject: folscope.Subject, interventions: Interventions) -> Iterator[Row]:
    layers, heads = range(subject.heads.layers), range(subject.heads.heads)
    labels = [label for label in linear.labels_of(subject.inputs) if label.name == NAMED]
    (decoding,) = linear.decodings(subject, labels, list(map(z_of, layers)))
    for (layer, head), score in zip(product(layers, heads), decoding.scores, strict=True):
        read = {"decoded": score.value, "evidence": decoding.is_evidence(score)}
        read["attention"] = interventions.attention_to_connective(layer, head)
        yield {"layer": layer, "head": head} | read | interventions.effects([(layer, head)])


def group_rows(heads: Sequence[Row], interventions: Interventions) -> Iterator[Row]:
    carriers = [(row["layer"], row["head"]) for row in heads if row["restored"] >= CARRIER_SHARE]
    others = [(row["layer"], row["head"]) for row in heads if row["restored"] < CARRIER_SHARE]
    groups = [("none", []), ("carriers", carriers), ("all others", others)]
    groups += [("as many others", Random(seed).sample(others, len(carriers))) for seed in range(RANDOM_GROUPS)]
    for name, group in groups:
        listed = " ".join(f"{layer}.{head}" for layer, head in sorted(group))
        yield {"group": name, "heads": listed} | interventions.effects(group)


@torch.no_grad()
def measure(path: str) -> dict[str, pd.DataFrame]:
    run, folder = folscope.open_run(path), RunFolder(Path(path))
    inputs = inputs_of(folder, folder.corpus())
    subjects = [folscope.Subject(run.model(step), step, inputs) for step in run.steps]
    pairs = list(islice(corrupted_pairs(folder.corpus(), "prove"), 2 * PAIRS))
    heads = list(head_rows(subjects[-1], Interventions(subjects[-1], pairs[:PAIRS])))
    groups = list(group_rows(heads, Interventions(subjects[-1], pairs[PAIRS:])))
    layers = [row for subject in subjects for row in layer_rows(subject)]
    rows = {"layers": layers, "heads": heads, "groups": groups}
    return {name: pd.DataFrame({"seed": run.config["seed"]} | row for row in rows[name]) for name in rows}


def draw(layers: pd.DataFrame, heads: pd.DataFrame) -> Figure:
    seeds = layers.seed.unique()
    figure = Figure((3 * len(seeds) + 1.2, 4.8), layout="constrained")
    panels = figure.subplots(2, len(seeds), sharey="row", squeeze=False)
    for seed, (upper, lower) in zip(seeds, panels.T, strict=True):
        probes = layers[(layers.seed == seed) & (layers.label == NAMED) & (layers.step > 0)]
        for layer, rows in probes.groupby("layer"):
            colour = mpl.colormaps["viridis"](0.95 * layer / probes.layer.max())
            upper.plot(rows.step, rows.value, color=colour, label=f"after layer {layer}")
        controls = probes.groupby("step")[["untrained model", "token and position", "shuffled labels"]].first()
        for (name, values), dashes in zip(controls.items(), ["--", "-.", ":"], strict=True):
            upper.plot(values, color="0.3", ls=dashes, lw=1, label=name)
        upper.set(xscale="log", xlabel="step", ylim=(0, 1.03), title=f"Seed {seed}")
        upper.xaxis.set_major_formatter("{x:,.0f}")
        own = heads[heads.seed == seed]
        places = own.layer + (own["head"] - own["head"].mean()) / (own["head"].max() + 2)
        lower.bar(places - 0.055, own.restored, 0.11, color=COLOURS[0], label="restored by patching")
        lower.bar(places + 0.055, own.attention, 0.11, color=COLOURS[1], label="attention to connective")
        lower.set(xlabel="heads, by layer", xticks=own.layer.unique())
    panels[0, 0].set_ylabel("probe's balanced accuracy")
    panels[1, 0].set_ylabel("share, at the last step")
    for panel in panels[:, -1]:
        panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def main(paths: Sequence[str]) -> None:
    measured = [measure(path) for path in paths]
    for name in measured[0] if measured else ():
        table = pd.concat(tables[name] for tables in measured)
        table.to_csv(TABLES / f"connective-{name}.csv", index=False, float_format="%.3f")
    with mpl.rc_context(STYLE | {"svg.fonttype": "none"}):
        figure = draw(*(pd.read_csv(TABLES / f"connective-{name}.csv") for name in ("layers", "heads")))
        figure.savefig(ROOT / "docs/figures/main-connective.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1:])
