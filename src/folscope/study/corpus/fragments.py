"""Schemas cut into pieces. Each piece and each word is tokenized once, and an example is gathered from those."""

import re

import numpy as np
import pyarrow as pa

from folscope.data.tokenizer import Codec
from folscope.store.shards import token_type
from folscope.study.corpus.schema import KINDS, PLACEHOLDER

PLAIN = -1  # the kind of a piece that is no placeholder
_END_OF_TEXT = -1  # the last piece
_PIECE_NUMBER = np.dtype("<i4")


class Ragged:
    """Arrays of different lengths. Arrow gathers them with one copy each."""

    def __init__(self, arrays: list[bytes], dtype: np.dtype) -> None:
        self._arrays = pa.array(arrays, pa.large_binary())
        self.dtype = dtype

    def __len__(self) -> int:
        return len(self._arrays)

    def gather(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chosen arrays end to end, and the bounds between them."""
        _, offsets, data = self._arrays.take(chosen).buffers()
        bounds = np.frombuffer(offsets, np.int64, len(chosen) + 1) // self.dtype.itemsize
        return np.frombuffer(data, self.dtype, bounds[-1]), bounds


class Fragments:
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
        self.tokens = Ragged([np.array(ids, dtype).tobytes() for ids in encoded], dtype)
        self.lengths = np.array([len(ids) for ids in encoded])

        # For each piece. A placeholder's fragment is that of word 0, to which the number of its word is added.
        self.fragment = np.arange(2 * len(words), len(encoded), dtype=np.int32)
        self.kind = np.full(len(self.fragment), PLAIN)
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
        """[schema, kind]: how many different words of each kind fill a schema."""
        counts = [np.where(self.kind == kind, self.number + 1, 0) for kind in range(len(KINDS))]
        return np.stack([self.per_schema(np.maximum, of_piece) for of_piece in counts], 1)


def _cut(schemas: pa.Table, placeholder: re.Pattern[str]) -> tuple[list[str], Ragged]:
    """The distinct pieces, and each schema as their numbers."""
    numbers: dict[str, int] = {}
    sequences = []
    for batch in schemas.select(["text", "written"]).to_batches(10_000):
        for text, written in zip(*batch.to_pydict().values(), strict=True):
            # The newline keeps a written statement that reads like a placeholder apart from one.
            pieces = [text + "\n"] if written else placeholder.split(text)
            sequence = [numbers.setdefault(piece, len(numbers)) for piece in pieces]
            sequences.append(np.array([*sequence, _END_OF_TEXT], _PIECE_NUMBER).tobytes())
    return list(numbers), Ragged(sequences, _PIECE_NUMBER)
