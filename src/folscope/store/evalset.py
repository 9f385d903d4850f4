"""A test set: text, with the place of each symbol, so that any tokenizer can encode it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from folscope.store.files import atomic

Span = tuple[int, int, str]


class Example(NamedTuple):
    """`prompt` is the length of the text before the conclusion. A minimal pair is two neighbouring
    examples: the valid one, then the one with an `edit`."""

    text: str
    rule: str | None = None
    spans: tuple[Span, ...] = ()
    prompt: int = 0
    edit: str | None = None
    variables: int | None = None
    depth: int | None = None
    operators: int | None = None
    steps: int | None = None


_SPAN = pa.struct({"start": pa.int32(), "end": pa.int32(), "symbol": pa.string()})
_SCHEMA = pa.schema(
    {"text": pa.string(), "rule": pa.string(), "spans": pa.list_(_SPAN), "prompt": pa.int32(), "edit": pa.string()}
    | dict.fromkeys(["variables", "depth", "operators", "steps"], pa.int32())
)


@dataclass(frozen=True)
class EvalSet:
    name: str
    examples: list[Example]

    def save(self, folder: Path) -> None:
        table = pa.Table.from_pylist([example._asdict() for example in self.examples], _SCHEMA)
        with atomic(folder / f"{self.name}.parquet") as partial:
            pq.write_table(table, partial)

    @classmethod
    def load(cls, path: Path) -> "EvalSet":
        rows = pq.ParquetFile(path).read().to_pylist()
        spans = [tuple(tuple(span.values()) for span in row.pop("spans")) for row in rows]
        return cls(path.stem, [Example(spans=own, **row) for row, own in zip(rows, spans, strict=True)])
