"""Causal attention for narrow heads on a CPU, with its rotation, in fp32.

PyTorch's CPU kernel is tuned for wide heads and long contexts: at a few hundred tokens it computes every score, masked
or not, and computes them again for the gradient. This takes queries in blocks, skips the keys that a block cannot see,
and keeps the probabilities.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

_BLOCK = 64
_CONTEXTS = range(129, 513)
_WIDEST_HEAD = 32


def suits(x: Tensor, heads: int, cos: Tensor) -> bool:
    is_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    plain = x.is_cpu and is_fp32 and not torch.compiler.is_compiling()
    time, width = x.shape[1], x.shape[-1] // heads
    return plain and time in _CONTEXTS and width <= _WIDEST_HEAD and cos.shape[-1] == width


@cache
def _mask(start: int, stop: int) -> Tensor:
    """[query, key] for the queries from start to stop: 0 where a key can be seen."""
    return torch.full((stop - start, stop), -torch.inf, dtype=torch.float32).triu(start + 1)


def _blocks(time: int) -> list[tuple[int, int]]:
    """The last block, which sees every key, comes first."""
    return [(start, min(time, start + _BLOCK)) for start in reversed(range(0, time, _BLOCK))]


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, out: Tensor) -> None:
    torch.mul(x, cos, out=out)
    half = x.shape[-1] // 2
    out[..., :half].addcmul_(x[..., half:], sin[:, :half])
    out[..., half:].addcmul_(x[..., :half], sin[:, half:])


class SmallAttention(torch.autograd.Function):
    """From qkv [batch, time, 3, head, head width] to the mixed values [batch, time, head, head width].

    `visible` [batch, 1, query, key] may hide more keys than the future.
    """

    @staticmethod
    def forward(context: Any, qkv: Tensor, cos: Tensor, sin: Tensor, visible: Tensor | None) -> Tensor:
        batch, time, _, heads, width = qkv.shape
        by_head = qkv.permute(2, 0, 3, 1, 4)  # [3, batch, head, time, head width]
        packed = torch.empty(by_head.shape, dtype=qkv.dtype)
        _rotate(by_head[:2], cos, sin, out=packed[:2])
        packed[2] = by_head[2]
        q, k, v = packed.flatten(1, 2)  # each [batch × head, time, head width]

        mixed = qkv.new_empty(batch, time, heads, width)
        probabilities = []
        for start, stop in _blocks(time):
            if visible is None:
                scores = torch.baddbmm(_mask(start, stop), q[:, start:stop], k[:, :stop].mT, alpha=width**-0.5)
            else:
                scores = (q[:, start:stop] * width**-0.5) @ k[:, :stop].mT
                scores.unflatten(0, (batch, heads)).add_(torch.where(visible[..., start:stop, :stop], 0, -torch.inf))
            probabilities.append(scores.softmax(-1))  # [batch × head, block, stop]
            block = probabilities[-1] @ v[:, :stop]
            mixed[:, start:stop] = block.unflatten(0, (batch, heads)).transpose(1, 2)
        context.save_for_backward(packed, cos, sin, *probabilities)
        return mixed

    @staticmethod
    def backward(context: Any, mixed_grad: Tensor) -> tuple[Tensor, None, None, None]:
        packed, cos, sin, *probabilities = context.saved_tensors
        batch, time, heads, width = mixed_grad.shape
        q, k, v = packed.flatten(1, 2)
        out_grad = mixed_grad.transpose(1, 2).flatten(0, 1)  # [batch × head, time, head width]

        packed_grad = torch.empty_like(packed)
        q_grad, k_grad, v_grad = packed_grad.flatten(1, 2)
        for (start, stop), p in zip(_blocks(time), probabilities, strict=True):
            block_grad = out_grad[:, start:stop]
            score_grad = torch._softmax_backward_data(block_grad @ v[:, :stop].mT, p, -1, p.dtype)
            q_grad[:, start:stop] = score_grad @ k[:, :stop]
            if stop == time:
                torch.bmm(score_grad.mT, q[:, start:stop], out=k_grad)
                torch.bmm(p.mT, block_grad, out=v_grad)
            else:
                k_grad[:, :stop] += score_grad.mT @ q[:, start:stop]
                v_grad[:, :stop] += p.mT @ block_grad

        qkv_grad = packed.new_empty(batch, time, 3, heads, width)
        by_head = qkv_grad.permute(2, 0, 3, 1, 4)
        _rotate(packed_grad[:2], cos * width**-0.5, sin * -(width**-0.5), out=by_head[:2])  # back again
        by_head[2] = packed_grad[2]
        return qkv_grad, None, None, None
