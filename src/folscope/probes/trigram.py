"""An interpolated Kneser-Ney trigram model of the corpus's first tokens."""

import numpy as np

from folscope.data.alignment import Encoded
from folscope.data.tokenizer import Codec
from folscope.probes.subject import ProbeInputs
from folscope.store.corpus_folder import TOKENIZER

TOKENS = 10_000_000
_DISCOUNT = 0.75


class Trigram:
    def __init__(self, tokens: np.ndarray, vocabulary: int, end: int) -> None:
        self.size, self.end = vocabulary, end
        ids = np.concatenate([[end, end], tokens]).astype(np.int64)
        before = np.where(ids[1:-1] == end, end, ids[:-2])  # an example's start knows nothing of the last one
        keys, counts = np.unique((before * vocabulary + ids[1:-1]) * vocabulary + ids[2:], return_counts=True)
        self._orders = [(keys, counts)]
        for span in (vocabulary**2, vocabulary):  # shorter n-grams count the contexts that they continue
            self._orders.append(np.unique(self._orders[-1][0] % span, return_counts=True))

    def losses(self, encoded: Encoded) -> np.ndarray:
        place = np.arange(len(encoded.ids)) - encoded.bounds[encoded.owner]
        first, second = (np.where(place < back, self.end, np.roll(encoded.ids, back)) for back in (2, 1))
        chance = np.full(len(place), 1 / self.size)
        for (keys, counts), context in zip(
            self._orders[::-1], (0 * place, second, first * self.size + second), strict=True
        ):
            totals = np.append(0, np.cumsum(counts))
            low, at, after, high = (
                np.searchsorted(keys, context * self.size + token)
                for token in (0, encoded.ids, encoded.ids + 1, self.size)
            )
            discounted = np.maximum(totals[after] - totals[at] - _DISCOUNT, 0) + _DISCOUNT * (high - low) * chance
            chance = np.where(high > low, discounted / np.maximum(1, totals[high] - totals[low]), chance)
        return -np.log(chance)


def trigram(material: ProbeInputs) -> Trigram | None:
    """None unless the model reads the corpus's own tokens."""

    def fitted() -> Trigram | None:
        corpus = material.corpus
        if corpus is None:
            return None
        codec = Codec.load(corpus.folder / TOKENIZER)
        if codec.tokenizer.get_vocab() != material.codec.tokenizer.get_vocab():
            return None
        return Trigram(corpus.stream.read(0, min(TOKENS, len(corpus.stream))), codec.size, codec.end)

    return material.once("trigram", fitted)
