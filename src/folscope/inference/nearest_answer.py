"""A baseline with no model: it answers with the answer of the most similar training prompt."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from folscope.data.tokenizer import Codec
from folscope.store.shards import Shard

_FEATURES = 1 << 18
_AT_ONCE = 64


class NearestAnswerer:
    """Answers like the training prompt whose counts of 1- to 3-grams are nearest, by their cosine."""

    def __init__(self, shard: Shard, codec: Codec) -> None:
        self.codec = codec
        self.tokens = shard.tokens
        self.prompt_ends = np.flatnonzero(shard.tokens == codec.answer)
        examples = np.searchsorted(shard.starts, self.prompt_ends, side="right") - 1
        self.answer_ends = (shard.starts + shard.lengths)[examples]
        prompts = [shard.tokens[start:end] for start, end in zip(shard.starts[examples], self.prompt_ends, strict=True)]
        self.features = _ngrams(prompts).T.tocsr()  # [n-gram, training prompt]

    def answers(self, prompts: Sequence[str]) -> dict[str, str]:
        features = _ngrams(list(map(np.array, self.codec.encode(prompts))))
        parts = (features[first : first + _AT_ONCE] for first in range(0, len(prompts), _AT_ONCE))
        nearest = np.concatenate(list(map(self._nearest, parts)))
        spans = zip(self.prompt_ends[nearest] + 1, self.answer_ends[nearest], strict=True)
        return dict(
            zip(prompts, self.codec.decode(self.tokens[start:end].tolist() for start, end in spans), strict=True)
        )

    def _nearest(self, features: sparse.csr_array) -> np.ndarray:
        """Find each prompt's nearest. Nearly all share some word, so a dense product is the quicker."""
        used = np.unique(features.indices)
        similarities = self.features[used].T @ features[:, used].T.toarray()  # [training prompt, prompt]
        return np.asarray(similarities.argmax(0))


def _ngrams(prompts: Sequence[np.ndarray]) -> sparse.csr_array:
    """Count hashed n-grams: [prompt, n-gram], with rows of length 1."""
    tokens = np.concatenate(prompts).astype(np.int64) + 1
    owner = np.repeat(np.arange(len(prompts)), list(map(len, prompts)))
    hashes, counts = np.zeros_like(tokens), sparse.csr_array((len(prompts), _FEATURES), dtype=np.float32)
    for back in range(3):
        hashes = (hashes * 65_599 + np.roll(tokens, back) * (np.roll(owner, back) == owner)) % _FEATURES
        counts += sparse.csr_array((np.ones(len(tokens), np.float32), (owner, hashes)), counts.shape)
    squared_lengths = counts.power(2).sum(1).clip(min=1)  # an empty prompt has no n-grams
    return sparse.diags_array(squared_lengths**-0.5) @ counts
