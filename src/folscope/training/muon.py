"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal.

The update is that of `torch.optim.Muon`. That one always iterates in bf16, which is very slow on a CPU without bf16
instructions. Ours iterates in training's precision, on all matrices of one shape at once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from folscope.model.backends import kernels
from folscope.model.backends.backend import Backend

MOMENTUM = 0.95
_A, _B, _C = 3.4445, -4.7750, 2.0315  # each iteration maps a singular value s to As + Bs³ + Cs⁵
_ITERATIONS = 5
_SMALLEST_NORM = 1e-7
_LONGEST_SHORT_SIDE = 128  # for the kernel, which runs on one core


def orthogonalised(updates: Tensor) -> Tensor:
    """Move every singular value of [matrix, row, column] to about 1, by Newton-Schulz iterations."""
    is_tall = updates.shape[1] > updates.shape[2]
    wide = updates.mT if is_tall else updates
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=_SMALLEST_NORM)
    results = _on_gram_matrices(wide) if wide.dtype == torch.float32 else _directly(wide)
    return results.mT if is_tall else results


def _by_kernel(updates: Tensor) -> Tensor | None:
    """Do the same in C, or return None for matrices that the kernel does not take."""
    matrices, rows, columns = updates.shape
    is_small = min(rows, columns) <= _LONGEST_SHORT_SIDE and rows % 8 == columns % 8 == 0
    if not (is_small and updates.is_cpu and updates.dtype == torch.float32):
        return None
    run = kernels.built("muon.c", A=_A, B=_B, C=_C, ITERATIONS=_ITERATIONS, SMALLEST_NORM=_SMALLEST_NORM)
    if run is None:
        return None
    memory, results = updates.new_empty(run("memory_for", rows, columns)), updates.new_empty(updates.shape)
    run("orthogonalise", matrices, rows, columns, updates.contiguous(), memory, results)
    return results


def _kernel_agrees() -> bool:
    updates = torch.randn(2, 24, 16, generator=torch.Generator().manual_seed(0))
    results = _by_kernel(updates)
    return results is not None and torch.allclose(results, orthogonalised(updates), atol=1e-3)


def _polynomial(gram: Tensor) -> Tensor:
    """Return what one iteration multiplies x by, from x xᵀ: [matrix, short side, short side]."""
    polynomial = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    polynomial.diagonal(dim1=1, dim2=2).add_(_A)
    return polynomial


def _directly(x: Tensor) -> Tensor:
    for _ in range(_ITERATIONS):
        x = _polynomial(x @ x.mT) @ x
    return x


def _on_gram_matrices(x: Tensor) -> Tensor:
    """Iterate on small square matrices. That squares the rounding, so bf16 cannot use it."""
    gram = x @ x.mT
    product = factor = _polynomial(gram)
    for _ in range(_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product @ x


class Muon(torch.optim.Optimizer):
    def __init__(
        self, weights: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype, backend: Backend
    ) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype
        self.backend = backend
        self.uses_kernel = backend.name == "c" and _kernel_agrees()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        list(self.backend.parallel_map(self._update, self.param_groups))

    def _update(self, group: dict[str, Any]) -> None:
        weights, rate, decay = group["params"], group["lr"], group["weight_decay"]
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        momenta = list(map(self._momentum, weights))
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))  # [matrix, row, column]
        updates = _by_kernel(nesterov) if self.uses_kernel else None
        if updates is None:
            updates = orthogonalised(nesterov.to(self.dtype)).to(nesterov.dtype)
        rows, columns = weights[0].shape
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(weights, updates.unbind(), alpha=-rate * math.sqrt(max(1, rows / columns)))

    def _momentum(self, weight: Tensor) -> Tensor:
        if not self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        return cast(Tensor, self.state[weight]["momentum"])
