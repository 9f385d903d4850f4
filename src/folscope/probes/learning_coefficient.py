"""The local learning coefficient (Lau et al. 2023): nβ times the loss's mean rise under a localised posterior."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from folscope.errors import InputError
from folscope.model.models import trainable
from folscope.probes.interface import Probe
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record

_CALIBRATED = 0.1  # the largest error, as a share of the estimate


@dataclass(frozen=True)
class SGLD:
    """Samples exp(−nβ L(w) − γ/2 |w − w*|²) by stochastic-gradient Langevin dynamics, where γ is `localisation`.

    Each chain takes `steps` batches of about `tokens` tokens, and its first half is burn-in.
    """

    step_size: float = 2e-3
    nbeta: float = 30
    localisation: float = 100
    steps: int = 80
    chains: int = 2
    tokens: int = 512

    def __post_init__(self) -> None:
        if (
            min(self.step_size, self.nbeta, self.tokens) <= 0
            or self.localisation < 0
            or min(self.steps, self.chains) < 2
        ):
            raise InputError(f"{self}: give positive settings, with at least two steps and two chains.")

    def estimates(self, weights: Sequence[Tensor], loss_at: Callable[[int], Tensor]) -> np.ndarray:
        """Return each chain's estimate, and put the weights back. `loss_at(step)` is the loss of that step's batch."""
        kept = range(self.steps // 2, self.steps)
        with torch.no_grad():
            at_centre = np.mean([float(loss_at(step)) for step in kept])  # on the same batches, so their noise cancels
        sampled = [self._chain(weights, loss_at, seed)[kept].mean() for seed in range(self.chains)]
        return self.nbeta * (np.array(sampled) - at_centre)

    def _chain(self, weights: Sequence[Tensor], loss_at: Callable[[int], Tensor], seed: int) -> np.ndarray:
        """Run one chain, and return the loss at each step."""
        centres = [weight.detach().clone() for weight in weights]
        generator = torch.Generator(weights[0].device).manual_seed(seed)
        losses = []
        for step in range(self.steps):
            loss = loss_at(step)
            losses.append(loss.item())
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            for weight, centre, gradient in zip(weights, centres, gradients, strict=True):
                pull = self.nbeta * gradient + self.localisation * (weight.data - centre)
                noise = torch.empty_like(centre).normal_(std=math.sqrt(self.step_size), generator=generator)
                weight.data += noise - self.step_size / 2 * pull
        for weight, centre in zip(weights, centres, strict=True):
            weight.data.copy_(centre)
        return np.array(losses)

    def records(self, weights: Sequence[Tensor], loss_at: Callable[[int], Tensor]) -> list[Record]:
        """Return the estimate with its error, each sampler's own estimate, and whether the error is small.

        The coefficient is a limit in which the step size and the localisation go to zero. A bias in proportion to
        either is twice the change on halving it, so the error counts both of those beside the chains' standard error.
        A chain that diverged gives NaN.
        """
        samplers = {
            f"step size {self.step_size:g}": self,
            f"step size {self.step_size / 2:g}": replace(self, step_size=self.step_size / 2),
            f"localisation {self.localisation / 2:g}": replace(self, localisation=self.localisation / 2),
        }
        parts = []
        for name, sampler in samplers.items():
            chains = sampler.estimates(weights, loss_at)
            mean, stderr = (chains.mean(), stats.sem(chains)) if np.isfinite(chains).all() else (math.nan, math.nan)
            parts.append(Record("estimate", mean, symbol=name, stderr=stderr, n=self.chains))
        own, *halved = parts
        biases = [2 * (part.value - own.value) for part in halved]
        error = math.hypot(own.stderr or 0, *biases)
        is_calibrated = error < _CALIBRATED * own.value
        return [own._replace(symbol=None, stderr=error), *parts, Record("calibrated", float(is_calibrated))]

    def measure(self, subject: Subject) -> list[Record]:
        """Return the `records` of a model's training loss. Call it from a probe that asks for gradients."""
        batches = subject.training_batches(self.steps, self.tokens)
        return self.records(trainable(subject.model), lambda step: subject.loss(batches[step]))


_FIGURE = FigureSpec(
    "learning-coefficient",
    "The local learning coefficient",
    "The error counts the chains' spread, and the changes on halving the step size and the localisation. A point is "
    f"unreliable if its error is {_CALIBRATED:.0%} of it or more. The coefficient may then lie far above the band, and "
    "the estimate is only an index for comparing snapshots.",
    [
        PanelSpec("estimate", {"estimate": "llc/estimate"}, reliable_if="llc/calibrated"),
        PanelSpec("each sampler, with its chains' error", parts_of=["llc/estimate"]),
    ],
    "learning coefficient",
)
_DECLARATION = Declaration(
    {"estimate": Metric(label="local learning coefficient")},
    analysed="named",
    main_curves=[],
    sections=[SectionSpec("How complex is the solution?", figures=[_FIGURE])],
)
PROBE = Probe("llc", SGLD().measure, declaration=_DECLARATION, needs="corpus", gradients=True, plain=True, version=2)
