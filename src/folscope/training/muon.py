"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal.

The update is that of `torch.optim.Muon`. That one iterates on one matrix at a time and always in bf16, which is
very slow on a CPU without bf16 instructions. Ours takes all matrices of a shape together, in training's precision.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
_A, _B, _C = 3.4445, -4.7750, 2.0315  # each iteration maps a singular value s to As + Bs³ + Cs⁵
_ITERATIONS = 5
_SMALLEST_NORM = 1e-7


def orthogonalised(updates: Tensor) -> Tensor:
    """Newton-Schulz iterations on [matrix, rows, columns]. They move every singular value to about 1."""
    tall = updates.shape[1] > updates.shape[2]
    x = updates.mT if tall else updates
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=_SMALLEST_NORM)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT  # [matrix, short side, short side]
        polynomial = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
        polynomial.diagonal(dim1=1, dim2=2).add_(_A)
        x = polynomial @ x
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights, rate = group["params"], group["lr"]
            rows, columns = weights[0].shape
            updates = torch.stack([self._nesterov(weight) for weight in weights])
            for weight, update in zip(weights, orthogonalised(updates.to(self.dtype)), strict=True):
                weight.mul_(1 - rate * group["weight_decay"])
                weight.add_(update, alpha=-rate * math.sqrt(max(1, rows / columns)))

    def _nesterov(self, weight: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        assert weight.grad is not None
        state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
        return weight.grad.lerp(state["momentum"], MOMENTUM)
