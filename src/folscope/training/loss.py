"""The summed next-token loss of a batch."""

import ctypes
import platform
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model.gpt import GPT
from folscope.model.products import product

_LOGITS_AT_ONCE = 1 << 22
_FEWEST_ROWS = 256


class Loss(nn.Module):
    """On a GPU the compiler fuses the softmax. On a CPU the logits are made and spent a few rows at a time."""

    def __init__(self, model: GPT) -> None:
        super().__init__()
        self.model = model

    def forward(self, rows: Tensor) -> Tensor:
        hidden, targets = self.model.hidden(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten()
        if rows.is_cuda or torch.compiler.is_compiling():
            return F.cross_entropy(F.linear(hidden, self.model.unembedding).float(), targets, reduction="sum")
        return _OutputLoss.apply(hidden, self.model.unembedding, targets)


class _OutputLoss(torch.autograd.Function):
    """The output layer, the full softmax and both gradients in one pass."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        to_hidden, to_weight, loss = torch.empty_like(hidden), weight.new_zeros(weight.T.shape), hidden.new_zeros(())
        rows = max(_FEWEST_ROWS, _LOGITS_AT_ONCE // len(weight))
        for own, wanted, out in zip(
            hidden.split(rows), targets[:, None].split(rows), to_hidden.split(rows), strict=True
        ):
            scores = product(own, weight.T).float()
            torch.log_softmax(scores, 1, out=scores)
            loss -= scores.gather(1, wanted).sum()
            scores.exp_().scatter_add_(1, wanted, scores.new_full(wanted.shape, -1.0))
            out.copy_(product(scores, weight))
            to_weight += product(own.T, scores)
        context.save_for_backward(to_hidden, to_weight)
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, Tensor, None]:
        to_hidden, to_weight = context.saved_tensors
        return to_hidden.mul_(scale), to_weight.mul_(scale).T, None


def keep_freed_memory() -> None:
    """glibc gives each large buffer back to the system, which then has to zero it again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)
