"""The processes of one run, as `torchrun` starts them, and the device of this one."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from folscope.errors import InputError, OutOfTime

T = TypeVar("T")
_PATIENCE = timedelta(hours=6)  # the others wait while the first builds the corpus or runs probes


@dataclass(frozen=True)
class World:
    """One process among those that train a run."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """Sum a tensor over the processes."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def from_first(self, work: Callable[[], T]) -> T:
        """Have the first process do some work, and give all of them its result or its refusal."""
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except (InputError, OutOfTime) as error:
                outcome = [error]
        if self.size > 1:
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError | OutOfTime):
            raise outcome[0]
        return outcome[0]


def device_for(choice: str) -> torch.device:
    """Return this process's device for a value of `train.device`."""
    if choice == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if choice == "cuda":
            raise InputError(f"train.device is cuda, but {_why_no_gpu()}")
        if os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
            raise InputError(f"This Slurm job has GPUs, but {_why_no_gpu()} To use the CPU, set train.device=cpu.")
        return torch.device("cpu")
    number = int(os.environ.get("LOCAL_RANK", 0))
    if number >= torch.cuda.device_count():
        raise InputError(f"There are more processes on this node than its {torch.cuda.device_count()} GPUs.")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def _why_no_gpu() -> str:
    if torch.version.cuda is None:
        return "this PyTorch was built without CUDA. Install a CUDA build."
    return (
        f"PyTorch finds no GPU. It was built for CUDA {torch.version.cuda}; "
        "if nvidia-smi shows an older version, install a build for that one."
    )


@contextmanager
def joined(choice: str) -> Iterator[World]:
    """Join the run's processes. After an error the group stays open, as NCCL would wait for the others for ever."""
    device = device_for(choice)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    yield World(device, distributed.get_rank(), distributed.get_world_size())
    gc.collect()  # DDP keeps the group's threads alive, and one that outlasts the interpreter aborts the process
    distributed.destroy_process_group()
