"""Quicker forms of the model and its modules. They have the same weights and results, but no second derivatives."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model import kernels as fused
from folscope.model import threads
from folscope.model.gpt import GPT, Attention, Block, Layout, ShortConvolution
from folscope.model.kernels import Kernels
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
    """On a CPU in fp32, with no hooks: all but the matrix products is done by `kernels.c`."""

    @property
    def runs_kernels(self) -> bool:
        weight = self.tokens.weight
        is_plain_fp32 = weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        return weight.is_cpu and is_plain_fp32 and not self.is_hooked and self.kernels is not None

    def hidden_at(self, ids: Tensor, wanted: Tensor, places: Tensor | None = None) -> Tensor:
        if not self.runs_kernels:
            return super().hidden_at(ids, wanted, places)
        places = (torch.arange(ids.shape[1]).expand_as(ids) if places is None else places).contiguous().flatten()
        if int(places.max()) >= self.config.context:
            return super().hidden_at(ids, wanted, places.view_as(ids))
        x = self.tokens(ids.flatten())  # [token, width]
        if self.positions:
            x = x + self.positions(places)
        for block in self.layers:
            qkv = block.attention.qkv(self.normed(x, block.attention_norm, block.attention_convolution, places))
            z = fused.Attention.apply(self.kernels, qkv, places, self.turns, self.slopes)
            if block is self.layers[-1]:  # no later token reads the rest of it
                kept, wanted = _with_predecessors(wanted, self.config.convolution)
                x, z, places = x.index_select(0, kept), z.index_select(0, kept), places[kept]
            x = x + block.attention.out(z)
            x = x + self.mlp(block, self.normed(x, block.mlp_norm, block.mlp_convolution, places))
        return self.norm(x.index_select(0, wanted))

    def normed(self, x: Tensor, norm: nn.LayerNorm, convolution: ShortConvolution | None, places: Tensor) -> Tensor:
        gains = norm.weight * (convolution.taps + self._identity if convolution else self._identity)  # [tap, width]
        return fused.Norm.apply(self.kernels, x, gains, places, self._epsilon)

    def mlp(self, block: Block, x: Tensor) -> Tensor:
        return block.down(fused.Activation.apply(self.kernels, self.config.activation, block.up(x)))

    @cached_property
    def slopes(self) -> Tensor:
        return torch.tensor(self.config.slopes, dtype=torch.float32)

    @cached_property
    def kernels(self) -> Kernels | None:
        return fused.kernels_for(self.config)

    @cached_property
    def _identity(self) -> Tensor:
        """The taps of a convolution that changes nothing: [tap, 1]."""
        return torch.eye(max(1, self.config.convolution), 1, dtype=torch.float32)

    @cached_property
    def _epsilon(self) -> Tensor:
        return torch.tensor(self.config.epsilon, dtype=torch.float32)

    @cached_property
    def turns(self) -> Tensor:
        """[place, cosine or sine, head width]. With other positions, every angle is 0."""
        places = torch.arange(self.config.context)
        return torch.stack(self._rotation(places if self.config.positions == "rotary" else 0 * places), 1).float()


def _with_predecessors(wanted: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """The tokens that a convolution reads for the wanted ones, in order, and where the wanted ones are among them."""
    read = (wanted - torch.arange(max(1, taps))[:, None]).clamp(min=0)  # [tap, wanted]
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
