"""Two rolling checkpoints. Each is one file, named by its step and its checksum."""

from dataclasses import replace
from pathlib import Path

from folscope.errors import InputError
from folscope.model import weights
from folscope.progress import say
from folscope.store.files import atomic, sha256
from folscope.training.loop import TrainState

_KEPT = 2
_ADAM = ("step", "exp_avg", "exp_avg_sq")


def step_of(path: Path) -> int:
    return int(path.stem.split("-")[0])


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*-*.safetensors"), key=step_of, reverse=True)


def save(state: TrainState, folder: Path) -> None:
    tensors = dict(state.model.state_dict())
    for name, weight in state.model.named_parameters():
        tensors |= {f"{name}/{key}": value for key, value in state.optimizer.state.get(weight, {}).items()}
    unnamed = folder / "newest"
    with atomic(unnamed) as partial:
        weights.write(partial, tensors, state.model.shape)
    unnamed.replace(folder / f"{state.step:08}-{sha256(unnamed)[:16]}.safetensors")
    for old in _newest_first(folder)[_KEPT:]:
        old.unlink()


def latest(folder: Path) -> Path | None:
    """The newest whole checkpoint. Damaged ones that are newer are removed."""
    found = _newest_first(folder)
    for place, path in enumerate(found):
        if path.stem.endswith(sha256(path)[:16]):
            for damaged in found[:place]:
                say(f"{damaged}: damaged. Going on from step {step_of(path):,}.")
                damaged.unlink()
            return path
    if found and step_of(found[-1]) > 0:
        raise InputError(f"{folder}: every checkpoint is damaged. Restore one, or train again in a new folder.")
    for damaged in found:
        damaged.unlink()
    return None


def restored(state: TrainState, path: Path) -> TrainState:
    tensors, _ = weights.read(path)
    state.model.load_state_dict({name: tensor for name, tensor in tensors.items() if "/" not in name})
    for name, weight in state.model.named_parameters():
        if f"{name}/step" in tensors:
            state.optimizer.state[weight] = {
                key: tensors[f"{name}/{key}"].to(weight.device, copy=True) for key in _ADAM
            }
    return replace(state, step=step_of(path))
