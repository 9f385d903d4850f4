"""Schemas filled with words, as tokens or as text. Each piece of a schema and each word is tokenized only once."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.store.shards import token_type
from folscope.study.corpus.lexicon import KIND_NAMES, Lexicon
from folscope.study.corpus.schema import KINDS, PLACEHOLDER

WITHHELD_ONE_IN = 64
_REDRAWS = 1000
_PLAIN = -1  # the kind of a piece that is no placeholder
_END_OF_TEXT = -1  # the last piece
_PIECE_NUMBER = np.dtype("<i4")


class Draw(NamedTuple):
    """Examples before they are written out."""

    schemas: np.ndarray  # [example]
    words: np.ndarray  # [example, column]. Each placeholder has a column; plain pieces read column 0, which is 0


class _Ragged:
    """Arrays of different lengths. Arrow gathers them with one copy each."""

    def __init__(self, arrays: list[bytes], dtype: np.dtype) -> None:
        self._arrays = pa.array(arrays, pa.large_binary())
        self.dtype = dtype

    def __len__(self) -> int:
        return len(self._arrays)

    def gather(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the chosen arrays end to end, and the bounds between them."""
        _, offsets, data = self._arrays.take(chosen).buffers()
        bounds = np.frombuffer(offsets, np.int64, len(chosen) + 1) // self.dtype.itemsize
        return np.frombuffer(data, self.dtype, bounds[-1]), bounds


class _Fragments:
    """A piece is a placeholder, or the text between two. A fragment is a piece's or a word's tokens.

    Fragments are numbered in this order: the words, the words after a space, the pieces, end-of-text.
    """

    def __init__(self, schemas: pa.Table, words: list[str], codec: Codec) -> None:
        space = " ?" if codec.space_joins_word else ""
        placeholder = re.compile(f"({space}{PLACEHOLDER.pattern})")
        pieces, self.pieces_of_schema = _cut(schemas, placeholder)

        texts = [*words, *(" " + word for word in words), *(piece.rstrip("\n") for piece in pieces)]
        encoded = [*codec.encode(texts), [codec.end]]
        dtype = token_type(codec.size)
        self.tokens = _Ragged([np.array(ids, dtype).tobytes() for ids in encoded], dtype)
        self.lengths = np.array([len(ids) for ids in encoded])

        # For each piece. A placeholder's fragment is that of word 0, to which the number of its word is added.
        self.fragment = np.arange(2 * len(words), len(encoded), dtype=np.int32)
        self.kind = np.full(len(self.fragment), _PLAIN)
        self.number = np.full(len(self.fragment), -1)  # the 2 of P2
        for place, piece in enumerate(pieces):
            if placeholder.fullmatch(piece):
                self.fragment[place] = len(words) if piece.startswith(" ") else 0
                self.kind[place] = KINDS.index(piece.lstrip()[0])
                self.number[place] = int(piece.lstrip()[1:])

    def per_schema(self, combine: np.ufunc, of_piece: np.ndarray) -> np.ndarray:
        pieces, bounds = self.pieces_of_schema.gather(np.arange(len(self.pieces_of_schema)))
        return combine.reduceat(of_piece[pieces], bounds[:-1])

    def words_needed(self) -> np.ndarray:
        """Count the different words of each kind that fill a schema, as [schema, kind]."""
        counts = [np.where(self.kind == kind, self.number + 1, 0) for kind in range(len(KINDS))]
        return np.stack([self.per_schema(np.maximum, of_piece) for of_piece in counts], 1)


def _cut(schemas: pa.Table, placeholder: re.Pattern[str]) -> tuple[list[str], _Ragged]:
    """Return the distinct pieces, and each schema as their numbers."""
    numbers: dict[str, int] = {}
    sequences = []
    for batch in schemas.select(["text", "written"]).to_batches(10_000):
        for text, written in zip(*batch.to_pydict().values(), strict=True):
            # The newline keeps a written statement that reads like a placeholder apart from one.
            pieces = [text + "\n"] if written else placeholder.split(text)
            sequence = [numbers.setdefault(piece, len(numbers)) for piece in pieces]
            sequences.append(np.array([*sequence, _END_OF_TEXT], _PIECE_NUMBER).tobytes())
    return list(numbers), _Ragged(sequences, _PIECE_NUMBER)


