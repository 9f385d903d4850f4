"""A probe is run so that nothing it does can reach training, or another probe."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from folscope.model.gpt import GPT, with_weights
from folscope.probes.interface import Measure
from folscope.probes.subject import Subject

# PyTorch's process-wide settings that change arithmetic, each as its getter and setter.
_SETTINGS: list[tuple[Any, Any]] = [
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
]


def measured(measure: Measure, subject: Subject, gradients: bool = False) -> list[Any]:
    """On a copy of the model, without dropout. Gradients are off unless they are asked for."""
    with _restoring(subject.predictor.device), torch.set_grad_enabled(gradients):
        return list(measure(replace(subject, model=_copy(subject.model))))


def _copy(model: Any) -> Any:
    if isinstance(model, GPT):
        return with_weights(model.config, {name: weight.clone() for name, weight in model.state_dict().items()})
    return copy.deepcopy(model).eval()


@contextmanager
def _restoring(device: torch.device) -> Iterator[None]:
    before = [get() for get, _ in _SETTINGS]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for (get, put), value in zip(_SETTINGS, before, strict=True):
            if get() != value:
                put(value)
