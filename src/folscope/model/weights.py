"""A model on disk, as safetensors with the architecture in the header. A user's code is named there, and never run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from folscope.errors import MADE_AGAIN, InputError, first_line
from folscope.model.architecture import Architecture
from folscope.model.models import architecture_of, device_of, with_weights
from folscope.store import extensions
from folscope.store.extensions import ModelCode

_LONGEST = 512  # tokens on which a user's model is tried
_TOLERANCE = 0.01  # of the logits' norm: more than another device changes them


class Stored(NamedTuple):
    """A file's contents. For a user's model, `logits` has a few that it gave with these weights."""

    tensors: dict[str, Tensor]
    config: Architecture
    logits: list[float] | None


def write(path: Path, model: nn.Module, further: Mapping[str, Tensor] | None = None) -> None:
    """Write a model and any further tensors. `save_file` would make the file private, and litter if killed."""
    config, tensors = architecture_of(model), dict(model.state_dict())
    header = config.as_stored()
    if not config.is_stock:
        tensors = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    if config.users_code:
        header["logits"] = _some_logits(model).round(decimals=4).tolist()
    path.write_bytes(save({**tensors, **(further or {})}, {"architecture": json.dumps(header)}))


def read(path: Path, with_tensors: bool = True) -> Stored:
    """Read a file's header, and its tensors unless they are not wanted."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["architecture"])
            tensors = {name: file.get_tensor(name) for name in file.offset_keys() if with_tensors}
        logits = header.pop("logits", None)
        return Stored(tensors, Architecture.model_validate(header), logits)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the file is damaged ({error}). {MADE_AGAIN}") from None


def load(path: Path, code: ModelCode | None = None, device: torch.device | str = "cpu") -> nn.Module:
    """Load a model. One with a factory or with a user's mixers needs that `code` again."""
    stored = read(path)
    config = stored.config.with_code(code or ModelCode(), where=path.parents[1])
    try:
        model = with_weights(config, stored.tensors).to(device)
    except RuntimeError as error:
        raise _edited(path, first_line(error)) from None
    require_same_logits(model, stored, path)
    return model


def require_same_logits(model: nn.Module, stored: Stored, path: Path) -> None:
    """Refuse a user's model that has a file's weights, and no longer computes with them what it did."""
    if stored.logits is not None:
        with extensions.wrap_user_errors("The model failed"):
            now, before = _some_logits(model), torch.tensor(stored.logits)
        if (now - before).norm() > _TOLERANCE * before.norm() + 1e-3:
            raise _edited(path, "its logits differ")


def _edited(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: other code wrote this model ({cause}). Undo the edit, or train in a new folder.")


@torch.no_grad()
def _some_logits(model: nn.Module) -> Tensor:
    config, device, was_training = architecture_of(model), device_of(model), model.training
    time = min(config.context, _LONGEST)
    ids = torch.arange(time, device=device) ** 2 % min(config.vocabulary, 13)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        logits = model.eval()(ids[None])[0]  # [time, vocabulary]
    model.train(was_training)
    return logits[torch.linspace(0, time - 1, 8).long(), :8].flatten().double().cpu()
