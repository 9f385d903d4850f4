"""Decoding with a small model's kernels. Each text has its own cache, so no work is spent on padding."""

import torch
from torch import Tensor

from folscope.model.fast import SmallGPT

_TOKENS_AT_ONCE = 384  # more would spill out of the processor's cache


class Decoder:
    """For a model whose `runs_kernels` is true. No text may go beyond `capacity` places, or the context."""

    def __init__(self, model: SmallGPT, texts: int, capacity: int) -> None:
        config = model.config
        self.model = model
        self.capacity = capacity + -capacity % 8
        self.weights = model.block_weights
        keys, values = torch.zeros(2, config.layers, texts, self.capacity * config.width)
        recent = torch.zeros(config.layers, 2, texts, max(1, config.convolution), config.width)  # of each norm
        self.cache = texts, self.capacity, keys, values, recent, torch.empty(self.capacity)

    def read_prompts(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """From all the prompts end to end, to what the output layer reads after each: [text, width]."""
        texts, ends = torch.repeat_interleave(lengths), lengths.cumsum(0)
        places = torch.arange(len(ids)) - (ends - lengths)[texts]
        pieces = zip(*(tensor.split(_TOKENS_AT_ONCE) for tensor in (ids, texts, places)), strict=True)
        return self.model.norm(torch.cat([self._stream(*piece) for piece in pieces])[ends - 1])

    def read_next(self, ids: Tensor, texts: Tensor, places: Tensor) -> Tensor:
        """One more token of each of these texts."""
        return self.model.norm(self._stream(ids, texts, places))

    def _stream(self, ids: Tensor, texts: Tensor, places: Tensor) -> Tensor:
        model, run = self.model, self.model.kernels
        assert run and int(places.max()) < min(self.capacity, model.config.context)
        x = model.embedded(ids, places).detach()  # [token, width]
        memory = x.new_empty(run("memory_for", len(x), 1))
        run("decode", self.weights, model.position_tables, self.cache, len(x), texts, places, memory, x)
        return x
