"""Each head's circuits, from its weights and from its attention on random tokens.

Matrices act on row vectors. LayerNorms are folded in and weights centred, as TransformerLens does by default.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from folscope.model.gpt import GPT, initialised
from folscope.probes.subject import Material, Subject
from folscope.store.records import Record

SEQUENCES, LENGTH, REPEATS = 10, 25, 4
_UNTRAINED_HEADS = 100
_ROWS_AT_ONCE = 8192


def positivity(eigenvalues: Tensor) -> Tensor:
    """Σλ / Σ|λ| over the last axis: 1 for a pure copier, near 0 for a random head."""
    return eigenvalues.sum(-1).real / eigenvalues.abs().sum(-1)


def _centred(matrix: Tensor, axis: int = -1) -> Tensor:
    return matrix - matrix.mean(axis, keepdim=True)


def _head_weights(block: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """W_Q, W_K and W_V as [head, width, head width], and W_O as [head, head width, width]."""
    heads = block.attention.heads
    reading = _centred(block.attention.qkv.weight.double() * block.attention_norm.weight.double())
    w_q, w_k, w_v = reading.unflatten(0, (3, heads, -1)).mT
    return w_q, w_k, w_v, _centred(block.attention.out.weight.double().T).unflatten(0, (heads, -1))


def _unembedding(model: GPT, tokens: Tensor) -> Tensor:
    return _centred(model.unembedding[tokens].double() * model.norm.weight.double())


def _round_trips(model: GPT, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """W_U W_E and W_Eᵀ W_E over these tokens, each [width, width], with W_U centred over them."""
    unembed_embed = embed_embed = unembed_sum = embed_sum = torch.zeros((), dtype=torch.float64)
    for own in tokens.split(_ROWS_AT_ONCE):
        embed, unembed = _centred(model.tokens.weight[own].double()), _unembedding(model, own)
        unembed_embed, embed_embed = unembed_embed + unembed.T @ embed, embed_embed + embed.T @ embed
        unembed_sum, embed_sum = unembed_sum + unembed.sum(0), embed_sum + embed.sum(0)
    return unembed_embed - unembed_sum.outer(embed_sum) / len(tokens), embed_embed


def _eigenvalues(matrices: Tensor) -> Tensor:
    return torch.linalg.eigvals(matrices.cpu().nan_to_num())


def from_weights(model: GPT, previous_token: Tensor, trained: Sequence[int] | None) -> dict[str, Tensor]:
    """[layer, head] for each measure. AB and BA share their non-zero eigenvalues, so we solve head-sized products."""
    device, found = model.unembedding.device, defaultdict(list)
    unembed_embed, embed_embed = _round_trips(model, torch.arange(model.shape.vocabulary, device=device))
    round_trips = {"ov_positivity": unembed_embed}
    if trained is not None:
        round_trips["ov_positivity_trained"] = _round_trips(model, torch.tensor(trained, device=device))[0]
    earlier = torch.zeros_like(embed_embed)  # Σ p W_V W_O over the heads of earlier layers
    for layer, block in enumerate(model.blocks):
        w_q, w_k, w_v, w_o = _head_weights(block)
        for metric, round_trip in round_trips.items():
            found[metric].append(positivity(_eigenvalues(w_o @ round_trip @ w_v)))
        qk = _eigenvalues((earlier @ w_k).mT @ embed_embed @ w_q)
        found["qk_trace"].append(qk.sum(-1).real + (0 if layer else torch.nan))
        found["qk_positivity"].append(positivity(qk))  # 0 / 0 in layer 0, which has none
        earlier = earlier + torch.einsum("h,hak,hkb->ab", previous_token[layer].to(earlier), w_v, w_o)
    return {metric: torch.stack(layers) for metric, layers in found.items()}


def random_sequences(material: Material, context: int) -> Tensor:
    """A start token, then distinct random tokens four times over: 25 of them, or as many as fit."""
    pool = np.setdiff1d(material.trained_tokens or np.arange(material.codec.size), [material.codec.end])
    rng, length = np.random.default_rng(0), min(LENGTH, (context - 1) // REPEATS, len(pool))
    drawn = [np.tile(rng.choice(pool, length, replace=False), REPEATS) for _ in range(SEQUENCES)]
    return torch.tensor([[material.codec.end, *row] for row in drawn])


def from_attention(model: GPT, ids: Tensor) -> dict[str, Tensor]:
    """[layer, head, sequence] for each measure."""
    ids, found = ids.to(model.unembedding.device), defaultdict(list)
    time = ids.shape[1]
    once = slice(1, 1 + time // REPEATS)
    causal = torch.ones(time, time, dtype=torch.bool, device=ids.device).tril()
    follows_copy = (ids[:, :, None] == ids.roll(1, 1)[:, None, :]) & causal
    follows_copy[:, :, 0] = False
    unembed = _unembedding(model, ids[:, once])
    x, rotation = model.embed(ids)
    block: Any
    for block in model.blocks:
        q, k, v = (part.double() for part in block.attention.split(block.attention_norm(x), rotation))
        attention = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~causal, -torch.inf).softmax(-1)
        found["previous_token"].append(attention.diagonal(-1, -2, -1).mean(-1))
        found["prefix_matching"].append((attention * follows_copy[:, None]).sum(-1)[..., once.stop :].mean(-1))
        raised = _centred((attention @ v)[:, :, once] @ _head_weights(block)[3] @ unembed[:, None].mT).relu()
        share = (attention[..., once, once] * raised).sum((-2, -1)) / raised.sum((-2, -1)).clamp(min=1e-300)
        found["copying"].append(4 * share - 1)
        x = block(x, rotation)
    return {metric: torch.stack(layers).mT.cpu() for metric, layers in found.items()}


def _records(model: GPT, material: Material) -> Iterator[Record]:
    attended = from_attention(model, random_sequences(material, model.shape.context))
    for metric, values in attended.items():
        errors = values.std(-1) / SEQUENCES**0.5
        for (layer, head), mean in np.ndenumerate(values.mean(-1).numpy()):
            yield Record(metric, mean, layer=layer, head=head, stderr=float(errors[layer, head]), n=SEQUENCES)
    for metric, values in from_weights(model, attended["previous_token"].mean(-1), material.trained_tokens).items():
        for (layer, head), value in np.ndenumerate(values.numpy()):
            if not np.isnan(value):
                yield Record(metric, value, layer=layer, head=head)


def measure(subject: Subject) -> Iterator[Record]:
    return _records(subject.gpt, subject.material)


def baseline(subject: Subject) -> Iterator[Record]:
    """The band that holds 90% of the heads of untrained models with the same architecture."""
    shape, values = subject.gpt.shape, defaultdict(list)
    for seed in range(-(-_UNTRAINED_HEADS // (shape.layers * shape.heads))):
        for record in _records(initialised(shape, 2**62 + seed).to(subject.predictor.device).eval(), subject.material):
            values[record.metric].append(record.value)
    for metric, own in values.items():
        for name, edge in zip(("untrained_low", "untrained_high"), np.quantile(own, [0.05, 0.95]), strict=True):
            yield Record(name, edge, symbol=metric, n=len(own))
