"""Users' text files as numbered lines, JSON rows or tables."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from folscope.errors import InputError

MAX_LINE = 50_000_000


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number from 1, without its ending. The file is streamed."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise InputError(f"{path}:{number}: the line is over {MAX_LINE:,} characters long.")
                if "\0" in line or not _encodes(line):
                    raise InputError(f"{path}:{number}: this is not UTF-8 text. Save the file as UTF-8.")
                yield number, line.removesuffix("\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def _encodes(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def text(path: Path) -> str:
    return "".join(line + "\n" for _, line in lines(path))


def json_value(source: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(source)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}:{line}: not JSON at column {error.colno}: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{path}:{first_line}: the JSON is nested too deeply.") from None


def json_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in lines(path):
        if line.strip():
            row = json_value(line, path, number)
            if not isinstance(row, dict):
                raise InputError(f"{path}:{number}: expected one JSON object a line.")
            yield number, row


def header(line: str, *wanted: str) -> tuple[str, list[str]] | None:
    """The separator and the column names, if this line heads a table with one of the wanted columns."""
    for separator in "\t,;|":
        try:
            names = [name.strip() for name in next(csv.reader([line], delimiter=separator), [])]
        except csv.Error:
            return None
        if len(names) > 1 and any(name.lower() in wanted for name in names):
            return separator, names
    return None


def table(path: Path, *wanted: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Column names and numbered rows, from the first line that names one of the wanted columns."""
    source = lines(path)
    first_header = next(((number, head) for number, line in source if (head := header(line, *wanted))), None)
    if first_header is None:
        raise InputError(f'{path}: no header row with a "{wanted[0]}" column beside another.')
    top, (separator, names) = first_header
    reader = csv.reader((line + "\n" for _, line in source), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[len(names) :]):
                raise csv.Error(f"{len(cells)} cells under {len(names)} column names")
            if any(cells):
                rows.append((top + reader.line_num, (cells + [""] * len(names))[: len(names)]))
    except csv.Error as error:
        raise InputError(f"{path}:{top + reader.line_num}: {error}.") from None
    return names, rows
