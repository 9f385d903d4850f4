"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal.

The update is that of `torch.optim.Muon`. That one always iterates in bf16, which is very slow on a CPU without bf16
instructions. Ours iterates in training's precision, and in fp32 on all layers at once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from folscope.model import threads

MOMENTUM = 0.95
_A, _B, _C = 3.4445, -4.7750, 2.0315  # each iteration maps a singular value s to As + Bs³ + Cs⁵
_ITERATIONS = 5
_SMALLEST_NORM = 1e-7


def orthogonalised(updates: list[Tensor]) -> list[Tensor]:
    """Newton-Schulz iterations, which move every singular value to about 1. The matrices share their shorter side."""
    tall = [update.shape[0] > update.shape[1] for update in updates]
    wide = [update.T if is_tall else update for update, is_tall in zip(updates, tall, strict=True)]
    wide = [x / x.norm().clamp(min=_SMALLEST_NORM) for x in wide]
    results = _on_gram_matrices(wide) if wide[0].dtype == torch.float32 else list(map(_directly, wide))
    return [x.T if is_tall else x for x, is_tall in zip(results, tall, strict=True)]


def _polynomial(gram: Tensor) -> Tensor:
    """[matrix, short side, short side]: what one iteration multiplies x by, from x xᵀ."""
    polynomial = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    polynomial.diagonal(dim1=1, dim2=2).add_(_A)
    return polynomial


def _directly(x: Tensor) -> Tensor:
    for _ in range(_ITERATIONS):
        x = _polynomial((x @ x.T)[None])[0] @ x
    return x


def _on_gram_matrices(wide: list[Tensor]) -> list[Tensor]:
    """The same on small square matrices, which all go in one batch. It squares the rounding, so bf16 cannot use it."""
    gram = torch.stack([x @ x.T for x in wide])
    product = factor = _polynomial(gram)
    for _ in range(_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return [of_x @ x for of_x, x in zip(product, wide, strict=True)]


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        by_short_side = defaultdict(list)
        for weight in weights:
            by_short_side[min(weight.shape)].append(weight)
        groups = [{"params": alike} for alike in by_short_side.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = group["params"]
            halves = [weights[: len(weights) // 2], weights[len(weights) // 2 :]]
            list(threads.each(partial(self._update, group["lr"], group["weight_decay"]), filter(None, halves)))

    def _update(self, rate: float, decay: float, weights: list[Tensor]) -> None:
        updates = orthogonalised([self._nesterov(weight).to(self.dtype) for weight in weights])
        for weight, update in zip(weights, updates, strict=True):
            rows, columns = weight.shape
            weight.mul_(1 - rate * decay)
            weight.add_(update, alpha=-rate * math.sqrt(max(1, rows / columns)))

    def _nesterov(self, weight: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        assert weight.grad is not None
        state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
        return weight.grad.lerp(state["momentum"], MOMENTUM)
