"""Quicker forms of the model and its modules. They have the same weights and results, but no second derivatives."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from folscope.model import threads
from folscope.model.gpt import GPT, Attention, Layout
from folscope.model.kernels import Kernels, kernels_for
from folscope.model.products import FastLinear


class FusedAttention(Attention):
    def attend(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        is_decoding_on_cpu = q.shape[-2] == 1 and q.is_cpu  # where the fused kernel is the slower
        if (
            is_decoding_on_cpu or layout.bias is not None or self.hook_pattern._forward_hooks
        ):  # that kernel never forms the pattern
            return super().attend(q, k, v, layout)
        mask = None if layout.is_causal else layout.visible
        return F.scaled_dot_product_attention(q, k, v, mask, self.drop.p if self.training else 0.0, layout.is_causal)


class SmallGPT(GPT):
    """On a CPU in fp32, with no hooks: its blocks are run by `c/blocks.c`."""

    @property
    def runs_kernels(self) -> bool:
        weight = self.tokens.weight
        is_plain_fp32 = weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        return weight.is_cpu and is_plain_fp32 and not self.is_hooked and self.kernels is not None

    def hidden_at(self, ids: Tensor, wanted: Tensor, places: Tensor | None = None) -> Tensor:
        if not self.runs_kernels:
            return super().hidden_at(ids, wanted, places)
        places = (torch.arange(ids.shape[1]).expand_as(ids) if places is None else places).contiguous().flatten().long()
        if int(places.max()) >= self.config.context:
            return super().hidden_at(ids, wanted, places.view_as(ids))
        kept, among_kept = _with_predecessors(wanted, self.config.convolution)
        x = self.embedded(ids.flatten(), places)  # [token, width]
        x = _Blocks.apply(self, torch.is_grad_enabled(), places, kept, x, *self.block_weights)  # [kept, width]
        return self.norm(x.index_select(0, among_kept))

    def embedded(self, ids: Tensor, places: Tensor) -> Tensor:
        return self.tokens(ids) + self.positions(places) if self.positions else self.tokens(ids)

    @property
    def block_weights(self) -> list[Tensor]:
        """In the order of the kernels' `Block`."""
        weights: list[Tensor] = []
        for block in self.layers:
            norms = [(block.attention_norm, block.attention_convolution), (block.mlp_norm, block.mlp_convolution)]
            for norm, convolution in norms:
                weights += [norm.weight, convolution.taps] if convolution else [norm.weight]
            weights += [layer.weight for layer in (block.attention.qkv, block.attention.out, block.up, block.down)]
        return [weight.contiguous() for weight in weights]

    @property
    def kernels(self) -> Kernels | None:
        """Not kept on the model, which could then not be copied."""
        return kernels_for(self.config)

    @cached_property
    def position_tables(self) -> tuple[Tensor, Tensor]:
        """The rotation [place, cosine or sine, head width], by angles of 0 if there is none, and ALiBi's slopes."""
        places = torch.arange(self.config.context)
        turns = torch.stack(self._rotation(places if self.config.positions == "rotary" else 0 * places), 1)
        return turns.float(), torch.tensor(self.config.slopes, dtype=torch.float32)


class _Blocks(torch.autograd.Function):
    """From the embeddings [token, width] to the last residual stream of the kept tokens."""

    @staticmethod
    def forward(
        context: Any, model: SmallGPT, saves: bool, places: Tensor, kept: Tensor, x: Tensor, *weights: Tensor
    ) -> Tensor:
        run = model.kernels
        assert run
        batch = len(x), len(kept), places, kept, places[kept]
        memory = x.new_empty(run("memory_for", len(x), model.config.layers if saves else 1))
        x = x.clone()
        run("forward", weights, model.position_tables, batch, int(saves), memory, x)
        context.model, context.batch = model, batch
        context.save_for_backward(memory, *weights)
        return x[: len(kept)]

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_kept: Tensor) -> tuple[Tensor | None, ...]:
        model, batch, (memory, *weights) = context.model, context.batch, context.saved_tensors
        dx = of_kept.new_empty(batch[0], model.config.width)  # [token, width]
        dx[: len(of_kept)] = of_kept
        gradients = list(map(torch.zeros_like, weights))
        model.kernels("backward", weights, model.position_tables, batch, memory, dx, gradients)
        return None, None, None, None, dx, *gradients


def _with_predecessors(wanted: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """The tokens that a convolution reads for the wanted ones, in order, and where the wanted ones are among them."""
    read = (wanted.long() - torch.arange(max(1, taps))[:, None]).clamp(min=0)  # [tap, wanted]
    kept, among_kept = read.unique(return_inverse=True)
    return kept, among_kept[0]


_FASTER = {Attention: FusedAttention, nn.Linear: FastLinear}


def accelerated(model: GPT) -> GPT:
    """The same object, with each module that has a quicker subclass changed to it."""
    for module in model.blocks.modules():
        module.__class__ = _FASTER.get(type(module), type(module))
    if model.device.type == "cpu" and threads.is_small(model.config):
        model.__class__ = SmallGPT
    return model
