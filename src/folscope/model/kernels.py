"""The C kernels in `c/`. The machine's compiler builds them once for each shape of model, in about two seconds."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import platformdirs
from torch import Tensor

from folscope.model.architecture import Architecture
from folscope.progress import say

_SOURCES = Path(__file__).with_name("c")
_FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-ffp-contract=fast", "-fPIC"]
_COMPILED_IN = ("layers", "width", "hidden", "convolution", "activation", "epsilon")
_say_once = cache(say)
Argument = int | Tensor | Sequence[int | Tensor]  # a sequence is a pointer to a struct, or to an array of them


class Kernels:
    """One built file. A call releases the interpreter's lock."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        library.memory_for.restype = ctypes.c_long

    def __call__(self, name: str, *arguments: Argument) -> int:
        return int(getattr(self.library, name)(*map(_for_c, arguments)))


def _for_c(argument: Argument) -> ctypes.c_void_p | ctypes.Array[ctypes.c_void_p]:
    if isinstance(argument, Sequence):
        return (ctypes.c_void_p * len(argument))(*map(_word, argument))
    return ctypes.c_void_p(_word(argument))


def _word(argument: int | Tensor) -> int:
    if isinstance(argument, int):
        return argument
    assert argument.is_contiguous()
    return argument.data_ptr()


def kernels_for(config: Architecture) -> Kernels | None:
    """None for a model that they do not cover, or on a machine that cannot build them."""
    is_covered = not (config.bias or config.dropout or config.parallel) and config.rotary_share == 1
    if not is_covered or config.gelu != "none" or config.head_width % 8 or config.hidden % 8:
        return None
    return built("blocks.c", HEAD=config.head_width, **{key.upper(): getattr(config, key) for key in _COMPILED_IN})


def built(source: str, **macros: object) -> Kernels | None:
    return _built(os.environ.get("CC", "cc"), source, *(f"-D{name}={value}" for name, value in macros.items()))


@cache
def _built(compiler: str, source: str, *definitions: str) -> Kernels | None:
    command = [*compiler.split(), *_FLAGS, *definitions, str(_SOURCES / source)]
    try:
        # The macros name the compiler and the processor's instructions, so machines can share a home folder.
        source_and_macros = subprocess.run([*command, "-E", "-dD", "-P"], capture_output=True, check=True).stdout
        name = hashlib.sha256(source_and_macros + " ".join(_FLAGS).encode()).hexdigest()[:24]
        library = platformdirs.user_cache_path("folscope", ensure_exists=True) / f"kernels-{name}.so"
        if not library.exists():
            with tempfile.TemporaryDirectory(dir=library.parent) as folder:
                subprocess.run([*command, "-shared", "-o", f"{folder}/built", "-lm"], capture_output=True, check=True)
                os.replace(f"{folder}/built", library)
        return Kernels(ctypes.CDLL(str(library)))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error if isinstance(error, OSError) else f"{compiler} exited with {error.returncode}"
        _say_once(f"The C kernels could not be built, so the model runs on PyTorch alone, more slowly: {cause}")
        return None
