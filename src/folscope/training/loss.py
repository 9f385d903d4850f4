"""The summed next-token loss of a batch."""

import ctypes
import platform
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model.gpt import GPT
from folscope.model.products import product

_ROWS, _COLUMNS = 1024, 2048


class Loss(nn.Module):
    """On a GPU the compiler fuses the softmax. In fp32 on a CPU, the logits are made and spent a tile at a time."""

    def __init__(self, model: GPT) -> None:
        super().__init__()
        self.model = model

    def forward(self, rows: Tensor) -> Tensor:
        hidden, targets = self.model.hidden(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten()
        if rows.is_cuda or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            return F.cross_entropy(F.linear(hidden, self.model.unembedding).float(), targets, reduction="sum")
        return _OutputLoss.apply(hidden, self.model.unembedding, targets)


class _OutputLoss(torch.autograd.Function):
    """The output layer, the full softmax and both gradients, in tiles that fit in the processor's cache."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        # A token's loss is the log of its normaliser, less the target's logit. The latter's gradients come first.
        to_hidden, to_weight = -weight[targets], torch.zeros_like(weight).index_add_(0, targets, -hidden)
        losses = (hidden * to_hidden).sum(1)
        for own, to_own, own_losses in zip(*(x.split(_ROWS) for x in (hidden, to_hidden, losses)), strict=True):
            own_losses += _log_normalisers(own, weight, to_own, to_weight)
        context.save_for_backward(to_hidden, to_weight)
        return losses.sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, Tensor, None]:
        to_hidden, to_weight = context.saved_tensors
        return to_hidden.mul_(scale), to_weight.mul_(scale), None


def _log_normalisers(hidden: Tensor, weight: Tensor, to_hidden: Tensor, to_weight: Tensor) -> Tensor:
    """Each row's logsumexp over the vocabulary. The gradients of their sum are added to `to_hidden` and `to_weight`."""
    tiles, tops, totals = [], [], []
    for part in weight.split(_COLUMNS):
        logits = product(hidden, part.T)
        tops.append(logits.amax(1, keepdim=True))
        tiles.append(logits.sub_(tops[-1]).exp_())
        totals.append(tops[-1] + tiles[-1].sum(1, keepdim=True).log())
    total = torch.stack(totals).logsumexp(0)
    for tile, top, part, to_part in zip(tiles, tops, weight.split(_COLUMNS), to_weight.split(_COLUMNS), strict=True):
        scale = (top - total).exp()  # the probabilities are tile * scale, but it is cheaper to scale the narrow factor
        to_hidden.addcmul_(product(tile, part), scale)
        to_part += product((hidden * scale).T, tile).T
    return total[:, 0]


def keep_freed_memory() -> None:
    """glibc gives each large buffer back to the system, which then has to zero it again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)
