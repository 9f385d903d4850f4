"""Dyck-(k, m) strings, sampled as Hewitt et al. (2020) do."""

from collections.abc import Iterator
from functools import cache
from random import Random
from typing import Annotated, Literal

from pydantic import Field

from folscope.data.sources import Chunk, Source, SourceInputs
from folscope.store.sections import Count

OPENERS, CLOSERS = "([{<", ")]}>"


def sample(rng: Random, types: int, depth: int) -> str:
    """Draw one string that is not empty."""
    moves = [1]
    level = 1
    while True:
        if level < depth and rng.random() < 0.5:
            moves.append(1)
        elif level:
            moves.append(-1)
        else:
            return _written(rng, moves, types)
        level += moves[-1]


def sample_of_length(rng: Random, types: int, depth: int, length: int) -> str:
    """Draw from the same generator, given that the string has this even length."""
    moves, level = [], 0
    for left in range(length, 0, -1):
        opens = 0.5 * _chance(left - 1, level + 1, depth) / _chance(left, level, depth)
        moves.append(1 if rng.random() < opens else -1)
        level += moves[-1]
    return _written(rng, moves, types)


@cache
def _chance(left: int, level: int, depth: int) -> float:
    """Return the chance that the generator, at this level, ends after exactly `left` more brackets."""
    if not 0 <= level <= depth or left == 0:
        return 0.5 * (level == 0)
    closes = 1.0 if level == depth else 0.5
    return 0.5 * _chance(left - 1, level + 1, depth) + closes * _chance(left - 1, level - 1, depth)


def _written(rng: Random, moves: list[int], types: int) -> str:
    stack, text = [], ""
    for move in moves:
        if move > 0:
            stack.append(rng.randrange(types))
        text += OPENERS[stack[-1]] if move > 0 else CLOSERS[stack.pop()]
    return text


class DyckSource(Source):
    """Dyck strings as training data."""

    kind: Literal["dyck"] = "dyck"
    types: Annotated[Count, Field(le=4)] = 4
    max_depth: Annotated[Count, Field(le=100)] = 7

    def chunks(self, inputs: SourceInputs) -> Iterator[Chunk]:
        rng = Random(f"{inputs.seed}/source/{inputs.name}")
        brackets = OPENERS + CLOSERS
        ids = dict(zip(brackets, inputs.codec.encode(list(brackets)), strict=True))
        while True:
            strings = (sample(rng, self.types, rng.randint(1, self.max_depth)) for _ in range(2000))
            yield Chunk.of([[token for bracket in text for token in ids[bracket]] for text in strings], inputs.codec)
