"""Sharpness: the top eigenvalue of the training loss's Hessian, by Lanczos iteration on Hessian-vector products.

A sample's top eigenvalue is too high on average, since its eigenvector fits that sample's noise. The curvature of
another sample along that eigenvector is too low on average. The gap between the two therefore bounds the bias.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy import stats
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from folscope.model.models import trainable
from folscope.probes.interface import Probe
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record

SAMPLES, BATCHES, TOKENS = 4, 4, 512  # a sample has so many batches, and a batch so many tokens
_RELIABLE = 0.1  # the largest error, as a share of the estimate
_TOLERANCE, _LANCZOS_VECTORS = 1e-2, 8


def hessian_of(loss: Tensor, weights: Sequence[Tensor]) -> LinearOperator:
    """Return a loss's Hessian as an operator on flat vectors, without forming the matrix."""
    by_weight = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
    gradient = torch.cat([part.flatten() for part in by_weight])

    def times(vector: np.ndarray) -> np.ndarray:
        direction = torch.as_tensor(vector).flatten().to(gradient)
        parts = torch.autograd.grad(gradient, weights, direction, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]).cpu().numpy()

    return LinearOperator((len(gradient), len(gradient)), times, dtype=np.float32)


def top_eigenpair(hessian: LinearOperator) -> tuple[float, np.ndarray]:
    """Return the most positive eigenvalue, which need not be the largest in size, and its unit eigenvector."""
    start = np.random.default_rng(0).standard_normal(hessian.shape[0], np.float32)
    values, vectors = eigsh(hessian, 1, which="LA", v0=start, ncv=_LANCZOS_VECTORS, tol=_TOLERANCE)
    return float(values[0]), vectors[:, 0]


def records(weights: Sequence[Tensor], loss_of: Callable[[int], Tensor]) -> list[Record]:
    """Estimate the top eigenvalue, with an error that counts both the samples' spread and their bias.

    `loss_of(sample)` is the mean loss on one of `SAMPLES` independent samples.
    """
    eigenvalues, held_out, direction = [], [], None
    for sample in range(SAMPLES):
        hessian = hessian_of(loss_of(sample), weights)
        if direction is not None:
            held_out.append(float(direction @ hessian.matvec(direction)))
        eigenvalue, direction = top_eigenpair(hessian)
        eigenvalues.append(eigenvalue)
        del hessian  # so that only one sample's graph is in memory

    estimate = float(np.mean(eigenvalues))
    spread = stats.sem(eigenvalues) * stats.t.ppf(0.975, SAMPLES - 1) / 2  # two of these make a 95% t-interval
    bias = np.mean(eigenvalues[1:]) - np.mean(held_out)
    error = math.hypot(spread, bias)
    return [
        Record("top_eigenvalue", estimate, stderr=error, n=SAMPLES),
        Record("held_out_curvature", float(np.mean(held_out)), stderr=stats.sem(held_out), n=len(held_out)),
        Record("reliable", float(error < _RELIABLE * estimate)),
    ]


def measure(subject: Subject) -> Iterator[Record]:
    """Measure the sharpness of the training loss, on rows that are the same at every step."""
    batches = subject.training_batches(SAMPLES * BATCHES, TOKENS)

    def loss_of(sample: int) -> Tensor:
        return torch.stack([subject.loss(batch) for batch in batches[sample::SAMPLES]]).mean()

    yield from records(trainable(subject.model), loss_of)


_CURVES = {"top eigenvalue": "hessian/top_eigenvalue", "held-out curvature": "hessian/held_out_curvature"}
_FIGURE = FigureSpec(
    "hessian",
    "The top eigenvalue of the Hessian",
    f"A higher value is a sharper landscape. The mean top eigenvalue of {SAMPLES} samples of training rows is too high "
    "on average, and one sample's curvature along another's eigenvector is too low. The error counts that gap and the "
    f"samples' spread. A point is unreliable if its error is {_RELIABLE:.0%} of it or more.",
    [PanelSpec("sharpness", _CURVES, reliable_if="hessian/reliable")],
    "eigenvalue",
)
_DECLARATION = Declaration(
    {"top_eigenvalue": Metric(label="top eigenvalue of the Hessian")},
    unanalysed_metrics=["held_out_curvature", "reliable"],
    main_curves=[],
    sections=[SectionSpec("How sharp is the loss?", figures=[_FIGURE])],
)
PROBE = Probe("hessian", measure, declaration=_DECLARATION, needs="corpus", gradients=True, plain=True, version=2)
