"""Faster ways to run our GPT in PyTorch alone. They have no second derivatives."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from types import MethodType

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model.backends import threads
from folscope.model.backends.backend import IGNORED, Backend, NextLogits, R, T
from folscope.model.backends.products import ONEDNN, onednn_linear, product, tiled_loss
from folscope.model.gpt import GPT, Attention
from folscope.model.layout import Cache, Layout
from folscope.model.models import architecture_of

_FULL_ENOUGH = 0.6  # of a decoding batch's rows. Below this share, those that have ended leave it


class CachingBackend(Backend):
    """Runs the model's own blocks, but decodes with a cache and forms only the logits that are wanted."""

    model: GPT

    @property
    def network(self) -> GPT:
        return self.model

    def hidden_at(self, ids: Tensor, wanted: Tensor, position_ids: Tensor | None) -> Tensor:
        """Return what the output layer reads at the `wanted` indices of the flattened batch: [wanted, width]."""
        return self.network.hidden(ids, position_ids).flatten(0, 1).index_select(0, wanted)

    def logits(self, ids: Tensor, wanted: Tensor, position_ids: Tensor | None = None) -> Tensor:
        hidden = self.hidden_at(ids, wanted, position_ids)
        output = self.model.unembedding.T  # [width, vocabulary]
        return hidden @ output if torch.is_grad_enabled() else product(hidden, output)

    def loss(self, ids: Tensor, targets: Tensor, position_ids: Tensor | None = None) -> Tensor:
        """Make the logits a tile at a time in fp32 on a CPU. On a GPU, the compiler fuses the softmax."""
        targets = targets.flatten()
        if ids.is_cuda or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            hidden = self.network.hidden(ids, position_ids).flatten(0, 1)  # [batch × time, width]
            logits = F.linear(hidden, self.model.unembedding).float()
            return F.cross_entropy(logits, targets, ignore_index=IGNORED, reduction="sum")
        scored = (targets != IGNORED).nonzero()[:, 0]
        return tiled_loss(self.hidden_at(ids, scored, position_ids), self.model.unembedding, targets[scored])

    def next_logits(self, texts: list[list[int]], writing: set[int], longest: int) -> NextLogits:
        """Read the distinct prompts at once, behind padding that they cannot see, and then a token of each text."""
        network, in_batch = self.network, sorted(writing)
        prompts, copies = distinct_texts(texts, in_batch)
        lengths = torch.tensor(list(map(len, prompts)), device=self.device)
        width = int(lengths.max())
        ids = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=self.device)
        position_ids = (torch.arange(-width, 0, device=self.device) + lengths[:, None]).clamp(min=0)  # [prompt, width]
        cache = Cache(width + longest - int(lengths.min()))
        hidden = network.hidden(ids, position_ids, cache)[copies, -1]  # [row, width]
        position_ids = position_ids[copies]
        if len(prompts) < len(in_batch):
            cache.keep(copies.to(self.device))
        while True:
            rows = [row for row, number in enumerate(in_batch) if number in writing]
            yield sorted(writing), hidden[rows] @ self.model.unembedding.T
            if not writing:
                return
            if len(writing) < _FULL_ENOUGH * len(in_batch):
                kept = torch.tensor([number in writing for number in in_batch], device=self.device)
                in_batch, position_ids = sorted(writing), position_ids[kept]
                cache.keep(kept)
            ids = torch.tensor([texts[number][-1:] for number in in_batch], device=self.device)
            position_ids = (position_ids[:, -1:] + 1).clamp(max=self.context - 1)
            hidden = network.hidden(ids, position_ids, cache)[:, -1]

    def thread_pool(self) -> AbstractContextManager[None]:
        is_suited = (
            self.device.type == "cpu" and self.model.config.is_small and not architecture_of(self.model).users_code
        )
        return threads.thread_pool() if is_suited else nullcontext()

    def parallel_map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Call hooks in turn, since they may keep what they see."""
        return map(function, items) if self.model.is_hooked else threads.parallel_map(function, items)


class FusedBackend(CachingBackend):
    """Runs a twin of the model, which shares its weights but has fused attention and quicker products."""

    def __init__(self, model: GPT) -> None:
        super().__init__(model)
        if model.training:
            _ = self._twin  # the compiler cannot make it

    @cached_property
    def _twin(self) -> GPT:
        twin = copy.deepcopy(self.model, memo={id(weight): weight for weight in self.model.parameters()})
        for module in twin.blocks.modules():
            if type(module) is Attention:
                vars(module)["attend"] = MethodType(_fused_attention, module)
            if type(module) is nn.Linear and ONEDNN:
                vars(module)["forward"] = MethodType(onednn_linear, module)
        return twin

    @property
    def network(self) -> GPT:
        if torch.compiler.is_compiling():
            return self._twin
        if self.model.is_hooked:
            return self.model
        return self._twin if self._twin.training == self.model.training else self._twin.train(self.model.training)


def distinct_texts(texts: list[list[int]], numbers: list[int]) -> tuple[list[tuple[int, ...]], Tensor]:
    """Return the distinct ones among these texts, and which of those each text is."""
    rows: dict[tuple[int, ...], int] = {}
    copies = [rows.setdefault(tuple(texts[number]), len(rows)) for number in numbers]
    return list(rows), torch.tensor(copies)


def _fused_attention(attention: Attention, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
    is_decoding_on_cpu = q.shape[-2] == 1 and q.is_cpu  # where the fused kernel is the slower
    if is_decoding_on_cpu or layout.bias is not None:
        return Attention.attend(attention, q, k, v, layout)
    mask = None if layout.is_causal else layout.visible
    dropout = attention.drop.p if attention.training else 0.0
    return F.scaled_dot_product_attention(q, k, v, mask, dropout, layout.is_causal)
