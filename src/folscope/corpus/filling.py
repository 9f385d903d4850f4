"""Schemas filled with words, as tokens or as text.

Each piece between two placeholders, and each word, is tokenized once. An example is then a gather of
fragments, which Arrow does as one copy each.
"""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from folscope.corpus.lexicon import KIND_NAMES, Lexicon
from folscope.corpus.schema import KINDS, PLACEHOLDER
from folscope.errors import InputError
from folscope.store.shards import token_type
from folscope.text.tokenizer import Codec

WITHHELD_ONE_IN = 64
_REDRAWS = 1000


class Draw(NamedTuple):
    """Examples before they are written out. `words` has a column for each placeholder."""

    schemas: np.ndarray
    words: np.ndarray


def _gather(pieces: pa.Array, chosen: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The chosen pieces end to end, and the offset of each."""
    _, offsets, data = pieces.take(chosen).buffers()
    bounds = np.frombuffer(offsets, np.int64, len(chosen) + 1) // dtype.itemsize
    return np.frombuffer(data, dtype, bounds[-1]), bounds


class Filler:
    def __init__(self, schemas: pa.Table, lexicon: Lexicon, codec: Codec) -> None:
        self.schemas, self.lexicon, self.codec = schemas, lexicon, codec
        self.words = lexicon.words
        self.dtype = token_type(codec.size)
        self._read_schemas()
        self._starts = np.cumsum([0, *map(len, lexicon.trained + lexicon.untrained)])
        for kind, needed, *pools in zip(
            KIND_NAMES, self._needs.max(0), lexicon.trained, lexicon.untrained, strict=True
        ):
            if needed > min(map(len, pools)):
                raise InputError(f"A rule needs {needed} different {kind}. Use a lexicon with ten times as many.")

    def _read_schemas(self) -> None:
        """Fragments are numbered: the words, the words after a space, end-of-text, then the pieces."""
        count = len(self.words)
        cut = re.compile(f"({' ?' * self.codec.space_joins_word}{PLACEHOLDER.pattern})")
        pieces: dict[str, int] = {}
        slots, hashes = [], []
        for batch in self.schemas.select(["text", "written"]).to_batches(10_000):
            for text, written in zip(*batch.to_pydict().values(), strict=True):
                # The newline keeps a written statement that reads like a placeholder apart from one.
                parts = [text + "\n"] if written else cut.split(text)
                slots.append(np.array([pieces.setdefault(part, len(pieces)) for part in parts] + [-1], "<i4").tobytes())
                hashes.append(zlib.crc32(text.encode()))
        self._pieces = pa.array(slots, pa.large_binary())
        self._hashes = np.array(hashes, np.uint64)
        texts = [*self.words, *(" " + word for word in self.words), *(piece.rstrip("\n") for piece in pieces)]
        tokens = [*self.codec.encode(texts), [self.codec.end]]
        self._fragments = pa.array([np.array(ids, self.dtype).tobytes() for ids in tokens], pa.large_binary())
        self._sizes = np.array(list(map(len, tokens)))

        # A placeholder's fragment is its word's, so it has a column of the draw. Other pieces read column 0.
        self._fragment = np.arange(2 * count, len(tokens), dtype=np.int32)
        self._kind, self._number = np.full((2, len(self._fragment)), -1)
        for piece, place in pieces.items():
            if cut.fullmatch(piece):
                self._fragment[place] = count * piece.startswith(" ")
                self._kind[place], self._number[place] = KINDS.index(piece.lstrip()[0]), int(piece.lstrip()[1:])
        self._needs = np.stack(
            [self._per_schema(np.maximum, np.where(self._kind == kind, self._number + 1, 0)) for kind in range(3)], 1
        )
        self._first_column = np.cumsum([1, *self._needs.max(0)])
        self._column = np.where(self._kind < 0, 0, self._first_column[self._kind] + self._number).astype(np.int32)

    def _per_schema(self, combine: np.ufunc, of_piece: np.ndarray) -> np.ndarray:
        pieces, bounds = _gather(self._pieces, np.arange(len(self._pieces)), np.dtype("<i4"))
        return combine.reduceat(of_piece[pieces], bounds[:-1])

    def expected_lengths(self) -> np.ndarray:
        """The mean number of tokens in each schema's training examples, end-of-text included."""
        sizes = self._sizes[self._fragment].astype(float)
        for place in np.flatnonzero(self._kind >= 0):
            low, high = self._starts[self._kind[place] :][:2] + self._fragment[place]
            sizes[place] = self._sizes[low:high].mean()
        return self._per_schema(np.add, sizes)

    def draw(self, rng: np.random.Generator, schemas: np.ndarray, withheld: bool | None, trained: bool = True) -> Draw:
        """Words for each schema. One filling in 64 is withheld: training never draws it, and tests can."""
        words = self._distinct_words(rng, schemas, trained)
        wrong = np.arange(0 if withheld is None else len(schemas))
        for _ in range(_REDRAWS):
            wrong = wrong[self._is_withheld(schemas[wrong], words[wrong]) != withheld]
            if not len(wrong):
                return Draw(schemas, words)
            words[wrong] = self._distinct_words(rng, schemas[wrong], trained)
        return Draw(np.delete(schemas, wrong), np.delete(words, wrong, axis=0))

    def _distinct_words(self, rng: np.random.Generator, schemas: np.ndarray, trained: bool) -> np.ndarray:
        words = np.zeros((self._first_column[-1], len(schemas)), np.int32)
        for kind, needs in enumerate(self._needs[schemas].T):
            low, high = self._starts[kind + 3 * (not trained) :][:2]
            first = self._first_column[kind]
            for number in range(needs.max(initial=0)):
                rows = np.flatnonzero(needs > number)
                while len(rows):
                    words[first + number, rows] = drawn = rng.integers(low, high, len(rows))
                    rows = rows[(words[first : first + number, rows] == drawn).any(0)]
        return np.ascontiguousarray(words.T)

    def _is_withheld(self, schemas: np.ndarray, words: np.ndarray) -> np.ndarray:
        mixed = self._hashes[schemas]
        for column in words.T:
            mixed = (mixed ^ mixed >> 29 ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        return ((mixed >> 40) % WITHHELD_ONE_IN == 0) & self._needs[schemas].any(1)

    def tokens(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """The examples' tokens end to end, and the length of each."""
        pieces, bounds = _gather(self._pieces, draw.schemas, np.dtype("<i4"))
        rows = np.repeat(np.arange(len(draw.schemas)) * draw.words.shape[1], np.diff(bounds))
        pieces = pieces.astype(np.intp)  # once, where each lookup would do it again
        rows += self._column.take(pieces)
        fragments = self._fragment.take(pieces) + draw.words.take(rows)
        tokens, offsets = _gather(self._fragments, fragments, self.dtype)
        return tokens, np.diff(offsets[bounds])

    def texts(self, draw: Draw) -> list[str]:
        rows = self.schemas.take(draw.schemas).select(["text", "written"]).to_pylist()
        return [
            row["text"] if row["written"] else self.fill(row["text"], words)
            for row, words in zip(rows, draw.words, strict=True)
        ]

    def fill(self, text: str, words: Sequence[int] | np.ndarray) -> str:
        def word(found: re.Match[str]) -> str:
            return self.words[words[self._first_column[KINDS.index(found[0][0])] + int(found[0][1:])]]

        return PLACEHOLDER.sub(word, text)
