"""A corpus's examples, read back from its tokens."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from folscope.corpus.schema import COMPLEXITY, HELD_OUT
from folscope.store.corpus_folder import TOKENIZER, Corpus
from folscope.store.shards import read_shard
from folscope.text.tokenizer import Codec

COLUMNS = pa.schema(dict.fromkeys(["text", "rule", "split"], pa.string()) | dict.fromkeys(COMPLEXITY, pa.int32()))
_BATCH = 20_000


def codec_of(corpus: Corpus) -> Codec:
    return Codec.load(corpus.folder / TOKENIZER)


def batches(corpus: Corpus) -> Iterator[pa.Table]:
    """Every example of the splits train, validation and held-out, a few thousand at a time."""
    codec, about = codec_of(corpus), corpus.schemas.select(["rule", "split", *COMPLEXITY])
    for shard in corpus.stream:
        bounds = np.append(shard.starts, len(shard.tokens))
        for first in range(0, len(shard.starts), _BATCH):
            texts = codec.decode(shard.tokens[a:b].tolist() for a, b in pairwise(bounds[first : first + _BATCH + 1]))
            yield about.take(np.array(shard.schemas[first : first + _BATCH])).add_column(0, "text", [texts])
    for split in ("validation", HELD_OUT):
        if split in corpus.sets:
            rows = [example._asdict() | {"split": split} for example in corpus.eval_set(split).examples]
            yield pa.Table.from_pylist(rows, COLUMNS)


def samples(corpus: Corpus, count: int, rule: str | None = None) -> list[dict[str, Any]]:
    """The first training examples, which are in random order. A held-out rule's come from its test set."""
    if rule in corpus.manifest["held_out"]:
        examples = [example for example in corpus.eval_set(HELD_OUT).examples if example.rule == rule]
        return [{"rule": rule, "text": example.text} for example in examples[:count]]
    codec, rules = codec_of(corpus), corpus.schemas["rule"].to_numpy()
    wanted = np.full(len(rules), True) if rule is None else rules == rule
    chosen: list[dict[str, Any]] = []
    for number in range(corpus.manifest["shards"]):
        shard = read_shard(corpus.stream.folder, number)
        for at in np.flatnonzero(wanted[shard.schemas])[: count - len(chosen)]:
            chosen.append({"rule": rules[shard.schemas[at]], "text": codec.decode([shard.example(at).tolist()])[0]})
        if len(chosen) == count:
            break
    return chosen
