"""Where it changed: the curve after a transition, with each head or MLP knocked out, or put back as it was."""

import math

import torch
from torch import Tensor, nn

from folscope.errors import NotApplicable
from folscope.experiments.causes.curve_probe import CurveProbe, lost_share_interval
from folscope.model.models import architecture_of, with_weights
from folscope.model.parts import Component, components
from folscope.probes import circuits, linear
from folscope.probes.heads import heads_of
from folscope.probes.subject import Subject
from folscope.progress import track
from folscope.store.why_folder import Part, Question, Where


@torch.no_grad()
def where_it_changed(curve_probe: CurveProbe, before: nn.Module, after: nn.Module, question: Question) -> Where:
    """Measure the curve on the model `after` with each of its parts knocked out, and put back as in `before`."""
    earlier, later, config = before.state_dict(), after.state_dict(), architecture_of(after)
    parts = list(components(after))
    heads = [part for part in parts if part.head is not None]
    sequences = circuits.random_sequences(curve_probe.whole_inputs, config.context)
    attention = [circuits.from_attention(heads_of(model), sequences) for model in (before, after) if heads]
    carried = _labels_by_head(Subject(after, question.after, curve_probe.whole_inputs), heads)

    def with_earlier_weights(part: Component) -> nn.Module:
        weights = later | {name: later[name].clone() for name in part.weights}
        for name, place in part.weights.items():
            weights[name][place] = earlier[name][place]
        return with_weights(config, weights)

    start, end = curve_probe.estimate(before, question.before), curve_probe.estimate(after, question.after)
    found = []
    for part in track(parts, "Parts of the model", len(parts)):
        old, new = (_flattened(part, weights) for weights in (earlier, later))
        scores = {}
        for measure in attention[0] if part.head is not None else ():
            first, second = (float(of_model[measure][part.layer, part.head].mean()) for of_model in attention)
            scores[measure] = (first, second)
        knocked_out = curve_probe.estimate(after, question.after, part.replacing(0.0))
        put_back = curve_probe.estimate(with_earlier_weights(part), question.after)
        result = Part(
            name=part.name,
            layer=part.layer,
            head=part.head,
            moved=float((new - old).norm() / (old.norm() or new.norm() or 1)),
            knocked_out=knocked_out.value,
            put_back=put_back.value,
            lost_when_knocked_out=lost_share_interval(start, end, knocked_out),
            lost_when_put_back=lost_share_interval(start, end, put_back),
            attention=scores,
            carries=carried.get(part.name),
        )
        found.append(result)
    has_errors = math.isfinite(start.stderr + end.stderr)
    return Where(before=start.value, after=end.value, has_errors=has_errors, parts=found)


def _flattened(part: Component, weights: dict[str, Tensor]) -> Tensor:
    pieces = [weights[name][place].flatten().double().cpu() for name, place in part.weights.items()]
    return torch.cat([torch.zeros(0), *pieces])


def _labels_by_head(subject: Subject, heads: list[Component]) -> dict[str, dict[str, tuple[float, float]]]:
    """Find the labels for which a linear probe on each head's output is evidence, if the tasks give any."""
    try:
        labels = linear.labels_of(subject.inputs) if heads else []
    except NotApplicable:
        labels = []
    if not labels:
        return {}
    by_head: dict[str, dict[str, tuple[float, float]]] = {head.name: {} for head in heads}
    for decoding in linear.decodings(subject, labels, list(dict.fromkeys(head.point for head in heads))):
        for carried, score in zip(by_head.values(), decoding.scores, strict=True):
            if decoding.is_evidence(score):
                carried[decoding.label.name] = (score.value, max(decoding.controls.values()).value)
    return by_head
