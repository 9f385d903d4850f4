"""The optimisers that a config asks for, behind one schedule."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from folscope.model.backends.backend import Backend
from folscope.model.models import hidden_matrices
from folscope.training.hyperparameters import TrainConfig
from folscope.training.machine import uses_bf16
from folscope.training.muon import Muon


class Scheduled(NamedTuple):
    """An optimiser for some of the weights. Its rate is the schedule's times `rate_factor`."""

    optimizer: torch.optim.Optimizer
    rate_factor: float = 1.0

    def step(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * self.rate_factor
        self.optimizer.step()
        self.optimizer.zero_grad()


def optimizers_for(backend: Backend, config: TrainConfig) -> list[Scheduled]:
    """Make the optimisers. Muon takes the hidden matrices, and AdamW the embeddings, norms, biases and taps."""
    hidden = hidden_matrices(backend.model) if config.optimizer == "muon" else set()
    named = [(name, weight) for name, weight in backend.model.named_parameters() if weight.requires_grad]
    inner_matrices = [weight for name, weight in named if name in hidden]
    others = [weight for name, weight in named if name not in hidden]
    if not inner_matrices:
        return [_adamw(others, config)]
    dtype = torch.bfloat16 if uses_bf16(config, backend.device) else torch.float32
    muon = Muon(inner_matrices, config.muon_rate, config.weight_decay, dtype, backend)
    return [Scheduled(muon, config.muon_rate / config.rate), _adamw(others, config)]


def _adamw(weights: Sequence[Tensor], config: TrainConfig) -> Scheduled:
    """Make an AdamW in which matrices decay and vectors do not, as in nanoGPT."""
    groups = [
        {"params": [weight for weight in weights if weight.dim() > 1], "weight_decay": config.weight_decay},
        {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
    ]
    return Scheduled(torch.optim.AdamW(groups, config.rate, config.betas, fused=True))
