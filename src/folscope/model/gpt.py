"""The plain GPT. Each activation passes a named point. Edit it freely: a backend is used only if it agrees."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model import mixers
from folscope.model.architecture import ATTENTION, GPT2_SCALE, Architecture
from folscope.model.layout import Cache, HookPoint, Layout, Rotation


class Attention(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width, config.bias)
        self.out = nn.Linear(config.width, config.width, config.bias)
        self.drop = nn.Dropout(config.dropout)
        self.hook_q, self.hook_k, self.hook_v = HookPoint(), HookPoint(), HookPoint()
        self.hook_pattern, self.hook_z = HookPoint(), HookPoint()

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)  # each [batch, time, head, head width]
        q, k, v = self.hook_q(q), self.hook_k(k), self.hook_v(v)
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)  # each [batch, head, time, head width]
        if layout.rotation:
            q, k = layout.rotation.apply(q), layout.rotation.apply(k)
        if layout.cache:
            k, v = layout.cache.extended((self, "k"), k), layout.cache.extended((self, "v"), v)
        z = self.hook_z(self.attend(q, k, v, layout).transpose(1, 2))  # [batch, time, head, head width]
        return self.out(z.flatten(2))  # [batch, time, width]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        scores = q @ k.mT / math.sqrt(q.shape[-1])  # [batch, head, query, key]
        scores = scores if layout.bias is None else scores + layout.bias.to(scores.dtype)
        pattern = self.hook_pattern(scores.masked_fill(~layout.visible, -torch.inf).softmax(-1))
        return self.drop(pattern) @ v  # [batch, head, time, head width]


class ShortConvolution(nn.Module):
    """A Canon layer (arXiv 2512.17351): each channel gains a weighted sum of itself over the last few tokens."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.zeros(config.convolution, config.width))  # by distance back

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        time, reach = x.shape[1], len(self.taps) - 1
        past = layout.cache.extended(self, x)[:, -(time + reach) :] if layout.cache else x
        past = F.pad(past, (0, 0, time + reach - past.shape[1], 0))  # [batch, reach + time, width]
        mixed = x
        for distance, tap in enumerate(self.taps):
            in_same_example = (layout.position_ids >= distance)[..., None]
            mixed = mixed + tap * past[:, reach - distance :][:, :time] * in_same_example
        return mixed


class SquaredReLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        positive = F.relu(x)
        return positive * positive


class Block(nn.Module):
    """A mixer of tokens, which is attention unless the config names another, and then an MLP."""

    def __init__(self, config: Architecture, mixer: Any = ATTENTION) -> None:
        super().__init__()
        self.parallel = config.parallel
        self.has_attention = mixer == ATTENTION
        self.attention_norm = nn.LayerNorm(config.width, config.epsilon, bias=config.bias)
        self.attention: Any = Attention(config) if mixer == ATTENTION else mixers.built(mixer, config)
        self.has_mlp = getattr(self.attention, "needs_mlp", True)
        if self.has_mlp:
            self.mlp_norm = nn.LayerNorm(config.width, config.epsilon, bias=config.bias)
            self.up = nn.Linear(config.width, config.hidden, config.bias)
            self.activation = nn.GELU(config.gelu) if config.activation == "gelu" else SquaredReLU()
            self.down = nn.Linear(config.hidden, config.width, config.bias)
            self.hook_pre, self.hook_post, self.hook_mlp_out = HookPoint(), HookPoint(), HookPoint()
        self.attention_convolution = ShortConvolution(config) if config.convolution else None
        self.mlp_convolution = ShortConvolution(config) if config.convolution and self.has_mlp else None
        self.drop = nn.Dropout(config.dropout)
        self.hook_resid_pre, self.hook_resid_mid, self.hook_resid_post = HookPoint(), HookPoint(), HookPoint()
        self.hook_attn_out = HookPoint()

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        before = self.hook_resid_pre(x)  # [batch, time, width]
        x = self.attention_norm(before)
        if self.attention_convolution:
            x = self.attention_convolution(x, layout)
        x = self.attention(x, layout) if self.has_attention else mixers.mixed(self.attention, x, layout)
        attended = self.hook_resid_mid(before + self.hook_attn_out(self.drop(x)))
        if not self.has_mlp:
            return self.hook_resid_post(attended)

        x = self.mlp_norm(before if self.parallel else attended)
        if self.mlp_convolution:
            x = self.mlp_convolution(x, layout)
        x = self.hook_pre(self.up(x))  # [batch, time, MLP width]
        x = self.hook_post(self.activation(x))
        return self.hook_resid_post(attended + self.hook_mlp_out(self.drop(self.down(x))))


