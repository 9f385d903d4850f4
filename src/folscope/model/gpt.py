"""GPT-2, with learned or rotary positions."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model import small_attention
from folscope.model.architecture import GPT2_SCALE, Architecture
from folscope.model.products import Linear


class Rotation(NamedTuple):
    """Rotary positions. Channel i of a head turns with channel i + half of the rotated width."""

    cos: Tensor  # [time, rotated width]
    sin: Tensor  # the same, with its first half negated

    def apply(self, x: Tensor) -> Tensor:
        width = self.cos.shape[-1]
        if width < x.shape[-1]:
            return torch.cat([self.apply(x[..., :width]), x[..., width:]], -1)
        partners = x.roll(width // 2, -1)
        return torch.addcmul(x * self.cos, partners, self.sin).to(x.dtype)


class KVCache:
    """One layer's keys and values so far, with room for `capacity` positions."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._stored: Tensor | None = None  # [2, batch, head, capacity, head width]

    def extended(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        batch, heads, time, width = k.shape
        if self._stored is None:
            self._stored = k.new_empty(2, batch, heads, self.capacity, width)
        keys, values = self._stored[..., : self.length + time, :]
        keys[:, :, self.length :] = k
        values[:, :, self.length :] = v
        self.length += time
        return keys, values


def _split(qkv: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))  # each [batch, head, time, head width]
    if rotation is not None:
        q, k = rotation.apply(q), rotation.apply(k)
    return q, k, v


class Attention(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = config.dropout
        self.qkv = Linear(config.width, 3 * config.width, config.bias)
        self.out = Linear(config.width, config.width, config.bias)

    def project(self, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor]:
        return _split(self._qkv(x), rotation)

    def _qkv(self, x: Tensor) -> Tensor:
        return self.qkv(x).unflatten(-1, (3, self.heads, -1))  # [batch, time, 3, head, head width]

    def forward(self, x: Tensor, rotation: Rotation | None, cache: KVCache | None = None) -> Tensor:
        qkv = self._qkv(x)
        if self.training and not self.dropout and rotation and small_attention.suits(qkv, rotation.cos):
            return self.out(small_attention.SmallAttention.apply(qkv, *rotation).flatten(2))
        q, k, v = _split(qkv, rotation)
        from_start = cache is None or cache.length == 0  # later, the one new token may see every key
        if cache is not None:
            k, v = cache.extended(k, v)
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=from_start)
        return self.out(mixed.transpose(1, 2).flatten(2))  # [batch, time, width]


class Block(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.parallel = config.parallel
        self.gelu = config.gelu
        self.attention_norm = nn.LayerNorm(config.width, config.epsilon, bias=config.bias)
        self.attention = Attention(config)
        self.mlp_norm = nn.LayerNorm(config.width, config.epsilon, bias=config.bias)
        self.up = Linear(config.width, config.hidden, config.bias)
        self.down = Linear(config.hidden, config.width, config.bias)
        self.drop = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, rotation: Rotation | None, cache: KVCache | None = None) -> Tensor:
        attended = x + self.drop(self.attention(self.attention_norm(x), rotation, cache))
        hidden = self.up(self.mlp_norm(x if self.parallel else attended))  # [batch, time, 4 × width]
        return attended + self.drop(self.down(F.gelu(hidden, approximate=self.gelu)))


class GPT(nn.Module):
    """Called on token ids [batch, time], it gives logits [batch, time, vocabulary]."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.config = config
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width) if config.positions == "learned" else None
        self.drop = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width, config.epsilon, bias=config.bias)
        self.output = None if config.tied else nn.Linear(config.width, config.vocabulary, bias=False)

    @property
    def unembedding(self) -> Tensor:
        return (self.output or self.tokens).weight  # [vocabulary, width]

    @property
    def device(self) -> torch.device:
        return self.tokens.weight.device

    @property
    def layers(self) -> list[Block]:
        return cast(list[Block], list(self.blocks))

    def embed(self, ids: Tensor, start: int = 0) -> tuple[Tensor, Rotation | None]:
        places = torch.arange(start, start + ids.shape[1], device=ids.device)
        if self.positions is not None:
            return self.drop(self.tokens(ids) + self.positions(places)), None
        return self.drop(self.tokens(ids)), self.rotation(places)

    def rotation(self, places: Tensor) -> Rotation:
        width = int(self.config.head_width * self.config.rotary_share)
        wavelengths = self.config.rotary_base ** (torch.arange(0, width, 2, device=places.device) / width)
        angles = places[:, None] / wavelengths  # [time, rotated width / 2]
        return Rotation(angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1))

    def hidden(self, ids: Tensor, caches: list[KVCache] | None = None) -> Tensor:
        """What the output layer reads: [batch, time, width]. Once `caches` are filled, `ids` is one token long."""
        x, rotation = self.embed(ids, start=caches[0].length if caches else 0)
        for layer, block in enumerate(self.blocks):
            x = block(x, rotation, caches[layer] if caches else None)
        return self.norm(x)

    def forward(self, ids: Tensor) -> Tensor:
        return F.linear(self.hidden(ids), self.unembedding)


class LayerTrace(NamedTuple):
    """What one block read, did and wrote. Its attention is in float64."""

    block: Block
    before: Tensor  # the residual stream: [batch, time, width]
    attention: Tensor  # [batch, head, query, key]
    values: Tensor  # [batch, head, time, head width]
    after: Tensor


def trace(model: GPT, ids: Tensor) -> Iterator[LayerTrace]:
    x, rotation = model.embed(ids)
    time = ids.shape[1]
    future = torch.ones(time, time, dtype=torch.bool, device=ids.device).triu(1)
    for block in model.layers:
        q, k, v = (part.double() for part in block.attention.project(block.attention_norm(x), rotation))
        scores = q @ k.mT / q.shape[-1] ** 0.5
        attention = scores.masked_fill(future, -torch.inf).softmax(-1)
        after = block(x, rotation)
        yield LayerTrace(block, x, attention, v, after)
        x = after


def initialised(config: Architecture, seed: int) -> GPT:
    """GPT-2's initial weights. The global random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        model = GPT(config)
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            nn.init.normal_(weight, std=_initial_scale(name, config), generator=generator)
        elif name.endswith("bias"):
            nn.init.zeros_(weight)
    return model


def _initial_scale(name: str, config: Architecture) -> float:
    if name in ("tokens.weight", "positions.weight"):
        return config.embedding_scale
    writes_to_stream = name.endswith(("out.weight", "down.weight"))
    return GPT2_SCALE / math.sqrt(2 * config.layers) if writes_to_stream else GPT2_SCALE


def with_weights(config: Architecture, weights: dict[str, Tensor]) -> GPT:
    with torch.device("meta"):
        model = GPT(config)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def parameter_count(config: Architecture) -> int:
    with torch.device("meta"):
        return sum(weight.numel() for weight in GPT(config).parameters())
