"""Tensors on disk, as safetensors with the architecture in the header."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from folscope.errors import MADE_AGAIN, InputError
from folscope.model.architecture import Architecture
from folscope.model.gpt import GPT, with_weights


def write(path: Path, tensors: dict[str, Tensor], config: Architecture) -> None:
    """Write tensors. `save_file` would make the file private, and leave a temporary one behind after a kill."""
    path.write_bytes(save(tensors, {"architecture": config.model_dump_json()}))


def read(path: Path) -> tuple[dict[str, Tensor], Architecture]:
    """Read a file's tensors and its architecture."""
    try:
        with safe_open(path, "pt") as file:
            config = Architecture.model_validate_json(file.metadata()["architecture"])
            return {name: file.get_tensor(name) for name in file.offset_keys()}, config
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the file is damaged ({error}). {MADE_AGAIN}") from None


def load(path: Path) -> GPT:
    tensors, config = read(path)
    return with_weights(config, tensors)
