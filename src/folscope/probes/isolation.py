"""A probe is run so that nothing it does can reach training, or another probe."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from folscope.model.backends.backend import Backend
from folscope.model.backends.choice import fastest_backend, plain_backend
from folscope.model.hooks import Hook, hooked
from folscope.model.models import copy_of, is_ours
from folscope.probes.interface import Measure
from folscope.probes.subject import ProbeInputs, Subject

_BACKEND_FLAGS = [
    (torch.backends.mkldnn, "enabled"),
    (torch.backends, "fp32_precision"),
    (torch.backends.mkldnn.matmul, "fp32_precision"),  # type: ignore[attr-defined]
    (torch.backends.cuda.matmul, "fp32_precision"),
]
# PyTorch's process-wide settings that change arithmetic, each as its getter and setter.
_SETTINGS: list[tuple[Any, Any]] = [
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    *((partial(getattr, backend, flag), partial(setattr, backend, flag)) for backend, flag in _BACKEND_FLAGS),
]


def measured(
    measure: Measure,
    subject: Subject,
    gradients: bool = False,
    plain: bool = False,
    hooks: Mapping[str, Hook] | None = None,
) -> list[Any]:
    """Measure a copy of the model, with any `hooks`, without dropout, and with gradients only if they are asked for.

    A model of `transformers` is not being trained, and may be large, so only a `plain` probe gets a copy of it.
    """
    model = subject.model
    if is_ours(model):
        model = copy_of(model)
    elif plain:
        model = copy.deepcopy(model)
    precision = torch.autocast("cpu", torch.bfloat16, enabled=subject.inputs.cpu_bf16 and not plain)
    intervention = hooked(model, hooks) if hooks else nullcontext()
    subject = replace(subject, model=model, wrap=plain_backend if plain else _fastest_kind(model, subject.inputs))
    backend = subject.backend
    kernels = _twice_differentiable() if gradients else nullcontext()
    with (
        backend.thread_pool(),
        _restoring(backend.device),
        torch.set_grad_enabled(gradients),
        precision,
        intervention,
        kernels,
    ):
        torch.manual_seed(subject.step)  # so that a probe which draws at random repeats itself
        return list(measure(subject))


@contextmanager
def _twice_differentiable() -> Iterator[None]:
    """Switch off the fused attention and recurrent kernels that a user's model may call."""
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        yield


def _fastest_kind(model: Any, inputs: ProbeInputs) -> type[Backend]:
    """Choose it once for a run, since it depends on the model's code and not on its weights."""
    key = "backend", type(model).__qualname__, next(model.parameters()).device
    return inputs.once(key, lambda: type(fastest_backend(model, inputs.backend_choice)))


@contextmanager
def _restoring(device: torch.device) -> Iterator[None]:
    before = [_read(get) for get, _ in _SETTINGS]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for (get, put), value in zip(_SETTINGS, before, strict=True):
            if value is not None and _read(get) != value:
                put(value)


def _read(get: Any) -> Any:
    with suppress(RuntimeError):  # the old way to ask for the precision fails once the new way has set it
        return get()
