"""Tokens on disk: numbered shards of whole examples, each example followed by end-of-text."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from folscope.errors import MADE_AGAIN, InputError
from folscope.store.files import write_array

INDEX = np.dtype([("start", "<u4"), ("schema", "<i4")])
NO_SCHEMA = -1


class Shard(NamedTuple):
    tokens: np.ndarray
    starts: np.ndarray
    schemas: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts.astype(np.int64), append=len(self.tokens))

    def example(self, number: int) -> np.ndarray:
        """Return an example's tokens, with its end-of-text."""
        end = self.starts[number + 1] if number + 1 < len(self.starts) else len(self.tokens)
        return self.tokens[self.starts[number] : end]


def token_type(vocabulary: int) -> np.dtype:
    return np.dtype("<u2" if vocabulary <= 1 << 16 else "<u4")


def end_to_end(encoded: list[list[int]], end: int, vocabulary: int) -> tuple[np.ndarray, np.ndarray]:
    """Join examples as a shard holds them: their tokens, each followed by end-of-text, and their lengths."""
    tokens = np.array([token for ids in encoded for token in (*ids, end)], token_type(vocabulary))
    return tokens, np.array([len(ids) + 1 for ids in encoded], np.int64)


def shard_files(folder: Path, number: int) -> tuple[Path, Path]:
    return folder / f"{number:05}.index.npy", folder / f"{number:05}.tokens.npy"


def write_shard(folder: Path, number: int, tokens: np.ndarray, lengths: np.ndarray, schemas: np.ndarray) -> None:
    """Write a shard. Its token file comes last, so a shard that has one is whole."""
    index = np.empty(len(lengths), INDEX)
    index["start"], index["schema"] = np.cumsum(lengths) - lengths, schemas
    for path, array in zip(shard_files(folder, number), (index, tokens), strict=True):
        write_array(path, array)


def read_shard(folder: Path, number: int) -> Shard:
    """Open a shard, and refuse a damaged one."""
    index, tokens = map(_mapped, shard_files(folder, number))
    return Shard(tokens, index["start"], index["schema"])


def has_shard(folder: Path, number: int) -> bool:
    """Say whether a shard is there and whole."""
    try:
        read_shard(folder, number)
    except InputError:
        return False
    return True


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError):
        raise InputError(f"{path}: the shard is missing or damaged. {MADE_AGAIN}") from None


class TokenStream:
    """A folder's shards as one circular sequence. Only what is asked for is read, so memory stays flat."""

    def __init__(self, folder: Path, shards: int | None = None) -> None:
        self.folder = folder
        self.count = len(list(folder.glob("*.tokens.npy"))) if shards is None else shards
        if not self.count:
            raise InputError(f"{shard_files(folder, 0)[1]}: the file is missing. {MADE_AGAIN}")
        self._files = [shard_files(folder, number)[1] for number in range(self.count)]
        sizes = [(len(shard.tokens), shard.tokens.dtype) for shard in self]
        self._ends, self._dtype = np.cumsum([size for size, _ in sizes]), sizes[0][1]

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __iter__(self) -> Iterator[Shard]:
        return (read_shard(self.folder, number) for number in range(self.count))

    def _pieces(self, start: int, length: int) -> Iterator[tuple[int, int, int]]:
        while length:
            start %= len(self)
            number = int(np.searchsorted(self._ends, start, side="right"))
            taken = min(length, int(self._ends[number]) - start)
            offset = start - (int(self._ends[number - 1]) if number else 0)
            yield number, offset, offset + taken
            start, length = start + taken, length - taken

    def read(self, start: int, length: int) -> np.ndarray:
        data = b""
        for number, low, high in self._pieces(start, length):
            size = int(self._ends[number] - (self._ends[number - 1] if number else 0))
            with self._files[number].open("rb", buffering=0) as file:
                file.seek((low - size) * self._dtype.itemsize, os.SEEK_END)
                data += file.read((high - low) * self._dtype.itemsize)
        return np.frombuffer(data, self._dtype)

    def examples(self, start: int, length: int) -> Iterator[tuple[np.ndarray, int, bool]]:
        """Yield each example's tokens inside a window, its schema, and whether the window cuts it."""
        for number, low, high in self._pieces(start, length):
            shard = read_shard(self.folder, number)
            first, last = np.searchsorted(shard.starts, [low, high - 1], side="right") - 1
            for example in range(first, last + 1):
                whole, at = shard.example(example), int(shard.starts[example])
                inside = whole[max(0, low - at) : high - at]
                yield inside, int(shard.schemas[example]), len(inside) < len(whole)
