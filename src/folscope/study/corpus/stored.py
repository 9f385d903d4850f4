"""A corpus's examples, read back from its tokens or looked up among them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from folscope.data.alignment import Shares
from folscope.data.tokenizer import Codec, codec_of
from folscope.logic.english import parsing
from folscope.logic.english.parsing import is_constant, looks_english
from folscope.logic.syntax.printer import show
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import TextExample
from folscope.store.shards import Shard, end_to_end, read_shard
from folscope.study.corpus.schema import COMPLEXITY, HELD_OUT

_COLUMNS = pa.schema(dict.fromkeys(["text", "rule", "split"], pa.string()) | dict.fromkeys(COMPLEXITY, pa.int32()))
_BATCH = 20_000
_MENTIONS = {"first_mention": "first", "later_mention": "repeated"}


def batches(corpus: Corpus) -> Iterator[pa.Table]:
    """Yield every example of the splits train, validation and held-out, a few thousand at a time."""
    codec, about = codec_of(corpus), corpus.schemas.select(["rule", "split", *COMPLEXITY])
    is_english = corpus.notation == "english"
    for shard, formulas in zip(corpus.stream, corpus.formulas, strict=True):
        for first in range(0, len(shard.starts), _BATCH):
            table = about.take(np.array(shard.schemas[first : first + _BATCH]))
            table = table.add_column(0, "text", [_texts(shard, first, codec)])
            yield table.append_column("logic", [_texts(formulas, first, codec)]) if is_english else table
    for split in ("validation", HELD_OUT):
        if split in corpus.sets:
            rows = [example._asdict() | {"split": split} for example in corpus.eval_set(split).examples]
            for row in rows if is_english else ():
                row["logic"] = show(parsing.read(row["text"]).statement)
            yield pa.Table.from_pylist(rows, columns_of(corpus))


def columns_of(corpus: Corpus) -> pa.Schema:
    return _COLUMNS.append(pa.field("logic", pa.string())) if corpus.notation == "english" else _COLUMNS


def _texts(shard: Shard, first: int, codec: Codec) -> list[str]:
    bounds = np.append(shard.starts, len(shard.tokens))[first : first + _BATCH + 1]
    return codec.decode(shard.tokens[start:end].tolist() for start, end in pairwise(bounds))


def samples(corpus: Corpus, count: int, rule: str | None = None) -> list[dict[str, Any]]:
    """Return the first training examples, which are in random order. A held-out rule's come from its test set."""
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


def name_roles(examples: list[TextExample], shares: Shares) -> np.ndarray:
    """Give each symbol its role: first_predicate, repeated_predicate, first_constant, repeated_constant, or None."""
    symbols = shares.symbol.tolist()
    roles = np.full(len(symbols), None, object)
    in_english = [
        [is_constant(example.text, start, end) for start, end, symbol in example.spans if symbol in _MENTIONS]
        if looks_english(example.text)
        else None
        for example in examples
    ]
    for place, (before, symbol, after) in enumerate(zip(["", *symbols], symbols, [*symbols[1:], ""], strict=False)):
        if symbol in _MENTIONS:
            is_term = before in ("arg(", "arg,", "=", "≠") or after in ("=", "≠")
            if of_example := in_english[shares.owner[place]]:
                is_term = of_example.pop(0)
            roles[place] = f"{_MENTIONS[symbol]}_{'constant' if is_term else 'predicate'}"
    return roles


def example_hashes(tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Hash each example's tokens. The hashes can be compared only within one process."""
    offsets = np.cumsum(np.append(0, lengths), dtype=np.int64) * tokens.itemsize
    examples = pa.Array.from_buffers(pa.large_binary(), len(lengths), [None, *map(pa.py_buffer, (offsets, tokens))])
    return np.fromiter(map(hash, examples.to_numpy(zero_copy_only=False)), np.int64, len(lengths))


def text_hashes(texts: Sequence[str], codec: Codec) -> np.ndarray:
    return example_hashes(*end_to_end(codec.encode(texts), codec.end, codec.size))


def are_trained(texts: Sequence[str], codec: Codec, shards: Iterable[Shard]) -> np.ndarray:
    """Say for each text whether it is an example in the shards."""
    hashes, found = text_hashes(texts, codec), np.full(len(texts), False)
    for shard in shards:
        found |= np.isin(hashes, example_hashes(shard.tokens, shard.lengths))
    return found
