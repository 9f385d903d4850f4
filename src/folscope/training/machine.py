"""What depends on the hardware: the precision, the micro-batch, the compiler and the allocator."""

import ctypes
import os
import platform
import shutil
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from folscope.errors import InputError
from folscope.model.architecture import Architecture
from folscope.model.backends.products import CPU_HAS_BF16
from folscope.progress import say
from folscope.training.hyperparameters import TrainConfig
from folscope.training.world import World

_CPU_TOKENS = 2048  # in a micro-batch. More would only spill out of the cache
_THREAD_TOKENS = 768  # the same for a small model, whose micro-batches go to different cores
_GPU_SHARE = 0.6  # of the free memory, for activations
_CAUSE_CHARACTERS = 200
_MOST_LOGITS = 2**31 - 2**24  # some kernels index with 32 bits. The margin is for a padded vocabulary


def uses_bf16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision in ("fp32", "bf16"):
        return config.precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "native" and CPU_HAS_BF16


def uses_compiler(config: TrainConfig, device: torch.device, model: Architecture) -> bool:
    """Say whether training goes through `torch.compile`. Only our own GPT is sure to have shapes that never vary."""
    return (device.type == "cuda" and model.is_stock) if config.compile is None else config.compile


class Compiled(nn.Module):
    """Run a module through `torch.compile`, or as it is if that fails and the config did not ask for it.

    The compiler starts work at the first call, so only then does it miss Python.h, Triton or a recent enough card.
    """

    def __init__(self, module: nn.Module, config: TrainConfig) -> None:
        super().__init__()
        self.module = module
        self.is_required = bool(config.compile)
        self.call: Callable[..., Tensor] = self._first_call

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.call(*tensors)

    def _first_call(self, *tensors: Tensor) -> Tensor:
        try:
            self.call = partial(torch.compile(self.module, dynamic=False))  # a module would be registered as a child
            return self.call(*tensors)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            failure = f"torch.compile failed ({type(error).__name__}: {first_line[:_CAUSE_CHARACTERS]})"
        self.call = self.module.__call__
        result = self.call(*tensors)  # a fault of the module's own is raised here, and not blamed on the compiler
        if self.is_required:
            raise InputError(f"{failure}. To train without it, add --set train.compile=false.")
        say(f"{failure}, so training goes on without it, more slowly.")
        return result


def require_compiler(config: TrainConfig, device: torch.device) -> None:
    """Refuse `train.compile = true` at once on a machine without a C compiler.

    Triton builds its launchers with the first of $CC, gcc and clang. On a CPU, Inductor needs $CXX.
    """
    if device.type == "cuda":
        variable, usual = "CC", ["gcc", "clang"]
    else:
        variable, usual = "CXX", ["clang++" if platform.system() == "Darwin" else "g++"]
    names = [os.environ[variable]] if variable in os.environ else usual
    if config.compile and not any(map(shutil.which, names)):
        raise InputError(
            f"torch.compile needs a compiler, and {' or '.join(names)} was not found. "
            f"Install one, name it in {variable}, or add --set train.compile=false."
        )


def bytes_per_row(model: Architecture, config: TrainConfig, device: torch.device) -> int:
    """Estimate what the backward pass keeps of one sequence. On a GPU or in bf16, that includes the logits."""
    narrow = uses_bf16(config, device)
    numbers = 20 * model.layers * model.width
    if narrow or device.type == "cuda":
        numbers += 3 * model.vocabulary
    return model.context * numbers * (2 if narrow else 4)


def micro_batch(model: Architecture, config: TrainConfig, world: World) -> int:
    """Choose equal parts of a process's rows that fit in a GPU's free memory, or are quick on a CPU."""
    fewest_parts = max(world.size, 2) if config.gradient_noise else world.size
    rows = -(-config.batch // fewest_parts)
    if config.micro_batch:
        return min(rows, config.micro_batch)
    if world.device.type == "cuda":
        torch.cuda.empty_cache()  # what the first probes used
        free, _ = torch.cuda.mem_get_info(world.device)
        fitting = int(free * _GPU_SHARE) // bytes_per_row(model, config, world.device)
        fitting = min(fitting, _MOST_LOGITS // (model.context * model.vocabulary))
    else:
        fitting = (_THREAD_TOKENS if model.is_small and not model.users_code else _CPU_TOKENS) // model.context
    largest = max(1, min(rows, fitting))
    equal = next(size for size in range(largest, 0, -1) if rows % size == 0)
    return largest if 2 * equal < largest else equal


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers to the system, which would zero them again at each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)
