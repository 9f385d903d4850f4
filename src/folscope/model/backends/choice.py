"""The fastest backend that computes what a model's own code does. Someone may have edited that code."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from folscope.errors import InputError
from folscope.model.backends.backend import IGNORED, Backend, HFBackend
from folscope.model.backends.c_backend import CBackend, obstacle
from folscope.model.backends.torch_backends import CachingBackend, FusedBackend
from folscope.model.gpt import GPT
from folscope.model.models import is_ours
from folscope.progress import say_once

_TOLERANCE = 1e-4  # of a tensor's norm. Rounding stays under a tenth of it
_LONGEST_TRIAL = 2048  # tokens
_DECODED = 3  # tokens
_DESCRIPTIONS: dict[type[Backend], str] = {
    CBackend: "the C kernels",
    FusedBackend: "fused attention",
    CachingBackend: "the cache and tiled loss",
}


def plain_backend(model: Any) -> Backend:
    """Wrap a model so that it runs as it is written."""
    return Backend(model) if is_ours(model) else HFBackend(model)


def fastest_backend(model: Any, choice: str = "auto") -> Backend:
    """Wrap a model in the first backend that agrees with it on a batch. `choice` is as in `train.backend`."""
    if not isinstance(model, GPT):
        if choice == "c":
            raise InputError('train.backend: the C kernels run only our own GPT. Use "auto".')
        return plain_backend(model)
    candidates: list[type[Backend]] = [FusedBackend, CachingBackend]
    if choice != "torch":
        if (cause := obstacle(model)) is None:
            candidates.insert(0, CBackend)
        elif choice == "c":
            raise InputError(f'train.backend: the C kernels cannot run this model, as {cause}. Use "auto".')
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        trial = _trial_model(model)
        expected = _results(Backend(trial))
        for candidate in candidates:
            if _agree(expected, _results(candidate(trial))):
                return candidate(model)
            difference = f"The model's code computes something other than {_DESCRIPTIONS[candidate]}"
            if choice == "c":
                raise InputError(f'train.backend: {difference}. Use "auto".')
            say_once(f"{difference}, so it runs without, on PyTorch and more slowly.")
    return Backend(model)


def _trial_model(model: GPT) -> GPT:
    """Copy a model to the CPU, with random weights that are large enough for every part of it to matter."""
    trial = copy.deepcopy(model).cpu().requires_grad_(True)
    if not model.config.is_small and model.config.is_stock:
        del trial.blocks[2:]
    generator = torch.Generator().manual_seed(0)
    for weight in trial.parameters():
        noise = torch.randn(weight.shape, generator=generator)
        weight.data = 1.5 * noise / weight.shape[-1] ** 0.5 if weight.dim() > 1 else 1 + 0.1 * noise
    for module in trial.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return trial


def _results(backend: Backend) -> list[Tensor] | None:
    """Return a packed row's loss and gradients, a full row's logits, and those of decoding. None is for an error."""
    time = min(backend.trained_context, _LONGEST_TRIAL)
    ids = torch.randint(backend.vocabulary, (1, time), generator=torch.Generator().manual_seed(0))
    position_ids = torch.cat([torch.arange(time // 4), torch.arange(time - time // 4)])[None]
    sample = torch.linspace(0, time - 1, 16).long()
    targets = torch.full_like(ids, IGNORED).index_copy(1, sample, ids[:, :16])
    try:
        with torch.enable_grad():
            backend.model.train()
            loss = backend.loss(ids, targets, position_ids)
            results = [loss, *torch.autograd.grad(loss, list(backend.model.parameters()), materialize_grads=True)]
        with torch.no_grad():
            backend.model.eval()
            return [*results, backend.logits(ids, sample), _decoded_logits(backend, ids[0].tolist())]
    except Exception:  # edited code may fail here in any way. If it is at fault, it fails again where it is used
        return None


def _decoded_logits(backend: Backend, ids: list[int]) -> Tensor:
    texts, writing, found = [ids[:2], ids[:9]], {0, 1}, []
    for _, logits in backend.next_logits(texts, writing, 9 + _DECODED):
        found.append(logits)
        for text in texts:
            text.append(ids[len(text)])
        if len(found) == _DECODED:
            writing.clear()
    return torch.cat(found)


def _agree(expected: list[Tensor] | None, found: list[Tensor] | None) -> bool:
    if expected is None or found is None:
        return False
    return all((a - b).norm() <= _TOLERANCE * a.norm() + 1e-6 for a, b in zip(expected, found, strict=True))
