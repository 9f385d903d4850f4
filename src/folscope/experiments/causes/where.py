"""Where it changed: the curve after a transition, with each head or MLP knocked out, or put back as it was."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from folscope.experiments.causes.curve_probe import CurveProbe, Estimate, lost_share_interval
from folscope.model.architecture import Architecture
from folscope.model.gpt import GPT
from folscope.model.models import with_weights
from folscope.probes import circuits, linear
from folscope.probes.heads import OurHeads, silencing
from folscope.probes.subject import Subject
from folscope.progress import track
from folscope.store.why_folder import Part, Question, Where

Index = tuple[slice | Tensor, ...]


class _Weights(NamedTuple):
    """The weights of a head or an MLP, as places in each tensor."""

    layer: int
    head: int | None
    places: dict[str, Index]


@torch.no_grad()
def where_it_changed(curve_probe: CurveProbe, before: GPT, after: GPT, question: Question) -> Where:
    """Measure the curve on the model `after` with each head and MLP knocked out, and put back as in `before`."""
    earlier, later = before.state_dict(), after.state_dict()
    sequences = circuits.random_sequences(curve_probe.whole_inputs, after.config.context)
    attention = [
        circuits.from_attention(OurHeads(model), sequences) for model in (before, after)
    ]  # each [layer, head, sequence]

    def value_with(replacements: dict[str, tuple[Index, Tensor]]) -> Estimate:
        weights = later | {name: later[name].clone() for name in replacements}
        for name, (place, values) in replacements.items():
            weights[name][place] = values
        return curve_probe.estimate(with_weights(after.config, weights), question.after)

    def value_without(layer: int, head: int | None) -> Estimate:
        if head is None:
            return curve_probe.estimate(after, question.after, {f"blocks.{layer}.hook_mlp_out": torch.zeros_like})
        hooks = silencing(OurHeads(after), [layer * after.config.heads + head])
        return curve_probe.estimate(after, question.after, hooks)

    start, end = curve_probe.estimate(before, question.before), curve_probe.estimate(after, question.after)
    parts = []
    carried = _labels_by_head(Subject(after, question.after, curve_probe.whole_inputs))
    all_weights = list(_weights_of_parts(after.config))
    for layer, head, places in track(all_weights, "Heads and MLPs", len(all_weights)):
        old, new = (torch.cat([own[name][at].flatten() for name, at in places.items()]) for own in (earlier, later))
        scores = {}
        for measure in attention[0] if head is not None else ():
            first, second = (float(of_model[measure][layer, head].mean()) for of_model in attention)
            scores[measure] = (first, second)
        knocked_out = value_without(layer, head)
        put_back = value_with({name: (place, earlier[name][place]) for name, place in places.items()})
        part = Part(
            layer=layer,
            head=head,
            moved=float((new - old).double().norm() / old.double().norm()),
            knocked_out=knocked_out.value,
            put_back=put_back.value,
            lost_when_knocked_out=lost_share_interval(start, end, knocked_out),
            lost_when_put_back=lost_share_interval(start, end, put_back),
            attention=scores,
            carries=carried[layer * after.config.heads + head] if carried and head is not None else None,
        )
        parts.append(part)
    has_errors = math.isfinite(start.stderr + end.stderr)
    return Where(before=start.value, after=end.value, has_errors=has_errors, parts=parts)


def _labels_by_head(subject: Subject) -> list[dict[str, tuple[float, float]]]:
    """Return the labels for which a linear probe on each head's output is evidence, if the tasks give any."""
    if not (labels := linear.labels_of(subject.inputs)):
        return []
    names = [f"blocks.{layer}.attn.hook_z" for layer in range(subject.heads.layers)]
    by_head: list[dict[str, tuple[float, float]]] = [{} for _ in range(subject.heads.layers * subject.heads.heads)]
    for decoding in linear.decodings(subject, labels, names):
        for carried, score in zip(by_head, decoding.scores, strict=True):
            if decoding.is_evidence(score):
                carried[decoding.label.name] = (score.value, max(decoding.controls.values()).value)
    return by_head


def _weights_of_parts(config: Architecture) -> Iterator[_Weights]:
    everything = slice(None)
    kinds = ("weight", "bias") if config.bias else ("weight",)
    for layer in range(config.layers):
        block = f"blocks.{layer}"
        for head in range(config.heads):
            rows = torch.arange(3 * config.width).view(3, config.heads, -1)[:, head]  # [query, key or value; channel]
            places: dict[str, Index] = {f"{block}.attention.qkv.{kind}": (rows.flatten(),) for kind in kinds}
            yield _Weights(layer, head, places | {f"{block}.attention.out.weight": (everything, rows[0])})
        places = {f"{block}.{name}.{kind}": (everything,) for name in ("up", "down") for kind in kinds}
        yield _Weights(layer, None, places)
