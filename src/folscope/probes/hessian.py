"""Sharpness: the top eigenvalue of the training loss's Hessian, by Lanczos iteration on Hessian-vector products."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from folscope.probes.interface import Probe
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record

BATCHES, TOKENS = 4, 512  # of each batch
_TOLERANCE, _LANCZOS_VECTORS = 1e-2, 8


def top_eigenvalue(loss: Tensor, weights: Sequence[Tensor]) -> float:
    """The most positive one, which need not be the largest in size."""
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights, create_graph=True)])

    def times(vector: np.ndarray) -> np.ndarray:
        direction = torch.as_tensor(vector).flatten().to(gradient)
        parts = torch.autograd.grad(gradient, weights, direction, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]).cpu().numpy()

    hessian = LinearOperator((len(gradient), len(gradient)), times, dtype=np.float32)
    start = np.random.default_rng(0).standard_normal(len(gradient), np.float32)
    (value,) = eigsh(hessian, 1, which="LA", v0=start, ncv=_LANCZOS_VECTORS, tol=_TOLERANCE, return_eigenvectors=False)
    return float(value)


def measure(subject: Subject) -> Iterator[Record]:
    loss = torch.stack([subject.loss(batch) for batch in subject.training_batches(BATCHES, TOKENS)]).mean()
    yield Record("top_eigenvalue", top_eigenvalue(loss, list(subject.model.parameters())))


_FIGURE = FigureSpec(
    "hessian",
    "The top eigenvalue of the Hessian",
    "Of the mean loss on a few training rows, which are the same at every step. A higher value is a sharper landscape.",
    [PanelSpec("sharpness", {"top eigenvalue": "hessian/top_eigenvalue"})],
    "eigenvalue",
)
_DECLARATION = Declaration(
    {"top_eigenvalue": Metric(label="top eigenvalue of the Hessian")},
    main_curves=[],
    sections=[SectionSpec("How sharp is the loss?", figures=[_FIGURE])],
)
PROBE = Probe("hessian", measure, declaration=_DECLARATION, needs="corpus", gradients=True, plain=True)
