"""Two rolling checkpoints. Each is one file, named by its step and its checksum.

A weight is stored under its name, and what an optimiser keeps for it under NAME/KEY.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from folscope.errors import InputError
from folscope.model import weights
from folscope.progress import say
from folscope.store.contents import CHECKPOINT_FILE
from folscope.store.files import atomic, sha256
from folscope.training.loop import TrainState

_KEPT = 2


def step_of(path: Path) -> int:
    return int(path.stem.split("-")[0])


def _newest_first(folder: Path) -> list[Path]:
    paths = (path for path in folder.glob("*.safetensors") if CHECKPOINT_FILE.fullmatch(path.name))
    return sorted(paths, key=step_of, reverse=True)


def _optimised(state: TrainState) -> Iterator[tuple[str, Tensor, torch.optim.Optimizer]]:
    """Yield each weight with its name and its optimiser."""
    names = {weight: name for name, weight in state.model.named_parameters()}
    for optimizer, _ in state.optimizers:
        for group in optimizer.param_groups:
            yield from ((names[weight], weight, optimizer) for weight in group["params"])


def save(state: TrainState, folder: Path) -> None:
    """Write a checkpoint, and remove all but the two newest."""
    tensors = {}
    for name, weight, optimizer in _optimised(state):
        for key, value in optimizer.state.get(weight, {}).items():
            tensors[f"{name}/{key}"] = value
    unnamed = folder / "newest"
    with atomic(unnamed) as partial:
        weights.write(partial, state.model, tensors)
    unnamed.replace(folder / f"{state.step:08}-{sha256(unnamed)[:16]}.safetensors")
    for old in _newest_first(folder)[_KEPT:]:
        old.unlink()


def latest(folder: Path) -> Path | None:
    """Return the newest whole checkpoint, and remove damaged ones that are newer."""
    paths = _newest_first(folder)
    for place, path in enumerate(paths):
        if _is_whole(path):
            for damaged in paths[:place]:
                say(f"{damaged}: damaged. Resuming from step {step_of(path):,}.")
                damaged.unlink()
            return path
    if paths and step_of(paths[-1]) > 0:
        raise InputError(f"{folder}: every checkpoint is damaged. Restore one, or train again in a new folder.")
    for damaged in paths:
        damaged.unlink()
    return None


def restored(state: TrainState, path: Path) -> TrainState:
    """Load a checkpoint into a state's model and optimisers."""
    stored = weights.read(path)
    tensors = stored.tensors
    state.model.load_state_dict({name: tensor for name, tensor in tensors.items() if "/" not in name})
    weights.require_same_logits(state.model, stored, path)
    for name, weight, optimizer in _optimised(state):
        for stored_name, tensor in tensors.items():
            if stored_name.startswith(f"{name}/"):
                optimizer.state[weight][stored_name.removeprefix(f"{name}/")] = tensor.to(weight.device, copy=True)
    return replace(state, step=step_of(path))


def nearest(folder: Path, step: int) -> Path | None:
    """Return the newest whole checkpoint that is no later than a step. Nothing is removed."""
    return next((path for path in _newest_first(folder) if step_of(path) <= step and _is_whole(path)), None)


def _is_whole(path: Path) -> bool:
    return path.stem.endswith(sha256(path)[:16])
