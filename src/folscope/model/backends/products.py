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
