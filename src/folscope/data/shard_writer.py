"""The examples of tasks that are functions, as shards of token ids with a table of their tags."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa

from folscope.data.definition import Tags
from folscope.data.tokenizer import END_OF_TEXT
from folscope.errors import InputError
from folscope.store.corpus_folder import SCHEMAS, SHARDS, Corpus
from folscope.store.files import write_table
from folscope.store.shards import end_to_end, shard_files, write_shard

_SHARD_TOKENS = 4_000_000
_MOST_WORDS, _MOST_KINDS = 65_536, 1_000_000


@dataclass
class ShardWriter:
    """Writes examples as shards. Those with equal tags share a row in the corpus's table of schemas."""

    folder: Path
    words: dict[str, int]
    context: int
    tokens: Counter[str] = field(default_factory=Counter)  # by task
    examples: int = 0
    longest: int = 0
    files: list[str] = field(default_factory=list)
    _kinds: dict[tuple[tuple[str, int | str], ...], int] = field(default_factory=dict)
    _types: dict[str, type] = field(default_factory=dict)  # of each tag
    _waiting: list[tuple[list[int], int]] = field(default_factory=list)

    def encoded(self, words: list[str]) -> list[int]:
        known = len(self.words)
        ids = [self.words.setdefault(word, len(self.words)) for word in words]
        self.longest = max(self.longest, len(ids) + 1)
        if len(self.words) > max(known, _MOST_WORDS):
            raise InputError(f"The task has over {_MOST_WORDS:,} different words. Put spaces between digits or signs.")
        if self.longest > self.context:
            raise InputError(
                f'The example "{" ".join(words)[:60]}…" takes {self.longest:,} tokens, and model.context is '
                f"{self.context:,}. Raise model.context to the length of the task's longest."
            )
        return ids

    def add(self, words: list[str], tags: Tags) -> None:
        if tuple(tags.items()) not in self._kinds:
            self.require_one_type(tags)
        kind = self._kinds.setdefault(tuple(tags.items()), len(self._kinds))
        if kind == _MOST_KINDS:
            raise InputError(f"The task's tags come in over {_MOST_KINDS:,} combinations. Give it coarser tags.")
        self._waiting.append((self.encoded(words), kind))
        self.tokens[str(tags["task"])] += len(words) + 1
        self.examples += 1
        if self.tokens.total() >= _SHARD_TOKENS * (1 + len(self.files) // 2):
            self._write_shard()

    def require_one_type(self, tags: Tags) -> None:
        for name, value in tags.items():
            if self._types.setdefault(name, type(value)) is not type(value):
                raise InputError(f'The tag "{name}" is a number in some examples and a string in others. Choose one.')

    def finish(self) -> None:
        if self._waiting:
            self._write_shard()
        kinds = list(map(dict, self._kinds))
        names = dict.fromkeys(name for kind in kinds for name in kind)
        columns = {name: [kind.get(name) for kind in kinds] for name in names}
        write_table(self.folder / SCHEMAS, pa.table(columns))

    def _write_shard(self) -> None:
        number = len(self.files) // 2
        Random(number).shuffle(self._waiting)  # so that the steps of a problem do not share a batch
        encoded, kinds = zip(*self._waiting, strict=True)
        tokens, lengths = end_to_end(list(encoded), self.words[END_OF_TEXT], len(self.words))
        write_shard(self.folder / SHARDS, number, tokens, lengths, np.array(kinds))
        self.files += [f"{SHARDS}/{path.name}" for path in shard_files(self.folder / SHARDS, number)]
        self._waiting = []


def examples_as_added(corpus: Corpus, words: Sequence[str]) -> Iterator[tuple[list[str], Tags]]:
    """Yield the words and tags of a corpus's examples, in the order in which a `ShardWriter` was given them."""
    kinds = [{tag: value for tag, value in row.items() if value is not None} for row in corpus.schemas.to_pylist()]
    for number, shard in enumerate(corpus.stream):
        order = list(range(len(shard.starts)))
        Random(number).shuffle(order)
        for example in np.argsort(order).tolist():
            yield [words[token] for token in shard.example(example)[:-1].tolist()], kinds[shard.schemas[example]]
