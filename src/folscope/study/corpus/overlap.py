"""Which texts are among the training examples."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from folscope.data.tokenizer import Codec
from folscope.store.shards import Shard, end_to_end


def example_hashes(tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Hash each example's tokens. The hashes can be compared only within one process."""
    offsets = np.cumsum(np.append(0, lengths), dtype=np.int64) * tokens.itemsize
    examples = pa.Array.from_buffers(pa.large_binary(), len(lengths), [None, *map(pa.py_buffer, (offsets, tokens))])
    return np.fromiter(map(hash, examples.to_numpy(zero_copy_only=False)), np.int64, len(lengths))


def text_hashes(texts: Sequence[str], codec: Codec) -> np.ndarray:
    return example_hashes(*end_to_end(codec.encode(texts), codec.end, codec.size))


def are_trained(texts: Sequence[str], codec: Codec, shards: Iterable[Shard]) -> np.ndarray:
    hashes, found = text_hashes(texts, codec), np.full(len(texts), False)
    for shard in shards:
        found |= np.isin(hashes, example_hashes(shard.tokens, shard.lengths))
    return found
