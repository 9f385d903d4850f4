"""The kernels of `kernels.c` as functions of tensors. The machine's C compiler builds them once, in about a second."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from folscope.model.architecture import Architecture
from folscope.progress import say

_SOURCE = Path(__file__).with_name("kernels.c")
_FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-ffp-contract=fast", "-fPIC"]
_TILE = 16


class Kernels:
    """For one shape of model. A call releases the interpreter's lock."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library

    def __call__(self, name: str, *arguments: int | Tensor) -> None:
        assert all(one.is_contiguous() for one in arguments if isinstance(one, Tensor))
        self.library[name](*(ctypes.c_void_p(one if isinstance(one, int) else one.data_ptr()) for one in arguments))


def kernels_for(config: Architecture) -> Kernels | None:
    """None for a model that they do not cover, or on a machine that cannot build them."""
    is_covered = not (config.bias or config.dropout or config.parallel) and config.rotary_share == 1
    if not is_covered or config.gelu != "none" or config.head_width % 8 or config.hidden % 8:
        return None
    return _built(os.environ.get("CC", "cc"), config.width, config.head_width, max(1, config.convolution))


@cache
def _built(compiler: str, width: int, head: int, taps: int) -> Kernels | None:
    command = [*compiler.split(), *_FLAGS, f"-DWIDTH={width}", f"-DHEAD={head}", f"-DTAPS={taps}", str(_SOURCE)]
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
        say(f"The C kernels could not be built, so the model runs on PyTorch alone, more slowly: {cause}")
        return None


class Activation(torch.autograd.Function):
    """`name` is that of a kernel. It overwrites x with the derivatives, so nothing else may use x."""

    @staticmethod
    def forward(context: Any, run: Kernels, name: str, x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        run(name, x.numel(), x, y)
        context.save_for_backward(x)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[None, None, Tensor]:
        (derivatives,) = context.saved_tensors
        return None, None, dy * derivatives


class Norm(torch.autograd.Function):
    """LayerNorm and the short convolution on [token, width]. `gains` [tap, width] joins the weights of both."""

    @staticmethod
    def forward(context: Any, run: Kernels, x: Tensor, gains: Tensor, places: Tensor, epsilon: Tensor) -> Tensor:
        unit, scales, y = torch.empty_like(x), x.new_empty(len(x)), torch.empty_like(x)
        run("norm", len(x), epsilon, places, x, gains, unit, scales, y)
        context.run = run
        context.save_for_backward(places, gains, unit, scales)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[None, Tensor, Tensor, None, None]:
        places, gains, unit, scales = context.saved_tensors
        dx, dgains = torch.empty_like(unit), torch.zeros_like(gains)
        context.run("norm_backward", len(unit), places, gains, unit, scales, dy.contiguous(), dx, dgains)
        return None, dx, dgains, None, None


class Attention(torch.autograd.Function):
    """From qkv [token, 3 × width] to z [token, width]. `turns` [place, 2, head width] has the rotation, and
    `slopes` [head] are ALiBi's."""

    @staticmethod
    def forward(context: Any, run: Kernels, qkv: Tensor, places: Tensor, turns: Tensor, slopes: Tensor) -> Tensor:
        tokens, padded = len(qkv), len(qkv) + -len(qkv) % _TILE
        by_head, z = qkv.new_empty(padded, qkv.shape[1]), qkv.new_empty(tokens, qkv.shape[1] // 3)
        softmaxes, pattern = qkv.new_empty(len(slopes), 2, padded), qkv.new_empty(padded, _TILE)
        run("attention", tokens, padded, places, turns, slopes, qkv, by_head, softmaxes, pattern, z)
        context.run = run
        context.save_for_backward(places, turns, slopes, by_head, softmaxes, z)
        return z

    @staticmethod
    @once_differentiable
    def backward(context: Any, dz: Tensor) -> tuple[None, Tensor, None, None, None]:
        saved = _, turns, _, by_head, _, _ = context.saved_tensors
        tokens, padded = len(dz), len(by_head)
        room = dz.new_empty(3 * padded, turns.shape[-1]), dz.new_empty(2 * padded, _TILE)
        dqkv = dz.new_empty(tokens, by_head.shape[1])
        context.run("attention_backward", tokens, padded, *saved, dz.contiguous(), *room, dqkv)
        return None, dqkv, None, None, None