class Filler:
    """Draws words for a table of schemas, and writes out the examples."""

    def __init__(self, schemas: pa.Table, lexicon: Lexicon, codec: Codec) -> None:
        self.schemas = schemas
        self.lexicon = lexicon
        self.codec = codec
        self.words = lexicon.words
        self._fragments = fragments = _Fragments(schemas, self.words, codec)
        self._hashes = np.array([zlib.crc32(text.as_py().encode()) for text in schemas["text"]], np.uint64)
        self._needed = fragments.words_needed()  # [schema, kind]
        most_needed = self._needed.max(0)
        self._first_column = np.cumsum([1, *most_needed])  # of each kind
        columns = self._first_column[fragments.kind] + fragments.number
        self._column = np.where(fragments.kind == _PLAIN, 0, columns).astype(np.int32)  # of each piece

        for kind, needed in enumerate(most_needed):
            if needed > min(len(lexicon.trained[kind]), len(lexicon.untrained[kind])):
                raise InputError(
                    f"A rule needs {needed} different {KIND_NAMES[kind]}. Use a lexicon with ten times as many."
                )

    def expected_lengths(self) -> np.ndarray:
        """Return the mean number of tokens in each schema's training examples, end-of-text included."""
        fragments = self._fragments
        lengths = fragments.lengths[fragments.fragment].astype(float)
        for piece in np.flatnonzero(fragments.kind != _PLAIN):
            pool = self.lexicon.pool(fragments.kind[piece])
            of_words = fragments.lengths[fragments.fragment[piece] :][pool.start : pool.stop]
            lengths[piece] = np.average(of_words, weights=pool.chances)
        return fragments.per_schema(np.add, lengths)

    def draw(self, rng: np.random.Generator, schemas: np.ndarray, withheld: bool | None, trained: bool = True) -> Draw:
        """Draw words for each schema. One filling in 64 is withheld: training never draws it, and tests can."""
        words = self._distinct_words(rng, schemas, trained)
        wrong = np.arange(0 if withheld is None else len(schemas))
        for _ in range(_REDRAWS):
            wrong = wrong[self._is_withheld(schemas[wrong], words[wrong]) != withheld]
            if not len(wrong):
                return Draw(schemas, words)
            words[wrong] = self._distinct_words(rng, schemas[wrong], trained)
        return Draw(np.delete(schemas, wrong), np.delete(words, wrong, axis=0))

    def _distinct_words(self, rng: np.random.Generator, schemas: np.ndarray, trained: bool) -> np.ndarray:
        words = np.zeros((self._first_column[-1], len(schemas)), np.int32)  # [column, example]
        for kind, needed in enumerate(self._needed[schemas].T):
            pool = self.lexicon.pool(kind, trained)
            first = self._first_column[kind]
            for number in range(needed.max(initial=0)):
                examples = np.flatnonzero(needed > number)
                while len(examples):
                    drawn = pool.draw(rng, len(examples))
                    words[first + number, examples] = drawn
                    repeats = (words[first : first + number, examples] == drawn).any(0)
                    examples = examples[repeats]
        return np.ascontiguousarray(words.T)

    def _is_withheld(self, schemas: np.ndarray, words: np.ndarray) -> np.ndarray:
        mixed = self._hashes[schemas]
        for column in words.T:
            mixed = (mixed ^ mixed >> 29 ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        has_words = self._needed[schemas].any(1)
        return ((mixed >> 40) % WITHHELD_ONE_IN == 0) & has_words

    def tokens(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """Return the examples' tokens end to end, and the length of each."""
        pieces, bounds = self._fragments.pieces_of_schema.gather(draw.schemas)
        pieces = pieces.astype(np.intp)  # once, where each lookup would do it again
        examples, columns = draw.words.shape
        cells = np.repeat(np.arange(examples) * columns, np.diff(bounds))  # of each piece, in the flattened words
        cells += self._column.take(pieces)
        fragments = self._fragments.fragment.take(pieces) + draw.words.take(cells)
        tokens, offsets = self._fragments.tokens.gather(fragments)
        return tokens, np.diff(offsets[bounds])

    def texts(self, draw: Draw) -> list[str]:
        rows = self.schemas.take(draw.schemas).select(["text", "written"]).to_pylist()
        return [
            row["text"] if row["written"] else self.fill(row["text"], words)
            for row, words in zip(rows, draw.words, strict=True)
        ]

    def fill(self, text: str, words: Sequence[int] | np.ndarray) -> str:
        return PLACEHOLDER.sub(lambda placeholder: self.word(placeholder[0], words), text)

    def word(self, placeholder: str, words: Sequence[int] | np.ndarray) -> str:
        kind, number = KINDS.index(placeholder[0]), int(placeholder[1:])
        return self.words[words[self._first_column[kind] + number]]
