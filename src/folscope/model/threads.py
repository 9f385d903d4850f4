"""How a small model uses a CPU's cores: each thread takes whole pieces of work.

PyTorch would split every product among all cores. Those of a small model are too short for that, and each would wait
for the slowest core, which collapses on a busy machine. No result depends on the number of these threads.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

from folscope.model.architecture import Architecture
from folscope.model.gpt import GPT

T = TypeVar("T")
R = TypeVar("R")
SMALL_MODEL_THREADS = "FOLSCOPE_THREADS"  # a variable by which a sweep lends its idle cores to its last runs
_SMALL = 4_000_000  # weights
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


def is_small(config: Architecture) -> bool:
    in_a_block = config.width * (4 * config.width + 2 * config.hidden)
    return config.layers * in_a_block + config.width * config.vocabulary <= _SMALL


@contextmanager
def side_by_side(config: Architecture, device: torch.device) -> Iterator[None]:
    """Within it, `each` has the threads that PyTorch had, if the model is small and on a CPU."""
    own = torch.get_num_threads()
    threads = int(os.environ.get(SMALL_MODEL_THREADS, own))
    if threads == 1 or _pool.get() or device.type != "cpu" or not is_small(config):
        yield
        return
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    before = _pool.set(pool)
    try:
        yield
    finally:
        _pool.reset(before)
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(own)


def each(function: Callable[[T], R], items: Iterable[T], model: object = None) -> Iterator[R]:
    """As `map`. The threads take over whether gradients are on, and the precision.

    Give the `model` that the function runs if it may be a user's, or have hooks: those are called in turn.
    """
    pool = _pool.get()
    if pool is None or (model is not None and (not isinstance(model, GPT) or model.is_hooked)):
        return map(function, items)
    has_gradients, is_narrow = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    def call(item: T) -> R:
        with torch.set_grad_enabled(has_gradients), torch.autocast("cpu", torch.bfloat16, enabled=is_narrow):
            return function(item)

    return pool.map(call, items)
