"""A corpus as JSON Lines, Parquet or nanoGPT's .bin files, with a data card."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from folscope.data.tokenizer import codec_of
from folscope.errors import InputError
from folscope.store.corpus_folder import TOKENIZER, Corpus
from folscope.store.files import atomic, refuse_if_occupied, write_text
from folscope.study.corpus.stored import batches, columns_of


def json_lines(tables: Iterable[pa.Table]) -> Iterator[str]:
    for table in tables:
        yield "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())


def export(corpus: Corpus, form: str, out: Path) -> None:
    """Write a corpus to `out`: one file if it ends in .jsonl or .parquet, or else a folder of splits with a card."""
    if form != "bin" and out.suffix == f".{form}":
        if out.exists():
            raise InputError(f"{out}: the file exists. Choose another name.")
        return _write(batches(corpus), form, out, columns_of(corpus))
    if out.suffix in (".jsonl", ".parquet"):
        raise InputError(f"{out}: the format is {form}. For this one file, add --format {out.suffix[1:]}.")
    refuse_if_occupied(out, marker=None)
    files = {}
    if form == "bin":
        _write_tokens(corpus, out)
    else:
        for split, tables in groupby(batches(corpus), key=lambda table: table["split"][0].as_py()):
            files[split] = f"{split}.{form}"
            _write(tables, form, out / files[split], columns_of(corpus))
    card = jinja2.Template(Path(__file__).with_name("card.md.jinja").read_text("utf-8"), trim_blocks=True)
    write_text(out / "README.md", card.render(corpus.manifest, files=files, fingerprint=corpus.fingerprint) + "\n")


def _write(tables: Iterable[pa.Table], form: str, path: Path, columns: pa.Schema) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        if form == "jsonl":
            file.writelines(text.encode() for text in json_lines(tables))
        else:
            with pq.ParquetWriter(file, columns, compression="zstd") as writer:
                for table in tables:
                    writer.write_table(table.cast(columns))


def _write_tokens(corpus: Corpus, out: Path) -> None:
    codec = codec_of(corpus)
    if codec.size > 1 << 16:
        raise InputError(f"{corpus.folder}: .bin files hold 16-bit ids, and this vocabulary has {codec.size:,}.")
    with atomic(out / "train.bin") as partial, partial.open("wb") as file:
        file.writelines(shard.tokens.tobytes() for shard in corpus.stream)
    encoded = codec.encode([example.text for example in corpus.eval_set("validation").examples])
    with atomic(out / "val.bin") as partial:
        np.array([token for ids in encoded for token in (*ids, codec.end)], "<u2").tofile(partial)
    write_text(out / TOKENIZER, codec.tokenizer.to_str())
