"""Each head's circuits, from its weights and from its attention on random tokens."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from folscope.probes.heads import Heads, OurHeads, Weights, centred
from folscope.probes.interface import Probe
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.declarations import CurveSpec, Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record

SEQUENCES, LENGTH, REPEATS = 10, 25, 4
# A head has a circuit once it is above both this and every untrained head.
THRESHOLDS = {
    "ov_positivity": 0.5,
    "ov_positivity_trained": 0.5,
    "qk_positivity": 0.5,
    "prefix_matching": 0.2,
    "previous_token": 0.3,
    "copying": 0.0,
}
_UNTRAINED_HEADS = 100
_ROWS_AT_ONCE = 8192


def positivity(eigenvalues: Tensor) -> Tensor:
    """Return Σλ / Σ|λ| over the last axis: 1 for a pure copier, near 0 for a random head."""
    return eigenvalues.sum(-1).real / eigenvalues.abs().sum(-1)


def _round_trips(weights: Weights, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Return W_U W_E and W_Eᵀ W_E over these tokens, each [width, width], with W_U centred over them."""
    unembed_embed = embed_embed = unembed_sum = embed_sum = torch.zeros((), dtype=torch.float64)
    for part in tokens.split(_ROWS_AT_ONCE):
        embed = weights.embedding(part)  # [token, width]
        unembed = weights.unembedding(part)
        unembed_embed = unembed_embed + unembed.T @ embed
        embed_embed = embed_embed + embed.T @ embed
        unembed_sum = unembed_sum + unembed.sum(0)
        embed_sum = embed_sum + embed.sum(0)
    return unembed_embed - unembed_sum.outer(embed_sum) / len(tokens), embed_embed


def _eigenvalues(matrices: Tensor) -> Tensor:
    return torch.linalg.eigvals(matrices.cpu().nan_to_num())


def from_weights(heads: Heads, previous_token: Tensor, trained: Sequence[int] | None) -> dict[str, Tensor]:
    """Return each measure as [layer, head]. AB and BA share their non-zero eigenvalues, so small products do."""
    weights, device = heads.weights, heads.model.device
    if weights is None or (isinstance(heads, OurHeads) and heads.model.config.convolution):
        return {}  # after a convolution, a head's weights act on a mixture of tokens
    unembed_embed, embed_embed = _round_trips(weights, torch.arange(weights.vocabulary, device=device))
    round_trips = {"ov_positivity": unembed_embed}
    if trained is not None:
        round_trips["ov_positivity_trained"], _ = _round_trips(weights, torch.tensor(trained, device=device))
    by_layer = defaultdict(list)
    earlier = torch.zeros_like(embed_embed)  # Σ p W_V W_O over the heads of earlier layers
    for layer in range(heads.layers):
        w = weights.of_layer(layer)
        for metric, round_trip in round_trips.items():
            by_layer[metric].append(positivity(_eigenvalues(w.o @ round_trip @ w.v)))
        qk = _eigenvalues((earlier @ w.k).mT @ embed_embed @ w.q)  # [head, head width]
        qk_trace = qk.sum(-1).real
        by_layer["qk_trace"].append(qk_trace if layer else torch.full_like(qk_trace, torch.nan))
        by_layer["qk_positivity"].append(positivity(qk))  # 0 / 0 in layer 0, which has none
        earlier = earlier + torch.einsum("h,hak,hkb->ab", previous_token[layer].to(earlier), w.v, w.o)
    return {metric: torch.stack(layers) for metric, layers in by_layer.items()}


