"""A source's tokens, written in shards like the corpus's own."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from folscope.data.tokenizer import Codec
from folscope.store.shards import NO_SCHEMA, end_to_end, write_shard

_SHARD_TOKENS = 4_000_000


class Chunk(NamedTuple):
    """Some examples, end to end, each followed by end-of-text."""

    tokens: np.ndarray
    lengths: np.ndarray
    schemas: np.ndarray

    @classmethod
    def of(cls, encoded: list[list[int]], codec: Codec) -> "Chunk":
        return cls(*end_to_end(encoded, codec.end, codec.size), np.full(len(encoded), NO_SCHEMA))

    def first(self, tokens: int) -> "Chunk":
        """The fewest whole examples that have so many tokens."""
        examples = np.searchsorted(np.cumsum(self.lengths), tokens) + 1
        lengths = self.lengths[:examples]
        return Chunk(self.tokens[: lengths.sum()], lengths, self.schemas[:examples])

    def split(self, longest: int, end: int) -> "Chunk":
        """Cut each example that has more than `longest` tokens into several, each with its own end-of-text."""
        parts = np.maximum(1, -(-(self.lengths - 1) // (longest - 1)))  # by example
        owner = np.repeat(np.arange(len(parts)), parts)  # by part
        before = (np.arange(len(owner)) - (np.cumsum(parts) - parts)[owner]) * (longest - 1)  # tokens of its example
        cuts = ((np.cumsum(self.lengths) - self.lengths)[owner] + before)[before > 0]
        lengths = np.minimum(longest, self.lengths[owner] - before)
        return Chunk(np.insert(self.tokens, cuts, end), lengths, self.schemas[owner])


def store(chunks: Iterable[Chunk], needed: int, folder: Path) -> int:
    """Write about `needed` tokens, or all that there are. Returns how many."""
    waiting: list[Chunk] = []
    total = written = shards = 0
    for chunk in chunks:
        waiting.append(chunk.first(needed - total))
        total += len(waiting[-1].tokens)
        if total >= needed:
            break
        if total - written >= _SHARD_TOKENS:
            _write(folder, shards, waiting)
            waiting, written, shards = [], total, shards + 1
    if total > written:
        _write(folder, shards, waiting)
    return total


def _write(folder: Path, number: int, chunks: list[Chunk]) -> None:
    tokens, lengths, schemas = map(np.concatenate, zip(*chunks, strict=True))
    write_shard(folder, number, tokens, lengths, schemas)
