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

T = TypeVar("T")
R = TypeVar("R")
SMALL_MODEL_THREADS = "FOLSCOPE_THREADS"  # a variable by which a sweep lends its idle cores to its last runs
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def thread_pool() -> Iterator[None]:
    """Take PyTorch's threads from it, and give them to `parallel_map`."""
    own = torch.get_num_threads()
    threads = int(os.environ.get(SMALL_MODEL_THREADS, own))
    if threads == 1 or _pool.get():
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


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Apply a function to each item, on the pool's threads if there is one, with this thread's grad mode and dtype."""
    pool = _pool.get()
    if pool is None:
        return map(function, items)
    has_gradients, is_narrow = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    def call(item: T) -> R:
        with torch.set_grad_enabled(has_gradients), torch.autocast("cpu", torch.bfloat16, enabled=is_narrow):
            return function(item)

    return pool.map(call, items)