def random_sequences(inputs: ProbeInputs, context: int) -> Tensor:
    """Draw rows of a start token and 25 distinct tokens, or as many as fit, four times over."""
    boundaries = [inputs.codec.start, *inputs.codec.ends]
    pool = np.setdiff1d(inputs.trained_tokens or np.arange(inputs.codec.size), boundaries)
    length = min(LENGTH, (context - 1) // REPEATS, len(pool))
    rng = np.random.default_rng(0)
    drawn = [np.tile(rng.choice(pool, length, replace=False), REPEATS) for _ in range(SEQUENCES)]
    return torch.tensor([[inputs.codec.start, *row] for row in drawn])


def from_attention(heads: Heads, ids: Tensor) -> dict[str, Tensor]:
    """Return each measure as [layer, head, sequence]."""
    ids = ids.to(heads.model.device)
    once = slice(1, 1 + ids.shape[1] // REPEATS)  # the tokens before any repeat
    follows_copy = (ids[:, :, None] == ids.roll(1, 1)[:, None, :]).tril()  # [sequence, query, key]
    follows_copy[:, :, 0] = False
    by_layer = defaultdict(list)
    for layer, (attention, mixed) in enumerate(heads.attend(ids)):  # attention is [sequence, head, query, key]
        by_layer["previous_token"].append(attention.diagonal(-1, -2, -1).mean(-1))
        on_followers = (attention * follows_copy[:, None]).sum(-1)
        by_layer["prefix_matching"].append(on_followers[..., once.stop :].mean(-1))
        if heads.weights is None or mixed is None:
            continue

        unembed = heads.weights.unembedding(ids[:, once])  # [sequence, token, width]
        written = mixed[:, :, once] @ heads.weights.of_layer(layer).o  # [sequence, head, query, width]
        raised = centred(written @ unembed[:, None].mT).relu()  # [sequence, head, query, token]
        on_attended = (attention[..., once, once] * raised).sum((-2, -1))
        share = on_attended / raised.sum((-2, -1)).clamp(min=1e-300)
        by_layer["copying"].append(4 * share - 1)
    return {metric: torch.stack(layers).mT.cpu() for metric, layers in by_layer.items()}


def _records(heads: Heads, subject: Subject) -> Iterator[Record]:
    inputs = subject.inputs
    attended = from_attention(heads, random_sequences(inputs, subject.backend.context))
    for metric, values in attended.items():
        errors = values.std(-1) / SEQUENCES**0.5
        for (layer, head), mean in np.ndenumerate(values.mean(-1).numpy()):
            if not np.isnan(mean):
                yield Record(metric, mean, layer=layer, head=head, stderr=float(errors[layer, head]), n=SEQUENCES)
    for metric, values in from_weights(heads, attended["previous_token"].mean(-1), inputs.trained_tokens).items():
        for (layer, head), value in np.ndenumerate(values.numpy()):
            if not np.isnan(value):
                yield Record(metric, value, layer=layer, head=head)


def measure(subject: Subject) -> Iterator[Record]:
    return _records(subject.heads, subject)


def baseline(subject: Subject) -> Iterator[Record]:
    """Record the band that holds 90% of the heads of untrained models with the same architecture."""
    by_metric: dict[str, list[float]] = defaultdict(list)
    seeds = count(2**62)
    while len(by_metric["previous_token"]) < _UNTRAINED_HEADS:
        untrained = subject.heads.untrained(next(seeds))
        for record in _records(untrained, subject):
            if record.metric != "qk_trace" or untrained.layers == subject.heads.layers:  # it grows with the layers
                by_metric[record.metric].append(record.value)
    for metric, values in by_metric.items():
        low, high = np.quantile(values, [0.05, 0.95])
        yield Record("untrained_low", low, symbol=metric, n=len(values))
        yield Record("untrained_high", high, symbol=metric, n=len(values))


_LABELS = {
    "ov_positivity": "OV positivity",
    "ov_positivity_trained": "OV positivity over trained tokens",
    "copying": "copying score",
    "previous_token": "attention to the previous token",
    "prefix_matching": "prefix matching",
    "qk_positivity": "QK positivity",
    "qk_trace": "QK trace",
}
_LEAST_CHANGE = dict.fromkeys(THRESHOLDS, 0.02)  # these scores reach 1, and untrained heads differ by about this much
_BASELINES: dict[str, dict[str, float | str]] = {metric: {"threshold": level} for metric, level in THRESHOLDS.items()}
_FIGURE = FigureSpec(
    "heads",
    "Each head",
    "Red is a high score, and grey an undefined one. Head 1.2 is head 2 of layer 1, counted from 0. "
    "With rotary positions, the QK score ignores the rotation.",
    [PanelSpec(metric.replace("_", " "), parts_of=[f"circuits/{metric}"], by="head") for metric in THRESHOLDS],
    "score",
    columns=6,
    heat=True,
    limits=(-1, 1),
)
_DECLARATION = Declaration(
    {
        metric: Metric(label=label, unit="score", combine="max", baselines=_BASELINES.get(metric, {}))
        for metric, label in _LABELS.items()
    },
    [
        CurveSpec(f"circuits/{metric}", f"the top head's {label}", metric, least_change=_LEAST_CHANGE.get(metric, 0))
        for metric, label in _LABELS.items()
    ],
    analysed="named",
    main_curves=["circuits/ov_positivity", "circuits/prefix_matching"],
    sections=[SectionSpec("Attention heads", "Each head's scores, from its weights and on random tokens.", [_FIGURE])],
)
PROBE = Probe("circuits", measure, baseline, _DECLARATION, reads_heads=True)
