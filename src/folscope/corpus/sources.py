"""What a curriculum can train on besides the whole corpus. Each source is stored in shards like the corpus's own."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, model_validator

from folscope import reading
from folscope.corpus import dyck
from folscope.corpus.mixture import rule_named
from folscope.corpus.schema import COMPLEXITY
from folscope.errors import InputError
from folscope.settings import Count, Names, Range, Section
from folscope.store.corpus import Corpus
from folscope.store.shards import NO_SCHEMA, token_type, write_shard
from folscope.text.tokenizer import Codec

Piece = tuple[np.ndarray, np.ndarray, np.ndarray]  # tokens, and each example's length and schema
_PROSE_SUFFIXES = (".txt", ".md", ".jsonl", ".parquet")
_CHARACTERS_AT_ONCE, _DOCUMENT_CHARACTERS = 1_000_000, 200_000
_SHARD_TOKENS = 4_000_000
_KEYS = {"corpus": {"rules", *COMPLEXITY}, "prose": {"path", "column"}, "dyck": {"types", "max_depth"}}


class Source(Section):
    """`shuffled` is `corpus` with the tokens of each statement in random order."""

    kind: Literal["corpus", "shuffled", "prose", "dyck"] = "corpus"
    rules: Names | None = None
    variables: Range | None = None
    depth: Range | None = None
    operators: Range | None = None
    steps: Range | None = None
    path: Path | None = None
    column: str = "text"
    types: Annotated[Count, Field(le=4)] = 4
    max_depth: Annotated[Count, Field(le=100)] = 7

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        allowed = _KEYS.get(self.kind, _KEYS["corpus"]) | {"kind"}
        if stray := set(self.model_dump(exclude_defaults=True)) - allowed:
            raise ValueError(f'"{min(stray)}" does not apply to a source of kind "{self.kind}".')
        if self.kind == "prose" and self.path is None:
            raise ValueError("prose needs a path.")
        return self


def prose_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    found = (
        sorted(file for file in path.rglob("*") if file.suffix.lower() in _PROSE_SUFFIXES) if path.is_dir() else [path]
    )
    if not found:
        raise InputError(f"{path}: holds no prose: no file ends in {', '.join(_PROSE_SUFFIXES)}.")
    return found


def documents(source: Source) -> Iterator[str]:
    """A text file is one document. A very long one is parted at a line's end, so that memory stays flat."""
    assert source.path is not None
    for file in prose_files(source.path):
        if file.suffix.lower() == ".parquet":
            yield from _parquet_column(file, source.column)
        elif file.suffix.lower() == ".jsonl":
            for number, row in reading.json_rows(file):
                if not isinstance(row.get(source.column), str):
                    raise InputError(f'{file}:{number}: no text under "{source.column}". Set the source\'s column.')
                yield row[source.column].encode(errors="replace").decode()
        else:
            yield from map("\n".join, _batched((line for _, line in reading.lines(file)), _DOCUMENT_CHARACTERS))


def _parquet_column(file: Path, column: str) -> Iterator[str]:
    try:
        table = pq.ParquetFile(file)
        if column not in table.schema_arrow.names or "string" not in str(table.schema_arrow.field(column).type):
            raise InputError(f'{file}: no text column "{column}". It has {", ".join(table.schema_arrow.names)}.')
        for batch in table.iter_batches(256, columns=[column]):
            yield from filter(None, batch[column].to_pylist())
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{file}: not a readable Parquet file ({error}).") from None


def _batched(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text) + 1
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def store(name: str, source: Source, corpus: Corpus, codec: Codec, needed: int, seed: int, folder: Path) -> int:
    """Write about `needed` tokens, or all that the source has. Returns how many."""
    waiting: list[Piece] = []
    total = written = shards = 0
    for piece in _pieces(name, source, corpus, codec, seed):
        keep = np.searchsorted(np.cumsum(piece[1]), needed - total) + 1
        waiting.append((piece[0][: piece[1][:keep].sum()], piece[1][:keep], piece[2][:keep]))
        total += len(waiting[-1][0])
        if total >= needed:
            break
        if total - written >= _SHARD_TOKENS:
            write_shard(folder, shards, *map(np.concatenate, zip(*waiting, strict=True)))
            waiting, written, shards = [], total, shards + 1
    if total > written:
        write_shard(folder, shards, *map(np.concatenate, zip(*waiting, strict=True)))
    return total


def _pieces(name: str, source: Source, corpus: Corpus, codec: Codec, seed: int) -> Iterator[Piece]:
    if source.kind == "prose":
        for batch in _batched(filter(None, map(str.strip, documents(source))), _CHARACTERS_AT_ONCE):
            yield _piece(codec.encode(batch), codec)
    elif source.kind == "dyck":
        rng, brackets = Random(f"{seed}/source/{name}"), dyck.OPENERS + dyck.CLOSERS
        ids = dict(zip(brackets, codec.encode(list(brackets)), strict=True))
        while True:
            strings = (dyck.sample(rng, source.types, rng.randint(1, source.max_depth)) for _ in range(2000))
            yield _piece([[token for bracket in text for token in ids[bracket]] for text in strings], codec)
    else:
        wanted = _wanted(name, source, corpus)
        for number, shard in enumerate(corpus.stream):
            kept = wanted[shard.schemas]
            tokens, lengths = shard.tokens[np.repeat(kept, shard.lengths)], shard.lengths[kept]
            if source.kind == "shuffled":
                keys = np.random.default_rng([seed, 3, number]).random(len(tokens)) / 2
                keys[np.cumsum(lengths) - 1] = 0.75  # end-of-text stays last
                tokens = tokens[np.argsort(np.repeat(np.arange(len(lengths)), lengths) + keys, kind="stable")]
            yield tokens, lengths, shard.schemas[kept]


def _piece(encoded: list[list[int]], codec: Codec) -> Piece:
    tokens = np.array([token for ids in encoded for token in (*ids, codec.end)], token_type(codec.size))
    return tokens, np.array([len(ids) + 1 for ids in encoded]), np.full(len(encoded), NO_SCHEMA)


def _wanted(name: str, source: Source, corpus: Corpus) -> np.ndarray:
    wanted = np.full(len(corpus.schemas), True)
    if source.rules is not None:
        rules = [rule_named(rule, corpus.manifest["rules"], f"sources.{name}.rules") for rule in source.rules]
        wanted &= np.isin(corpus.schemas["rule"].to_numpy(), rules)
    for measure in COMPLEXITY:
        if span := getattr(source, measure):
            values = corpus.schemas[measure].to_numpy()
            wanted &= (span[0] <= values) & (values <= span[1])
    return wanted
