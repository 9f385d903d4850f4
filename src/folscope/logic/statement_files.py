"""A user's file of statements, or of FOLIO's rows."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from folscope import reading
from folscope.errors import InputError

_TEXT_COLUMNS = ("statement", "text", "formula")
_HEADER_WITHIN = 20


class Entry(NamedTuple):
    line: int
    text: str
    rule: str | None = None


class FolioRow(NamedTuple):
    premises: list[str]
    conclusion: str | None
    label: str | None


def folio_row(row: dict[str, Any], where: str) -> FolioRow:
    fields = {key.lower(): value for key, value in row.items()}
    premises, conclusion, label = (fields.get(key) for key in ("premises-fol", "conclusion-fol", "label"))
    if isinstance(premises, str):
        premises = [line for line in premises.splitlines() if line.strip()]
    if not isinstance(premises, list) or not all(isinstance(text, str) for text in [*premises, conclusion or ""]):
        raise InputError(f'{where}: not a FOLIO row: "premises-FOL" must be a list of formulas.')
    label = None if label is None else str(label).strip().capitalize().replace("Unknown", "Uncertain")
    return FolioRow([text.strip() for text in premises], conclusion.strip() if conclusion else None, label)


def entries(path: Path) -> Iterator[Entry | tuple[int, FolioRow]]:
    """From JSON Lines, from a table with a statement column, or from one statement a line."""
    top = [line.strip() for _, line in islice((x for x in reading.lines(path) if x[1].strip()), _HEADER_WITHIN)]
    if not top:
        raise InputError(f"{path}: the file is empty.")
    if top[0].startswith("{") or path.suffix.lower() == ".jsonl":
        for number, row in reading.json_rows(path):
            fields = {key.lower(): value for key, value in row.items()}
            if "premises-fol" in fields:
                yield number, folio_row(row, f"{path}:{number}")
            else:
                yield _entry(fields, path, number)
    elif any(reading.header(line, *_TEXT_COLUMNS) for line in top if not line.startswith("#")):
        names, rows = reading.table(path, *_TEXT_COLUMNS)
        yield from (
            _entry(dict(zip(map(str.lower, names), cells, strict=True)), path, number) for number, cells in rows
        )
    else:
        for number, line in reading.lines(path):
            text = line.rstrip()
            if text and not text.lstrip().startswith("#") and text.strip().lower() not in _TEXT_COLUMNS:
                # A spreadsheet quotes a cell that has a comma. Spaces keep the columns where they were.
                yield Entry(number, f" {text[1:-1]}" if text[0] == text[-1] == '"' else text)


def _entry(fields: dict[str, Any], path: Path, number: int) -> Entry:
    text = next((fields[name] for name in _TEXT_COLUMNS if name in fields), None)
    if not isinstance(text, str):
        raise InputError(f'{path}:{number}: expected a "statement" or a "text", or FOLIO\'s "premises-FOL".')
    return Entry(number, text, str(fields["rule"]) if fields.get("rule") else None)
