"""Encoded examples, and the share of each token's loss that falls to each symbol."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from folscope.data.tokenizer import Codec
from folscope.store.evalset import Span

REST = "rest"


@dataclass(frozen=True)
class Encoded:
    """Examples laid end to end. Example i has the tokens `bounds[i]:bounds[i + 1]`."""

    ids: np.ndarray
    offsets: np.ndarray  # [tokens, 2]: the characters of its example that each token touches
    bounds: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def owner(self) -> np.ndarray:
        """The example of each token."""
        return np.repeat(np.arange(len(self.bounds) - 1), self.lengths)


def encode(codec: Codec, texts: Sequence[str], apart: Sequence[Sequence[Span]] | None = None) -> Encoded:
    """Encode each text whole, or with no token reaching across the edge of a span in `apart`."""
    cuts = [
        sorted({0, len(text), *(edge for span in (apart[number] if apart else ()) for edge in span[:2])})
        for number, text in enumerate(texts)
    ]
    pieces = {text[start:end] for text, edges in zip(texts, cuts, strict=True) for start, end in pairwise(edges)}
    encodings = {
        piece: (encoding.ids, encoding.offsets)
        for piece, encoding in zip(pieces, codec.encode_with_offsets(list(pieces)), strict=True)
    }
    ids: list[int] = []
    offsets: list[tuple[int, int]] = []
    bounds = [0]
    for text, edges in zip(texts, cuts, strict=True):
        for start, end in pairwise(edges):
            piece_ids, piece_offsets = encodings[text[start:end]]
            ids += piece_ids
            offsets += [(start + low, start + high) for low, high in piece_offsets]
        bounds.append(len(ids))
    return Encoded(np.array(ids, np.int64), np.array(offsets, np.int64).reshape(-1, 2), np.array(bounds))


@dataclass(frozen=True)
class Shares:
    """The symbols' shares of the tokens. `weights @ token_losses` is each symbol's loss, and every column sums to 1."""

    weights: sparse.csr_array
    symbol: np.ndarray
    owner: np.ndarray


def shares(encoded: Encoded, spans: Sequence[Sequence[Span]]) -> Shares:
    """Share each token equally among the symbols that it touches.

    One that touches none goes to its example's `rest`. Spans must be in order and must not overlap.
    """
    rows: list[int] = []
    columns: list[int] = []
    weights: list[float] = []
    symbols: list[str] = []
    owners: list[int] = []
    for example, example_spans in enumerate(spans):
        low, high = encoded.bounds[example : example + 2]
        firsts = np.searchsorted([end for _, end, _ in example_spans], encoded.offsets[low:high, 0], side="right")
        lasts = np.searchsorted([start for start, _, _ in example_spans], encoded.offsets[low:high, 1], side="left")
        for token, first, last in zip(range(low, high), firsts.tolist(), lasts.tolist(), strict=True):
            touched = range(first, last) or [len(example_spans)]
            rows += [len(symbols) + span for span in touched]
            columns += [token] * len(touched)
            weights += [1 / len(touched)] * len(touched)
        symbols += [symbol for _, _, symbol in example_spans] + ([REST] if (firsts >= lasts).any() else [])
        owners += [example] * (len(symbols) - len(owners))
    matrix = sparse.csr_array((weights, (rows, columns)), shape=(len(symbols), len(encoded.ids)))
    return Shares(matrix, np.array(symbols), np.array(owners))
