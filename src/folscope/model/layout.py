"""What a model's layers share: named points, where the tokens of a batch stand, and the cache of decoding."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

_CHEAP = 1024  # tokens of padding that cost about as much as one more call


class HookPoint(nn.Identity):
    """Where an activation can be read or changed. `hooks.py` gives each one its name in TransformerLens."""


class Rotation(NamedTuple):
    """Rotary positions. Channel i of a head turns with channel i + half of the rotated width."""

    cos: Tensor  # [time, rotated width]
    sin: Tensor  # the same, with its first half negated

    def apply(self, x: Tensor) -> Tensor:
        width = self.cos.shape[-1]
        if width < x.shape[-1]:
            return torch.cat([self.apply(x[..., :width]), x[..., width:]], -1)
        partners = x.roll(width // 2, -1)
        return torch.addcmul(x * self.cos, partners, self.sin).to(x.dtype)


class Cache:
    """What each module has read so far, so that decoding can go on one token at a time.

    `state` is for what a recurrent module carries on, under any key. Each tensor there has the batch as its first axis.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self.state: dict[object, Tensor] = {}

    def extended(self, key: object, x: Tensor) -> Tensor:
        """Append x [..., time, width] to what came under this key, and return all of it."""
        if key not in self.state:
            self.state[key] = x.new_empty(*x.shape[:-2], self.capacity, x.shape[-1])
        so_far = self.state[key][..., : self.length + x.shape[-2], :]
        so_far[..., self.length :, :] = x
        return so_far

    def keep(self, rows: Tensor) -> None:
        """Keep only these rows of the batch, which may repeat."""
        self.state = {key: stored[rows] for key, stored in self.state.items()}


class Layout(NamedTuple):
    """Where the tokens of a batch stand, and which of them each one may see."""

    position_ids: Tensor  # in its own example: [batch or 1, time]
    visible: Tensor  # [batch or 1, 1, query, key]
    is_causal: bool  # whether `visible` is simply the lower triangle
    rotation: Rotation | None
    cache: Cache | None
    bias: Tensor | None  # of the attention scores: [head, query, key]


def accepts(module: nn.Module, argument: str) -> bool:
    """Say whether a module's `forward` has an argument of this name."""
    return argument in _arguments(type(module).forward)


@cache
def _arguments(forward: Callable[..., object]) -> set[str]:
    return set(inspect.signature(forward).parameters)


def by_example(function: Callable[[Tensor], Tensor], x: Tensor, position_ids: Tensor) -> Tensor:
    """Apply a causal function to packed rows x [batch, time, …], by giving each example a row of its own.

    Examples of like length are padded on the right and go together.
    """
    tokens = x.flatten(0, 1)  # [token, …]
    starts = (position_ids.flatten() == 0).nonzero()[:, 0]  # [example]
    lengths = starts.diff(append=starts.new_tensor([len(tokens)]))
    lengths, order = lengths.sort(descending=True, stable=True)
    sizes = _group_sizes(lengths.tolist())
    outputs, sources = [], []
    for its_starts, its_lengths in zip(starts[order].split(sizes), lengths.split(sizes), strict=True):
        columns = torch.arange(int(its_lengths[0]), device=x.device)
        is_real = columns < its_lengths[:, None]  # [example, column]
        source = its_starts[:, None] + columns * is_real
        outputs.append(function(tokens[source])[is_real])
        sources.append(source[is_real])
    return torch.cat(outputs)[torch.cat(sources).argsort()].unflatten(0, x.shape[:2])


def _group_sizes(longest_first: list[int]) -> list[int]:
    """Begin a new group wherever that saves more padding than a call costs."""
    sizes: list[int] = []
    width = longest_first[0]
    for number, length in enumerate(longest_first):
        if not sizes or (2 * length <= width and (width - length) * (len(longest_first) - number) > _CHEAP):
            sizes.append(0)
            width = length
        sizes[-1] += 1
    return sizes
