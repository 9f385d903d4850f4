"""CSV and JSON as one kind of table: a row for each entry, indexed by its line, and a column for each key."""

import csv
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from folscope import reading
from folscope.errors import InputError
from folscope.logs.log import COUNTERS, refuse_too_many_keys

_HEADER_WITHIN = 1000  # lines
_HEADER_HEIGHT = 20  # lines, since a quoted name may hold line breaks


def read_table(path: Path, step_column: str | None) -> pd.DataFrame | None:
    """None for a file that is free text."""
    filled = ((number, line) for number, line in reading.lines(path, mend=True) if line.strip())
    top = list(islice(filled, _HEADER_WITHIN))
    if not top:
        raise InputError(f"{path}: the file is empty.")
    counters = (step_column.lower(),) if step_column else COUNTERS
    opening = top[0][1].strip()
    is_object = re.fullmatch(r'\{\s*".*\}', opening) and all(line.lstrip().startswith("{") for _, line in top)
    if path.suffix.lower() == ".jsonl" or (is_object and len(top) > 1):
        return of_entries(path, reading.json_rows(path))
    if path.suffix.lower() == ".json" or is_object or opening in ("{", "["):
        return of_json(path, reading.json_value(reading.text(path), path))
    if header := _header_in(top, counters):
        return _of_table(path, *header)
    if path.suffix.lower() in (".csv", ".tsv") and not re.search(r"[:= ]\s*\d", top[-1][1]):
        raise InputError(f'{path}: no header row with a "{counters[0]}" column beside another. Use --step-column.')
    return None


def _header_in(top: list[tuple[int, str]], counters: tuple[str, ...]) -> tuple[int, str, list[str]] | None:
    """Its last line, its separator and its names. Unless it opens the file, it must stand above a row of numbers."""
    for start in range(len(top)):
        end = start + 1
        text = top[start][1]
        while text.count('"') % 2 and end < min(len(top), start + _HEADER_HEIGHT):
            text += " " + top[end][1]
            end += 1
        if text.count('"') % 2:
            end, text = start + 1, top[start][1]
        header = reading.header(text, *counters)
        if header is None or any(re.fullmatch(r"(.*[:=]\s*)?-?[\d.]+", name) for name in header[1][-1:]):
            continue
        number_cell = re.compile(rf'(^|[{header[0]}])[\s"]*\d[\d.,]*[\s"]*([{header[0]}]|$)')
        if start == 0 or any(number_cell.search(line) for _, line in top[end : end + 5]):
            return top[end - 1][0], *header
    return None


def of_json(path: Path, content: Any) -> pd.DataFrame:
    """Hugging Face's trainer_state.json, a list of entries, or a list for each key as in Keras's `history`."""
    if isinstance(content, dict) and "log_history" not in content:
        lists = {key: values for key, values in content.items() if isinstance(values, list) and values}
        entries = _entries_of_lists(path, lists) if lists else [content]
    else:
        entries = content["log_history"] if isinstance(content, dict) else content
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f'{path}: expected a list of objects, or a "log_history" that is one.')
    return of_entries(path, enumerate(entries, 1))


def _entries_of_lists(path: Path, lists: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Without a counter among them, each place is an epoch."""
    first, length = next((key, len(values)) for key, values in lists.items())
    for key, values in lists.items():
        if len(values) != length:
            raise InputError(
                f'{path}: "{first}" has {length:,} values and "{key}" has {len(values):,}, so their steps are unknown.'
            )
    if not any(key.lower() in COUNTERS for key in lists):
        lists = lists | {"epoch": list(range(1, length + 1))}
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def of_entries(path: Path, entries: Iterable[tuple[int, dict[str, Any]]]) -> pd.DataFrame:
    """Gathered by column, so that an entry costs only the keys that it has."""
    columns: dict[str, tuple[list[int], list[Any]]] = {}
    for number, entry in entries:
        for key, value in _flat(entry):
            lines, values = columns.setdefault(key, ([], []))
            if lines and lines[-1] == number:
                continue
            lines.append(number)
            values.append(value)
        refuse_too_many_keys(len(columns), f"{path}:{number}")
    return pd.DataFrame({key: pd.Series(values, lines) for key, (lines, values) in columns.items()})


def _flat(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}/")
        elif isinstance(value, float) and math.isnan(value):
            yield prefix + key, math.inf  # since pandas takes NaN for an empty cell
        elif isinstance(value, float | str) or (type(value) is int and abs(value) < 2**63):
            yield prefix + key, value


def _of_table(path: Path, header_line: int, separator: str, names: list[str]) -> pd.DataFrame:
    refuse_too_many_keys(len(names), f"{path}:{header_line}")
    if twice := next((name for name, count in Counter(names).items() if name and count > 1), None):
        raise InputError(f'{path}: two columns are named "{twice}". Rename one.')
    for _ in reading.lines(path):  # which refuses what is not text, with the line
        pass
    spare = len(names)  # a further column, to notice a row with too many cells
    try:
        with warnings.catch_warnings(), path.open(encoding="utf-8-sig") as file:
            for _ in range(header_line):
                file.readline()
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(
                file,
                sep=separator,
                names=range(spare + 1),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                dtype=str,
                keep_default_na=False,
                na_values=[""],
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + header_line), str(error).strip())
        raise InputError(f"{path}: not a table of {len(names)} columns: {cause}") from None
    table.index += header_line + 1
    if (overfull := table.pop(spare).dropna()).size:
        raise InputError(f"{path}:{overfull.index[0]}: {spare + 1} cells under {spare} column names.")
    table = table.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]
    repeats_header = table.iloc[:, -1] == table.columns[-1]
    return table[~repeats_header].dropna(how="all")