def _embedding(rows: int, width: int) -> nn.Embedding:
    """Return an embedding of zeros. Random weights on the meta device would import PyTorch's slow compiler."""
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False)


class GPT(nn.Module):
    """Maps token ids [batch, time] to logits [batch, time, vocabulary]."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.config = config
        with torch.random.fork_rng(devices=[]):  # so that our weights depend on no layer's own initialisation
            if config.users_code:  # or else a mixer could draw the very numbers that the embeddings get
                torch.default_generator.manual_seed(int(torch.randint(2**62, ())))
            self.tokens = _embedding(config.vocabulary, config.width)
            self.positions = _embedding(config.context, config.width) if config.positions == "learned" else None
            self.drop = nn.Dropout(config.dropout)
            self.blocks = nn.ModuleList(Block(config, mixer) for mixer in config.mixer_of_each_layer)
            self.norm = nn.LayerNorm(config.width, config.epsilon, bias=config.bias)
            self.output = None if config.tied else nn.Linear(config.width, config.vocabulary, bias=False)
            self.hook_embed = HookPoint()
        if not self.tokens.weight.is_meta:
            self._initialise()

    def _initialise(self) -> None:
        """Draw GPT-2's initial weights. Another mixer keeps its own."""
        theirs = {weight for block in self.layers if not block.has_attention for weight in block.attention.parameters()}
        for name, weight in self.named_parameters():
            if weight not in theirs and weight.dim() > 1:
                nn.init.normal_(weight, std=_initial_scale(name, self.config))
            elif weight not in theirs and name.endswith("bias"):
                nn.init.zeros_(weight)

    @property
    def unembedding(self) -> Tensor:
        return (self.output or self.tokens).weight  # [vocabulary, width]

    @property
    def device(self) -> torch.device:
        return self.tokens.weight.device

    @property
    def layers(self) -> list[Block]:
        return cast(list[Block], list(self.blocks))

    @property
    def is_hooked(self) -> bool:
        return any(module._forward_hooks or module._forward_pre_hooks for module in self.modules())

    def forward(self, ids: Tensor, position_ids: Tensor | None = None) -> Tensor:
        return F.linear(self.hidden(ids, position_ids), self.unembedding)

    def hidden(self, ids: Tensor, position_ids: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        """Return what the output layer reads: [batch, time, width].

        For rows of several examples that cannot see each other, `position_ids` has each token's position in its own.
        """
        layout = self._layout(ids.shape[1], position_ids, cache)
        x = self.hook_embed(self.tokens(ids))
        if self.positions:
            x = x + self.positions(layout.position_ids)
        x = self.drop(x)
        for block in self.blocks:
            x = block(x, layout)
        if cache:
            cache.length += ids.shape[1]
        return self.norm(x)

    def _layout(self, time: int, position_ids: Tensor | None, cache: Cache | None) -> Layout:
        start = cache.length if cache else 0
        keys = torch.arange(start + time, device=self.device)
        queries = keys[start:]
        is_causal = position_ids is None and start == 0
        position_ids = queries[None] if position_ids is None else position_ids
        distance = queries[:, None] - keys  # [query, key]
        visible = (distance >= 0) & (distance <= position_ids[:, None, :, None])
        rotation = self.rotation(queries) if self.config.positions == "rotary" else None  # only distances matter
        bias = None
        if self.config.positions == "alibi":
            bias = -torch.tensor(self.config.slopes, device=self.device)[:, None, None] * distance
        return Layout(position_ids, visible, is_causal, rotation, cache, bias)

    def rotation(self, position_ids: Tensor) -> Rotation:
        width = int(self.config.head_width * self.config.rotary_share)
        wavelengths = self.config.rotary_base ** (torch.arange(0, width, 2, device=position_ids.device) / width)
        angles = position_ids[:, None] / wavelengths  # [time, rotated width / 2]
        return Rotation(angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1))


def _initial_scale(name: str, config: Architecture) -> float:
    if name in ("tokens.weight", "positions.weight"):
        return config.embedding_scale
    if name.endswith("taps"):
        return 1 / math.sqrt(3 * config.convolution)  # as PyTorch's convolutions have
    writes_to_stream = name.endswith(("out.weight", "down.weight"))
    return GPT2_SCALE / math.sqrt(2 * config.layers) if writes_to_stream else GPT2_SCALE
