"""A small GPT on a CPU, with its blocks run by `c/blocks.c`. There are no second derivatives."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from folscope.model.architecture import alibi_slopes
from folscope.model.backends.backend import NextLogits
from folscope.model.backends.kernels import Kernels, built
from folscope.model.backends.torch_backends import FusedBackend, distinct_texts
from folscope.model.gpt import GPT, Attention
from folscope.model.layers.cursor import AlibiCursor, Cursor
from folscope.model.layers.recurrent import LSTM
from folscope.model.layers.stick_breaking import OFFSET, StickBreaking

_COMPILED_IN = ("layers", "width", "hidden", "convolution", "activation", "epsilon")
_KINDS = {Attention: "ATTENTION", StickBreaking: "STICK", Cursor: "CURSOR", AlibiCursor: "ALIBI_CURSOR", LSTM: "LSTM"}
_TOKENS_AT_ONCE = 384  # of prompts. More would spill out of the processor's cache


def obstacle(model: GPT) -> str | None:
    """Say why the kernels cannot run this model, or return None if they can."""
    config = model.config
    causes = {
        "it is not on a CPU": model.device.type != "cpu",
        "it has a mixer that is not built in": any(type(block.attention) not in _KINDS for block in model.layers),
        "it is too large to gain from them": not config.is_small,
        "it has biases": config.bias,
        "it has dropout": any(isinstance(module, nn.Dropout) and module.p for module in model.modules()),
        "its blocks are not of our kind": config.parallel or config.rotary_share != 1 or config.gelu != "none",
        "the widths of its heads and MLPs are not multiples of 8": config.head_width % 8 or config.hidden % 8,
    }
    cause = next((cause for cause, holds in causes.items() if holds), None)
    return cause or (None if _kernels_for(model) else "they could not be built")


def _kernels_for(model: GPT) -> Kernels | None:
    shape = {key.upper(): getattr(model.config, key) for key in _COMPILED_IN}
    mixers = ",".join(_KINDS[type(block.attention)] for block in model.layers)
    return built("blocks.c", HEAD=model.config.head_width, MIXERS=mixers, OFFSET=f"{OFFSET}f", **shape)


class CBackend(FusedBackend):
    """Runs a model that has no `obstacle`. With hooks, or in bf16, it leaves the work to PyTorch."""

    name = "c"

    def __init__(self, model: GPT) -> None:
        super().__init__(model)
        kernels = _kernels_for(model)
        assert kernels is not None
        self.kernels = kernels

    @property
    def _can_run(self) -> bool:
        return not (torch.is_autocast_enabled("cpu") or self.model.is_hooked)

    def hidden_at(self, ids: Tensor, wanted: Tensor, position_ids: Tensor | None) -> Tensor:
        positions = torch.arange(ids.shape[1]).expand_as(ids) if position_ids is None else position_ids
        positions = positions.contiguous().flatten().long()  # [token]
        if self._can_run and int(positions.max()) < self.context:
            kept, among_kept = _with_predecessors(wanted, self.model.config.convolution)
            x = self._embedded(ids.flatten(), positions)  # [token, width]
            x = _Blocks.apply(self, torch.is_grad_enabled(), positions, kept, x, *self._weights())  # [kept, width]
            if x.detach().sum().isfinite():  # in the kernels' one long row, a NaN would reach its neighbours
                return self.model.norm(x.index_select(0, among_kept))
        return super().hidden_at(ids, wanted, position_ids)

    def next_logits(self, texts: list[list[int]], writing: set[int], longest: int) -> NextLogits:
        """Give each text a cache of its own, so that no work is spent on padding."""
        if not self._can_run:
            yield from super().next_logits(texts, writing, longest)
            return
        config, weights, numbers = self.model.config, self._weights(), sorted(writing)
        capacity = longest + -longest % 8
        keys, values = torch.from_numpy(np.zeros((2, config.layers, len(texts), capacity * config.width), np.float32))
        cursors = torch.empty(config.layers, len(texts), config.heads * capacity)
        recent = torch.zeros(config.layers, 2, len(texts), max(1, config.convolution), config.width)  # of each norm
        cache = len(texts), capacity, keys, values, cursors, recent, torch.zeros(capacity)

        def read(tokens: Tensor) -> Tensor:
            ids, owners, positions = tokens.T.contiguous()  # each [token]
            assert int(positions.max()) < min(capacity, self.context)
            x = self._embedded(ids, positions).detach()  # [token, width]
            memory = x.new_empty(self.kernels("memory_for", len(x), 0))
            self.kernels("decode", weights, self.position_tables, cache, len(x), owners, positions, memory, x)
            return x

        prompts, copies = distinct_texts(texts, numbers)
        readers = dict(zip(copies.tolist(), numbers, strict=True))  # one text reads each prompt, for all that have it
        tokens = [(token, readers[row], at) for row, prompt in enumerate(prompts) for at, token in enumerate(prompt)]
        ends = torch.tensor(list(map(len, prompts))).cumsum(0)
        x = torch.cat([read(piece) for piece in torch.tensor(tokens).split(_TOKENS_AT_ONCE)])[ends[copies] - 1]
        for number, row in zip(numbers, copies.tolist(), strict=True):
            if (reader := readers[row]) != number:
                for stored in (keys, values, cursors, recent.transpose(1, 2)):
                    stored[:, number] = stored[:, reader]
        while True:
            yield numbers, self.model.norm(x) @ self.model.unembedding.T
            if not (numbers := sorted(writing)):
                return
            x = read(torch.tensor([(texts[number][-1], number, len(texts[number]) - 1) for number in numbers]))

    def _embedded(self, ids: Tensor, positions: Tensor) -> Tensor:
        model = self.model
        return model.tokens(ids) + model.positions(positions) if model.positions else model.tokens(ids)

    def _weights(self) -> list[Tensor | None]:
        """List the blocks' weights in the order of the kernels' `Block`, with None for what a block lacks."""
        weights: list[Tensor | None] = []
        for block in self.model.layers:
            mixer, mlp = block.attention, [block.up.weight, block.down.weight] if block.has_mlp else [None, None]
            norms = [(block.attention_norm, block.attention_convolution)]
            norms += [(block.mlp_norm, block.mlp_convolution)] if block.has_mlp else norms  # those are not read
            for norm, convolution in norms:
                weights += [norm.weight, convolution.taps] if convolution else [norm.weight]
            further: list[Tensor | None]
            if isinstance(mixer, LSTM):
                lstm = dict(mixer.lstm.named_parameters())
                first, further = lstm["weight_ih_l0"], [lstm["weight_hh_l0"].T, lstm["bias_ih_l0"] + lstm["bias_hh_l0"]]
            else:
                first = mixer.qkv.weight
                further = [mixer.gate.weight, mixer.gate.bias] if isinstance(mixer, Cursor) else [None, None]
            weights += [first, mixer.out.weight, *mlp, *further]
        return [weight if weight is None else weight.contiguous() for weight in weights]

    @cached_property
    def position_tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rotation [position, cosine or sine, head width], by angles of 0 if there is none, and ALiBi's slopes."""
        config = self.model.config
        positions = torch.arange(self.context if any(block.has_attention for block in self.model.layers) else 1)
        turns = torch.stack(self.model.rotation(positions if config.positions == "rotary" else 0 * positions), 1)
        slopes = (torch.tensor(its, dtype=torch.float32) for its in (config.slopes, alibi_slopes(config.heads)))
        return turns.float(), next(slopes), next(slopes)


