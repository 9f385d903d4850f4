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

from folscope.progress import say_once

_SOURCES = Path(__file__).with_name("c")
_FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-ffp-contract=fast", "-fPIC"]
Argument = int | Tensor | Sequence[int | Tensor | None]  # a sequence is a pointer to a struct, or to an array of them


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


def _word(argument: int | Tensor | None) -> int:
    if not isinstance(argument, Tensor):
        return argument or 0
    assert argument.is_contiguous()
    return argument.data_ptr()


def built(source: str, **macros: object) -> Kernels | None:
    """Build a file of `c/` with these macros, or return None on a machine that cannot."""
    return _built(os.environ.get("CC", "cc"), source, *(f"-D{name}={value}" for name, value in macros.items()))


@cache
def _built(compiler: str, source: str, *definitions: str) -> Kernels | None:
    command = [*compiler.split(), *_FLAGS, *definitions, str(_SOURCES / source)]
    try:
        # The macros name the compiler and the processor's instructions, so machines can share a home folder.
        source_and_macros = subprocess.run([*command, "-E", "-dD", "-P"], capture_output=True, check=True).stdout
        name = hashlib.sha256(source_and_macros + " ".join(_FLAGS).encode()).hexdigest()[:24]
        return Kernels(ctypes.CDLL(str(_library(command, name))))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error if isinstance(error, OSError) else f"{compiler} exited with {error.returncode}"
        say_once(f"The C kernels could not be built, so the model runs on PyTorch alone, more slowly: {cause}")
        return None


def _library(command: list[str], name: str) -> Path:
    """Find a built file in the cache, or build it. Its name ends in its checksum, as loading a damaged one crashes."""
    cache_folder = platformdirs.user_cache_path("folscope", ensure_exists=True)
    for library in cache_folder.glob(f"kernels-{name}-*.so"):
        if library.stem.endswith(_checksum(library)):
            return library
    with tempfile.TemporaryDirectory(dir=cache_folder) as folder:
        new = Path(folder, "built")
        subprocess.run([*command, "-shared", "-o", new, "-lm"], capture_output=True, check=True)
        return new.replace(cache_folder / f"kernels-{name}-{_checksum(new)}.so")


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
