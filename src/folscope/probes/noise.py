"""The gradient's noise scale: the batch at which its noise is as large as its signal (McCandlish et al. 2018)."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from folscope.probes.subject import Subject
from folscope.store.records import Record

ROWS = 16


def training_rows(subject: Subject) -> Tensor:
    """[row, context + 1]: windows of the stored training tokens, the same at every step."""
    streams = subject.material.training
    sizes = np.array([len(stream) for stream in streams])
    rng = np.random.default_rng(0)
    rows = []
    for source in rng.choice(len(streams), ROWS, p=sizes / sizes.sum()):
        start = int(rng.integers(sizes[source]))
        rows.append(streams[source].read(start, subject.predictor.context + 1))
    return torch.from_numpy(np.array(rows, np.int64))


def _squared_norm(tensors: list[Tensor]) -> float:
    return float(sum(tensor.double().square().sum() for tensor in tensors))


def _squared_gradient_norms(subject: Subject, rows: Tensor) -> tuple[float, float]:
    """The mean over rows of a row's squared gradient norm, and the squared norm of their mean gradient."""
    weights = list(subject.model.parameters())
    summed = [torch.zeros_like(weight) for weight in weights]
    of_rows = []
    for row in rows.to(subject.predictor.device):
        logits = subject.model(row[None, :-1])[0]  # [time, vocabulary]
        gradients = torch.autograd.grad(F.cross_entropy(logits, row[1:]), weights)
        of_rows.append(_squared_norm(list(gradients)))
        for total, gradient in zip(summed, gradients, strict=True):
            total += gradient
    return float(np.mean(of_rows)), _squared_norm(summed) / len(rows) ** 2


def measure(subject: Subject) -> Iterator[Record]:
    """A batch of b rows has the expected squared norm signal + noise / b. Two batch sizes give both terms."""
    of_row, of_mean = _squared_gradient_norms(subject, training_rows(subject))
    signal = (ROWS * of_mean - of_row) / (ROWS - 1)
    noise = of_row - signal
    yield Record("gradient_signal", signal, n=ROWS)
    yield Record("gradient_noise", noise, n=ROWS)
    if signal > 0:
        yield Record("noise_scale", subject.predictor.context * noise / signal, n=ROWS)