class _Blocks(torch.autograd.Function):
    """All the blocks, from the embeddings [token, width] to the last residual stream of the kept tokens."""

    @staticmethod
    def forward(
        context: Any, backend: CBackend, saves: bool, positions: Tensor, kept: Tensor, x: Tensor, *weights: Any
    ) -> Tensor:
        batch = len(x), len(kept), positions, kept, positions[kept]
        memory = x.new_empty(backend.kernels("memory_for", len(x), int(saves)))
        x = x.clone()
        backend.kernels("forward", weights, backend.position_tables, batch, int(saves), memory, x)
        context.backend, context.batch = backend, batch
        context.save_for_backward(memory, *weights)
        return x[: len(kept)]

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_kept: Tensor) -> tuple[Tensor | None, ...]:
        backend, batch, (memory, *weights) = context.backend, context.batch, context.saved_tensors
        dx = of_kept.new_empty(batch[0], of_kept.shape[1])  # [token, width]
        dx[: len(of_kept)] = of_kept
        gradients = [weight if weight is None else torch.zeros_like(weight) for weight in weights]
        backend.kernels("backward", weights, backend.position_tables, batch, memory, dx, gradients)
        return None, None, None, None, dx, *gradients


def _with_predecessors(wanted: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """Return the tokens that a convolution reads for the wanted ones, and where the wanted ones are among them."""
    read = (wanted.long() - torch.arange(max(1, taps))[:, None]).clamp(min=0)  # [tap, wanted]
    kept, among_kept = read.unique(return_inverse=True)
    return kept, among_kept[0]
