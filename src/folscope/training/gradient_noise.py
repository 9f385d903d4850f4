"""How much of a batch's gradient is noise, from how its micro-batches differ (McCandlish et al. 2018, appendix A)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from folscope.model.models import device_of, trainable
from folscope.training.world import World


def gradient_norm(model: nn.Module) -> Tensor:
    """Return the gradient's norm. On a CPU it is a pairwise sum, as torch's norm reads low for a large tensor."""
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    if device_of(model).type != "cpu":
        return torch.nn.utils.get_total_norm(gradients)
    return torch.stack([gradient.square().sum() for gradient in gradients]).double().sum().sqrt()


class NoiseMeter:
    """A micro-batch with the share w of the targets adds a part to the gradient. In expectation,

        |gradient|² = signal + noise        Σ |part|² = signal × Σ w² + noise

    where signal is the true gradient's squared norm, and noise is the variance of the whole batch's gradient.
    """

    def __init__(self, model: nn.Module, world: World) -> None:
        self.model = model
        self.world = world
        self.sums = torch.zeros(2, dtype=torch.float64, device=world.device)  # Σ |part|² and Σ w²

    @contextmanager
    def watching(self, share: Tensor) -> Iterator[None]:
        """Watch the backward pass of one micro-batch."""
        self.sums[1] += share**2
        hooks = [weight.register_hook(self._add) for weight in trainable(self.model)]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def _add(self, gradient: Tensor) -> None:
        self.sums[0] += gradient.square().sum() / self.world.size**2  # DDP will take the mean over processes

    def read(self) -> dict[str, float]:
        """Return the unbiased estimates of signal and noise, and reset them. Call this before clipping."""
        squared_parts, squared_shares = self.world.total(self.sums).tolist()
        self.sums.zero_()
        squared_norm = float(gradient_norm(self.model)) ** 2
        signal = (squared_norm - squared_parts) / (1 - squared_shares)
        return {"gradient_signal": signal, "gradient_noise": squared_norm - signal}
