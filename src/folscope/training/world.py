"""The processes of one run, as `torchrun` starts them, and the device of this one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from folscope.errors import InputError

T = TypeVar("T")
_PATIENCE = timedelta(hours=6)  # the others wait while the first builds the corpus or runs probes


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    def total(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def from_first(self, work: Callable[[], T]) -> T:
        """The first process does the work. All get its result, or its refusal."""
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except InputError as error:
                outcome = [error]
        if self.size > 1:
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return outcome[0]


def device_for(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but PyTorch finds no GPU.")
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    number = int(os.environ.get("LOCAL_RANK", 0))
    if number >= torch.cuda.device_count():
        raise InputError(f"There are more processes on this node than its {torch.cuda.device_count()} GPUs.")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


@contextmanager
def joined(choice: str) -> Iterator[World]:
    device = device_for(choice)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield World(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
