"""Quicker forms of the model's modules. They have the same weights and results, but no second derivatives."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model import small_attention
from folscope.model.gpt import GPT, Attention, Layout, ShortConvolution, SquaredReLU
from folscope.model.products import FastLinear


class FusedAttention(Attention):
    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        rotation = layout.rotation
        is_plain_training = self.training and not self.drop.p and not layout.cache
        if is_plain_training and rotation and small_attention.suits(x, self.heads, rotation.cos):
            qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1))
            visible = None if layout.is_causal else layout.visible
            return self.out(small_attention.SmallAttention.apply(qkv, *rotation, visible).flatten(2))
        return super().forward(x, layout)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        is_decoding_on_cpu = q.shape[-2] == 1 and q.is_cpu  # where the fused kernel is the slower
        if is_decoding_on_cpu or self.hook_pattern._forward_hooks:  # that kernel never forms the pattern
            return super().attend(q, k, v, layout)
        mask = None if layout.is_causal else layout.visible
        return F.scaled_dot_product_attention(q, k, v, mask, self.drop.p if self.training else 0.0, layout.is_causal)


class FusedConvolution(ShortConvolution):
    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        if layout.cache or torch.compiler.is_compiling():
            return super().forward(x, layout)
        places = layout.places.expand(x.shape[:2]).flatten()
        return _Convolution.apply(x.flatten(0, 1), self.taps, places).view_as(x)


class _Convolution(torch.autograd.Function):
    """On [token, width]. It shifts the whole batch at once, and then takes back what crossed into another example."""

    @staticmethod
    def forward(context: Any, x: Tensor, taps: Tensor, places: Tensor) -> Tensor:
        mixed = x * (1 + taps[0])
        crossings = [(places[distance:] < distance).nonzero()[:, 0] for distance in range(1, len(taps))]
        for distance, sources in enumerate(crossings, 1):
            before = mixed[sources + distance]
            mixed[distance:].addcmul_(x[:-distance], taps[distance])
            mixed[sources + distance] = before
        context.save_for_backward(x, taps, *crossings)
        return mixed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, taps, *crossings = context.saved_tensors
        x_gradient = gradient * (1 + taps[0])
        tap_gradients = [(gradient * x).sum(0)]
        for distance, sources in enumerate(crossings, 1):
            arriving = gradient[distance:].index_fill(0, sources, 0)  # [token - distance, width]
            x_gradient[:-distance].addcmul_(arriving, taps[distance])
            tap_gradients.append(arriving.mul_(x[:-distance]).sum(0))
        return x_gradient, torch.stack(tap_gradients), None


class FusedSquaredReLU(SquaredReLU):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if torch.compiler.is_compiling() else _SquaredReLU.apply(x)


class _SquaredReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        positive = x.relu()
        context.save_for_backward(positive)
        return positive * positive

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (positive,) = context.saved_tensors
        return torch.addcmul(gradient.new_zeros(()), gradient, positive, value=2)


_FASTER = {
    Attention: FusedAttention,
    ShortConvolution: FusedConvolution,
    SquaredReLU: FusedSquaredReLU,
    nn.Linear: FastLinear,
}


def accelerated(model: GPT) -> GPT:
    """The same object, with each module that has a quicker subclass changed to it."""
    for module in model.blocks.modules():
        module.__class__ = _FASTER.get(type(module), type(module))
    return model
