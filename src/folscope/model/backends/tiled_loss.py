"""The output layer and its loss on a CPU, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

from folscope.model.backends.products import product

_TILE_ROWS, _TILE_COLUMNS = 1024, 2048


def tiled_loss(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    """Return the summed cross-entropy of the logits hidden [token, width] @ weight [vocabulary, width].T."""
    return _TiledLoss.apply(hidden, weight, targets)


class _TiledLoss(torch.autograd.Function):
    """The output layer, the full softmax and both gradients, in tiles that fit in the processor's cache."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        # A token's loss is the log of its normaliser, less the target's logit. The latter's gradients come first.
        hidden_grad = -weight[targets]  # [token, width]
        weight_grad = torch.zeros_like(weight).index_add_(0, targets, -hidden)  # [vocabulary, width]
        losses = (hidden * hidden_grad).sum(1)
        for first in range(0, len(hidden), _TILE_ROWS):
            rows = slice(first, first + _TILE_ROWS)
            losses[rows] += _log_normalisers(hidden[rows], weight, hidden_grad[rows], weight_grad)
        context.save_for_backward(hidden_grad, weight_grad)
        return losses.sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden_grad, weight_grad = context.saved_tensors
        return hidden_grad.mul_(scale), weight_grad.mul_(scale), None


def _log_normalisers(hidden: Tensor, weight: Tensor, hidden_grad: Tensor, weight_grad: Tensor) -> Tensor:
    """Each row's logsumexp over the vocabulary. The gradients of their sum are added to the two given."""
    parts, part_grads = weight.split(_TILE_COLUMNS), weight_grad.split(_TILE_COLUMNS)
    tiles, tops, totals = [], [], []
    for part in parts:
        logits = product(hidden, part.T)  # [token, part of the vocabulary]
        top = logits.amax(1, keepdim=True)
        tile = logits.sub_(top).exp_()
        tiles.append(tile)
        tops.append(top)
        totals.append(top + tile.sum(1, keepdim=True).log())
    total = torch.stack(totals).logsumexp(0)  # [token, 1]
    for tile, top, part, part_grad in zip(tiles, tops, parts, part_grads, strict=True):
        scale = (top - total).exp()  # the probabilities are tile * scale, but it is cheaper to scale the narrow factor
        hidden_grad.addcmul_(product(tile, part), scale)
        part_grad += product((hidden * scale).T, tile).T
    return total[:, 0]
