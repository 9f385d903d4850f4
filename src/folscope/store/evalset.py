"""Test sets, as text with the place of each symbol for any tokenizer, and the standard sets' descriptions."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa

from folscope.store.files import read_table, write_table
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
    """One text of a test set. `prompt` is its length before the conclusion, and `alternatives` begin as it does.

    A minimal pair is two neighbouring examples: the valid one, then the one with an `edit`.
    """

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
        write_table(folder / f"{self.name}.parquet", table)

    @classmethod
    def load(cls, path: Path, description: SetDescription) -> "EvalSet":
        examples = []
        for row in read_table(path).to_pylist():
            row["spans"] = tuple(tuple(span.values()) for span in row["spans"])
            row["alternatives"] = tuple(row.get("alternatives", ()))
            examples.append(TextExample(**row))
        return cls(path.stem, description, examples)


MOST_BRACKET_TYPES, DEEPEST_DYCK = 4, 12


def dyck_name(types: int, depth: int, variant: str = "bare") -> str:
    return f"dyck-{types}-{depth}" if variant == "bare" else f"dyck-{types}-{depth}-{variant}"


_DYCK = {
    dyck_name(types, depth, variant): SetDescription.model_validate(
        {"family": "dyck", "bracket_types": types, "depth": depth, "variant": variant}
        | {"label": f"Dyck strings with k = {types} and m = {depth}, {variant}"}
    )
    for types, depth, variant in product(
        range(1, MOST_BRACKET_TYPES + 1), range(1, DEEPEST_DYCK + 1), ["bare", "matched", "filled", "merged"]
    )
}

STANDARD_SETS = {
    "test": SetDescription(family="problems", label="new problems"),
    "seen": SetDescription(family="problems", label="trained problems"),
    "validation": SetDescription(label="validation", by_complexity=True),
    "by-rule": SetDescription(label="trained rules", by_rule=True),
    "held-out": SetDescription(label="held-out rules", by_rule=True, held_out=True),
    "new-names": SetDescription(label="new names"),
    "new-schemas": SetDescription(label="new schemas", by_complexity=True),
    "harder": SetDescription(label="harder schemas", by_complexity=True),
    "harder-deep": SetDescription(label="deep schemas", by_complexity=True),
    "harder-flat": SetDescription(label="flat schemas as long as the deep ones", by_complexity=True),
    "folio": SetDescription(label="FOLIO", outside=True),
    "logicbench": SetDescription(label="LogicBench", outside=True, by_rule=True),
    "statements": SetDescription(label="your statements", outside=True, by_rule=True),
    "pairs": SetDescription(family="pairs", label="minimal pairs of trained rules"),
    "pairs-held-out": SetDescription(family="pairs", label="minimal pairs of held-out rules", held_out=True),
    "contrasts": SetDescription(family="contrasts", label="contrasts of trained rules"),
    "contrasts-held-out": SetDescription(family="contrasts", label="contrasts of held-out rules", held_out=True),
    "conclusions": SetDescription(family="conclusions", label="trained rules", by_rule=True),
    "conclusions-held-out": SetDescription(family="conclusions", label="held-out rules", by_rule=True, held_out=True),
    "conclusions-random": SetDescription(family="conclusions", label="random statements"),
    "conclusions-new-names": SetDescription(family="conclusions", label="trained rules with new names"),
    "conclusions-new-schemas": SetDescription(family="conclusions", label="new schemas"),
    "conclusions-folio": SetDescription(family="conclusions", label="FOLIO", outside=True),
    "new-wordings": SetDescription(label="new wordings"),
    "conclusions-new-wordings": SetDescription(family="conclusions", label="trained rules in new wordings"),
    "formulas-validation": SetDescription(label="validation, as formulas"),
    "formulas-conclusions": SetDescription(family="conclusions", label="trained rules as formulas", by_rule=True),
    "formulas-contrasts": SetDescription(family="contrasts", label="contrasts of trained rules as formulas"),
    "formulas-contrasts-held-out": SetDescription(
        family="contrasts", label="contrasts of held-out rules as formulas", held_out=True
    ),
    "nesting": SetDescription(family="nesting", label="nested formulas"),
} | _DYCK


def dyck_sets(
    sets: Mapping[str, SetDescription], several_types: bool, variant: str = "bare"
) -> dict[str, SetDescription]:
    """Return the sets of Dyck strings that have several types of bracket, or those with round ones only."""
    return {
        name: description
        for name, description in sets.items()
        if description.variant == variant and (description.bracket_types != 1) == several_types
    }


def standard_set(name: str, examples: list[TextExample], notation: str | None = None) -> EvalSet:
    """Return a test set with the description that goes with its name."""
    return EvalSet(name, STANDARD_SETS[name].model_copy(update={"notation": notation}), examples)
