"""Users' text files as numbered lines, JSON rows or tables."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from folscope.errors import InputError

MAX_LINE = 50_000_000
Lines = Iterator[tuple[int, str]]
TOO_MANY_DIGITS = f"a number has over {sys.get_int_max_str_digits():,} digits"
_LONG_NUMBER = re.compile(rf"(?<!\d)\d{{{sys.get_int_max_str_digits()}}}")
_BEFORE_ITEM = re.compile(r"[\[,]\s*")
_SPACES = str.maketrans("\u00a0\u2007\u2009\u202f", "    ")  # the non-breaking and thin ones


def lines(path: Path, once: bool = False, mend: bool = False) -> Lines:
    """Yield each line with its number from 1, without its ending. The file is streamed.

    Only a caller that reads it just `once` can take a pipe, or - for standard input. With `mend`, a word that is not
    text becomes U+FFFD, as where two processes wrote at once. The first line still has to be text.
    """
    try:
        if not once and (path.is_fifo() or path.is_char_device()):
            raise InputError(f"{path}: this is a pipe, and it has to be read more than once. Save it as a file.")
        is_input = once and str(path) == "-"
        source = sys.stdin.fileno() if is_input else path
        with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=not is_input) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise InputError(f"{path}:{number}: the line is over {MAX_LINE:,} characters long.")
                if not _is_text(line):
                    if not mend or number == 1:
                        raise InputError(f"{path}:{number}: this is not UTF-8 text. Save the file as UTF-8.")
                    line = re.sub(r"\S+", lambda word: word[0] if _is_text(word[0]) else "\ufffd", line)
                yield number, line.removesuffix("\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def _is_text(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return "\0" not in line


def text(path: Path) -> str:
    """Return a whole file's text, with each line ending in a newline."""
    return "".join(line + "\n" for _, line in lines(path))


def json_value(source: str, path: Path, first_line: int = 1) -> Any:
    """Parse JSON that stands in a file from `first_line` on, and name the line of any fault."""
    try:
        return json.loads(source)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}:{line}: not JSON at column {error.colno}: {error.msg}.") from None
    except ValueError:
        line = first_line + source.count("\n", 0, _LONG_NUMBER.search(source).start())  # type: ignore[union-attr]
        raise InputError(f"{path}:{line}: {TOO_MANY_DIGITS}.") from None
    except RecursionError:
        raise InputError(f"{path}:{first_line}: the JSON is nested too deeply.") from None


def json_items(path: Path, source: Lines) -> Iterator[tuple[int, Any]]:
    """Yield each item of JSON Lines or of a JSON array, with its line. The array may stand in an object."""
    filled = ((number, line) for number, line in source if line.strip())
    top = list(islice(filled, 2))
    is_jsonl = path.suffix.lower() == ".jsonl" and top and re.match(r'\s*\{\s*".*\}', top[0][1])
    if is_jsonl or (len(top) == 2 and _is_json(top[0][1])):
        yield from ((number, json_value(line, path, number)) for number, line in chain(top, filled))
    elif top:
        numbers, parts = zip(*top, *filled, strict=True)
        gaps = (later - earlier for earlier, later in pairwise([1, *numbers]))
        yield from _items_of_document("".join("\n" * gap + part for gap, part in zip(gaps, parts, strict=True)), path)


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _items_of_document(document: str, path: Path) -> Iterator[tuple[int, Any]]:
    whole = json_value(document, path)
    place = len(document) - len(document.lstrip())
    if isinstance(whole, dict):
        tables = [key for key, rows in whole.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
        if len(tables) == 1 and (opening := re.search(rf'"{re.escape(tables[0])}"\s*:\s*(?=\[)', document)):
            with suppress(json.JSONDecodeError):  # the key's first mention may be another one
                if json.JSONDecoder().raw_decode(document, opening.end())[0] == whole[tables[0]]:
                    whole, place = whole[tables[0]], opening.end()
    line, counted = 1, 0
    if not isinstance(whole, list):
        yield line + document.count("\n", 0, place), whole
        return
    decoder = json.JSONDecoder()
    for item in whole:
        place = _BEFORE_ITEM.search(document, place).end()  # type: ignore[union-attr]
        line, counted = line + document.count("\n", counted, place), place
        yield line, item
        place = decoder.raw_decode(document, place)[1]


def json_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of a JSON file with its line, and refuse any other item."""
    for number, row in json_items(path, lines(path)):
        if not isinstance(row, dict):
            raise InputError(f"{path}:{number}: expected one JSON object a line.")
        yield number, row


def header(line: str, *wanted: str) -> tuple[str, list[str]] | None:
    """Return the separator and the column names, if this line heads a table with one of the wanted columns."""
    for separator in "\t,;|":
        try:
            names = [name.strip() for name in next(csv.reader([line.translate(_SPACES)], delimiter=separator), [])]
        except csv.Error:
            return None
        if len(names) > 1 and any(name.lower() in wanted for name in names):
            return separator, names
    return None


def table(path: Path, *wanted: str, source: Lines | None = None) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return column names and numbered rows, from the first line that names one of the wanted columns."""
    source = ((number, line.translate(_SPACES)) for number, line in source or lines(path))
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
