"""A test set: text, with the place of each symbol, so that any tokenizer can encode it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from folscope.store.files import atomic, read_table
from folscope.store.sections import Section

Span = tuple[int, int, str]
Family = Literal["text", "dyck", "pairs", "conclusions", "contrasts", "nesting", "problems"]


class SetDescription(Section):
    """What a test set is. Probes choose their sets by `family`, and nothing is read from a set's name."""

    family: Family = "text"
    label: str
    notation: str | None = None
    held_out: bool = False  # its rules are never trained
    outside: bool = False  # it was not generated here
    by_rule: bool = False  # it is also measured for each rule
    by_complexity: bool = False
    bracket_types: int | None = None  # Dyck's k
    depth: int | None = None  # Dyck's m
    variant: Literal["bare", "matched", "filled", "merged"] | None = None


class TextExample(NamedTuple):
    """`prompt` is the length of the text before the conclusion. A minimal pair is two neighbouring examples: the
    valid one, then the one with an `edit`. `alternatives` are other texts that begin as this one does."""

    text: str
    rule: str | None = None
    spans: tuple[Span, ...] = ()
    prompt: int = 0
    edit: str | None = None
    variables: int | None = None
    depth: int | None = None
    operators: int | None = None
    steps: int | None = None
    alternatives: tuple[str, ...] = ()


_SPAN = pa.struct({"start": pa.int32(), "end": pa.int32(), "symbol": pa.string()})
_COLUMNS = pa.schema(
    {"text": pa.string(), "rule": pa.string(), "spans": pa.list_(_SPAN), "prompt": pa.int32(), "edit": pa.string()}
    | dict.fromkeys(["variables", "depth", "operators", "steps"], pa.int32())
)


@dataclass(frozen=True)
class EvalSet:
    name: str
    description: SetDescription
    examples: list[TextExample]

    def save(self, folder: Path) -> None:
        columns = _COLUMNS
        if any(example.alternatives for example in self.examples):
            columns = columns.append(pa.field("alternatives", pa.list_(pa.string())))
        table = pa.Table.from_pylist([example._asdict() for example in self.examples], columns)
        with atomic(folder / f"{self.name}.parquet") as partial:
            pq.write_table(table, partial)

    @classmethod
    def load(cls, path: Path, description: SetDescription) -> "EvalSet":
        examples = []
        for row in read_table(path).to_pylist():
            row["spans"] = tuple(tuple(span.values()) for span in row["spans"])
            row["alternatives"] = tuple(row.get("alternatives", ()))
            examples.append(TextExample(**row))
        return cls(path.stem, description, examples)
