"""Decoding with a small model's kernels. Each text has its own cache, so no work is spent on padding."""

import torch
from torch import Tensor, nn

from folscope.model.fast import SmallGPT
from folscope.model.gpt import ShortConvolution


class Decoder:
    """For a model whose `runs_kernels` is true. No text may go beyond `capacity` places, or the context."""

    def __init__(self, model: SmallGPT, texts: int, capacity: int) -> None:
        config = model.config
        self.model = model
        self.capacity = capacity + -capacity % 8
        self.caches = torch.zeros(config.layers, 2, texts, self.capacity * config.width)  # keys, and values
        self.lookback = torch.arange(1 - max(1, config.convolution), 1)  # [tap], from the earliest
        self.recent: dict[nn.Module, Tensor] = {}  # each norm's last inputs: [text, tap, width]

    def read_prompts(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """From all the prompts end to end, to what the output layer reads after each: [text, width]."""
        texts, ends = torch.repeat_interleave(lengths), lengths.cumsum(0)
        places = torch.arange(len(ids)) - (ends - lengths)[texts]
        return self._hidden(ids, texts, places, ends - 1)

    def read_next(self, ids: Tensor, texts: Tensor, places: Tensor) -> Tensor:
        """One more token of each of these texts."""
        return self._hidden(ids, texts, places, None)

    def _hidden(self, ids: Tensor, texts: Tensor, places: Tensor, last: Tensor | None) -> Tensor:
        model, run = self.model, self.model.kernels
        assert run and int(places.max()) < min(self.capacity, model.config.context)

        def normed(x: Tensor, norm: nn.LayerNorm, convolution: ShortConvolution | None) -> Tensor:
            if convolution and last is not None:
                self.recent[norm] = x[(last[:, None] + self.lookback).clamp(min=0)]
            elif convolution:
                window = self.recent[norm][texts] = torch.cat([self.recent[norm][texts, 1:], x[:, None]], 1)
                its_places = (places[:, None] + self.lookback).clamp(min=0).flatten()
                return model.normed(window.flatten(0, 1), norm, convolution, its_places).view_as(window)[:, -1]
            return model.normed(x, norm, convolution, places)

        x = model.tokens(ids)  # [token, width]
        if model.positions:
            x = x + model.positions(places)
        for block, (keys, values) in zip(model.layers, self.caches, strict=True):
            qkv = block.attention.qkv(normed(x, block.attention_norm, block.attention_convolution))
            z, scores = torch.empty_like(x), x.new_empty(self.capacity)
            positions = texts, places, model.turns, model.slopes
            run("cached_attention", len(x), self.capacity, *positions, qkv, keys, values, scores, z)
            x = x + block.attention.out(z)
            x = x + model.mlp(block, normed(x, block.mlp_norm, block.mlp_convolution))
        return model.norm(x if last is None else x[last])
