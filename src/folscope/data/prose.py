"""A user's prose, as documents."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from folscope.errors import InputError
from folscope.store import reading

_PROSE_SUFFIXES = (".txt", ".md", ".jsonl", ".parquet")
_DOCUMENT_CHARACTERS = 200_000


def prose_files(path: Path) -> list[Path]:
    """Return a file, or the files of prose below a folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("*") if file.suffix.lower() in _PROSE_SUFFIXES)
    if not files:
        raise InputError(f"{path}: holds no prose: no file ends in {', '.join(_PROSE_SUFFIXES)}.")
    return files


def documents(path: Path, column: str) -> Iterator[str]:
    """Yield each document. A very long text file is parted at a line's end, so that memory stays flat."""
    for file in prose_files(path):
        if file.suffix.lower() == ".parquet":
            yield from _parquet_column(file, column)
        elif file.suffix.lower() == ".jsonl":
            for number, row in reading.json_rows(file):
                if not isinstance(row.get(column), str):
                    raise InputError(f'{file}:{number}: no text under "{column}". Set the source\'s column.')
                yield row[column].encode(errors="replace").decode()
        else:
            yield from map("\n".join, batched((line for _, line in reading.lines(file)), _DOCUMENT_CHARACTERS))


def _parquet_column(file: Path, column: str) -> Iterator[str]:
    try:
        table = pq.ParquetFile(file)
        if column not in table.schema_arrow.names or "string" not in str(table.schema_arrow.field(column).type):
            raise InputError(f'{file}: no text column "{column}". It has {", ".join(table.schema_arrow.names)}.')
        for batch in table.iter_batches(256, columns=[column]):
            yield from filter(None, batch[column].to_pylist())
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{file}: not a readable Parquet file ({error}).") from None


def batched(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    """Group texts into lists of about so many characters."""
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text) + 1
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
