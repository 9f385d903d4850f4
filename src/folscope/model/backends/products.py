"""Matrix products. PyTorch sends fp32 ones to MKL, which on AMD with AVX-512 is half as fast as oneDNN."""

from typing import Any

import torch
from torch import Tensor, nn

CPU_FEATURES = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
ONEDNN = (
    "AMD" in CPU_FEATURES.get("cpu_name", "")
    and CPU_FEATURES.get("avx512_f", False)
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
CPU_HAS_BF16 = any(CPU_FEATURES.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
_FEWEST_ROWS = 64  # below this, oneDNN's set-up costs more than it saves
_TILE_ROWS, _TILE_COLUMNS = 1024, 2048


def _suits_onednn(x: Tensor) -> bool:
    plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    return ONEDNN and plain and x.is_cpu and x.dtype == torch.float32 and x.numel() >= _FEWEST_ROWS * x.shape[-1]


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b for a matrix b, where no gradient is wanted."""
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "") if _suits_onednn(a) else a @ b


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return product(x, weight.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = context.saved_tensors
        rows, gradients = x.flatten(0, -2), gradient.flatten(0, -2).contiguous()
        # The first factor is copied when it is transposed, so the narrower one goes first.
        to_weight = product(rows.T, gradients).T if len(weight) > x.shape[-1] else product(gradients.T, rows)
        return product(gradients, weight).view_as(x), to_weight


def onednn_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """Apply a layer with oneDNN in training. Otherwise use PyTorch's product, whose long sums round a little less."""
    if not (layer.training and _suits_onednn(x)):
        return nn.Linear.forward(layer, x)
    y = _Product.apply(x, layer.weight)
    return y if layer.bias is None else y + layer.bias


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
    """Return each row's logsumexp over the vocabulary, and add the gradients of their sum to the two given."""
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
