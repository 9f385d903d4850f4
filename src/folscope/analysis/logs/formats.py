"""Logs in CSV and JSON. Each is read as a table with a row for each entry, indexed by its line, and then as curves."""

import csv
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.logs.log import COUNTERS, Log, OddCurve, is_clock, listed, refuse_too_many_keys
from folscope.errors import InputError
from folscope.store import reading

_HEADER_WITHIN = 1000  # lines
_HEADER_HEIGHT = 20  # lines, since a quoted name may hold line breaks
_NAME_COLUMNS = ("tag", "metric", "key", "name")
_TAG_COLUMNS = (*_NAME_COLUMNS, "split", "phase", "mode")
_SETTING_COLUMNS = ("model", "experiment", "arm")
_RUN_COLUMNS = ("run", "run_id", "run_name", "dir_name", "seed", *_SETTING_COLUMNS)
_ERROR = re.compile(r"(.+?)[_ /](?:stderr|std_err|sem|se)(,.*)?", re.IGNORECASE)
_BAND = re.compile(r".*__(min|max)|.* - _step", re.IGNORECASE)  # which Weights & Biases exports beside a curve
_BLANKS = ["", "na", "n/a", "#n/a", "null", "none", "-", "#num!", "#div/0!"]
_THOUSANDS = "-?[1-9][0-9]{0,2}(?:[, '\u00a0\u202f][0-9]{3})+"
_DOTTED_THOUSANDS = r"[1-9][0-9]{0,2}(?:\.[0-9]{3})+"
_NOT_A_NUMBER = ["nan", "-nan"]


def read_table(path: Path, step_column: str | None) -> pd.DataFrame | None:
    """Read CSV, JSON or JSON Lines as a table. Return None for a file that is free text."""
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
        return of_json(path, read_json(path))
    if header := _header_in(top, counters):
        return _of_table(path, *header)
    if path.suffix.lower() in (".csv", ".tsv") and not re.search(r"[:= ]\s*\d", top[-1][1]):
        raise InputError(f'{path}: no header row with a "{counters[0]}" column beside another. Use --step-column.')
    return None


def _header_in(top: list[tuple[int, str]], counters: tuple[str, ...]) -> tuple[int, str, list[str]] | None:
    """Return a header's last line, separator and names. Unless it opens the file, it must stand above numbers."""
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


def read_json(path: Path) -> Any:
    return reading.json_value(reading.text(path), path)


def of_json(path: Path, content: Any) -> pd.DataFrame:
    """Tabulate a Trainer's state, a list of entries, or a list for each key as in Keras's `history`."""
    if isinstance(content, dict) and "log_history" not in content:
        lists = {key: values for key, values in content.items() if isinstance(values, list) and values}
        entries = _entries_of_lists(path, lists) if lists else [content]
    else:
        entries = content["log_history"] if isinstance(content, dict) else content
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f'{path}: expected a list of objects, or a "log_history" that is one.')
    return of_entries(path, enumerate(entries, 1))


def _entries_of_lists(path: Path, lists: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Turn a list for each key into entries. Without a counter among the keys, each place is an epoch."""
    first, length = next((key, len(values)) for key, values in lists.items())
    for key, values in lists.items():
        if len(values) != length:
            lengths = f'"{first}" has {length:,} values and "{key}" has {len(values):,}'
            raise InputError(f"{path}: {lengths}, so their steps are unknown.")
    if not any(key.lower() in COUNTERS for key in lists):
        lists = lists | {"epoch": list(range(1, length + 1))}
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def of_entries(path: Path, entries: Iterable[tuple[int, dict[str, Any]]]) -> pd.DataFrame:
    """Tabulate entries column by column, so that each costs only the keys that it has."""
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


def of_metrics(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Return the records in the output of `folscope metrics`, even after a spreadsheet has saved it."""
    frame = table[["probe", "set", "rule", "metric", "symbol"]].replace("#N/A", None)
    frame = frame.apply(lambda texts: texts.str.replace(r"^'(?=[=+@-])", "", regex=True))
    frame["symbol"] = frame.symbol.replace({"TRUE": "True", "FALSE": "False"})
    frame["step"] = _steps_in(path, table.step)
    for name in ("value", "stderr", "layer", "head", "n"):
        frame[name] = _numbers_in(path, name, table[name])
    frame = frame.dropna(subset=["step", "probe", "metric"]).astype({"value": float, "stderr": float})
    whole = frame[["step", "layer", "head", "n"]].astype(float)
    if (whole % 1 > 0).any(axis=None):
        raise InputError(f"{path}:{(whole % 1 > 0).any(axis=1).idxmax()}: a step, layer, head or n is not whole.")
    return frame.assign(**whole.astype("Int64")).astype({"step": int})


def logs_in(path: Path, table: pd.DataFrame, step_column: str | None, keep_clocks: bool = False) -> list[Log]:
    """Return a log for each run that the table holds."""
    counter = _counter_of(path, table, step_column)
    steps = _steps_in(path, table[counter])
    account = []
    uncounted = table.loc[:, table.loc[steps.index].isna().all()].dropna(how="all").dropna(how="all", axis=1)
    if step_column and not uncounted.empty:
        steps = steps.sort_index().reindex(steps.index.union(uncounted.index), method="ffill").dropna()
        account.append(f"Placed at the {counter} that is named last before: {listed(uncounted.columns)}.")
    if stepless := len(table) - len(steps):
        account.append(f'Left out {stepless:,} rows that have no "{counter}".')
    table = table.loc[steps.index]
    if table.empty:
        raise InputError(f"{path}: there are no rows under the header.")
    runs, tags = (
        [name for name in _named(table, names) if _parts_rows(table, name, steps)]
        for names in (_RUN_COLUMNS, _TAG_COLUMNS)
    )
    ignored = {counter, *runs, *tags, *_named(table, COUNTERS)}
    names = [name for name in table.columns if name not in ignored and not _BAND.fullmatch(name)]
    columns, faults = _numeric_columns(path, table, names, account)

    run_of_row, tag_of_row = _joined(table, runs), _joined(table, tags)
    refuse_too_many_keys(tag_of_row.nunique() * len(columns), path)
    by_run = run_of_row.groupby(run_of_row, sort=False)
    refuse_too_many_keys(by_run.ngroups, path)
    logs = []
    for run, rows in by_run:
        values = dict(_tagged(columns, tag_of_row, rows.index))
        clocks = [name for name in values if not keep_clocks and is_clock(name, values[name])]
        log = Log(
            source=f"{path}, {run}" if by_run.ngroups > 1 else str(path),
            counter=counter,
            curves=_with_errors(steps, {name: values[name] for name in values if name not in clocks}),
            settings={name: str(table.at[rows.index[0], name]) for name in runs if name.lower() in _SETTING_COLUMNS},
            account=[*account, f"Left out as timings or totals: {listed(clocks)}."] if clocks else list(account),
            faults=list(faults),
            other_counters=[name for name in _named(table, COUNTERS) if name != counter],
        )
        logs.append(log)
    return logs


def _numeric_columns(
    path: Path, table: pd.DataFrame, names: list[str], account: list[str]
) -> tuple[dict[str, pd.Series], list[OddCurve]]:
    columns, faults = {}, []
    for name in names:
        try:
            values = _numbers_in(path, name, table[name])
        except OddCurve as fault:
            faults.append(fault)
            continue
        if values is not None:
            columns[name] = values
        elif table[name].notna().any():
            account.append(f'Left out the column "{name}", which holds no numbers.')
    return columns, faults


def _parsed(texts: pd.Series) -> pd.Series:
    try:
        return texts.astype(float)
    except ValueError:
        return pd.to_numeric(texts, errors="coerce").astype(float)


def _steps_in(path: Path, cells: pd.Series) -> pd.Series:
    """Return the step of each row that has one."""
    cells = cells.dropna()
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype(str).str.strip()
        dotted = cells[cells.str.fullmatch(_DOTTED_THOUSANDS)]
        if len(dotted) and not cells.str.endswith(".000").all() and not cells.str.match(r"0[.]").any():
            line, text = next(iter(dotted.items()))
            raise InputError(f'{path}:{line}: is the step "{text}" in thousands? Save steps without separators.')
        plain = cells.mask(cells.str.fullmatch(_THOUSANDS), cells.str.replace("[^0-9-]", "", regex=True))
        steps = _parsed(plain.str.replace(",", "."))
    else:
        steps = cells.astype(float)
    if len(wrong := cells[~((steps >= 0) & np.isfinite(steps))]):
        raise InputError(f'{path}:{wrong.index[0]}: "{wrong.iloc[0]}" is not a step.')
    return steps


def _numbers_in(path: Path, name: str, cells: pd.Series) -> pd.Series | None:
    """Return the numbers in a column, or None for text. A comma is a decimal mark, unless it may mark thousands."""
    cells = cells.dropna()
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float) if len(cells) else None
    cells = cells.astype(str).str.strip()
    with suppress(ValueError):  # most columns hold plain numbers only
        if len(cells) and np.isfinite(values := cells.astype(float)).all():
            return values
    cells = cells[~cells.str.lower().isin(_BLANKS)]
    values = _parsed(cells.str.replace(",", ".").str.replace("−", "-").str.removesuffix("%"))
    with_commas = cells[cells.str.contains(",", regex=False)]
    if len(with_commas) and with_commas.str.fullmatch(_THOUSANDS).all():
        line, text = next(iter(with_commas.items()))
        raise OddCurve(f'{path}:{line}: is the comma in "{text}" a decimal mark? Save "{name}" with points only.')
    if not np.isfinite(values).any():
        return None
    if len(wrong := cells[values.isna() & ~cells.str.lower().isin(_NOT_A_NUMBER)]):
        raise OddCurve(f'{path}:{wrong.index[0]}: "{wrong.iloc[0]}" in the column "{name}" is not a number.')
    return values


def _named(table: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """Return the table's columns of these names, in any letter case, in the order of the names."""
    return [column for name in names for column in table.columns if column.lower() == name]


def _parts_rows(table: pd.DataFrame, name: str, steps: pd.Series) -> bool:
    """Say whether a column tells curves apart, unlike one of measurements or of the phases of one curve."""
    labels = table[name].dropna()
    numbers = pd.to_numeric(labels, errors="coerce")
    if numbers.notna().all():
        return bool((numbers % 1 == 0).all() and steps.duplicated().mean() > 1 / 3 and len(table.columns) > 2)
    interleaved = (labels != labels.shift()).sum() > labels.nunique()
    names_values = name.lower() in _NAME_COLUMNS and bool(_named(table, ("value",)))
    return bool(steps.duplicated().any() or interleaved or names_values)


def _counter_of(path: Path, table: pd.DataFrame, step_column: str | None) -> str:
    wanted = (step_column.lower(),) if step_column else COUNTERS
    candidates = [name for name in _named(table, wanted) if table[name].notna().any()] or _named(table, wanted)
    if not candidates:
        raise InputError(f'{path}: there is no "{wanted[0]}" in it. It has {listed(table.columns)}. Use --step-column.')
    return candidates[0]


def _joined(table: pd.DataFrame, names: list[str]) -> pd.Series:
    texts = [table[name].astype("string").fillna("") for name in names]
    return texts[0].str.cat(texts[1:], sep="/") if texts[1:] else texts[0] if texts else pd.Series("", table.index)


def _tagged(columns: dict[str, pd.Series], tags: pd.Series, rows: pd.Index) -> Iterator[tuple[str, pd.Series]]:
    """Yield each curve's values by line. A tag goes before its column's name, unless that is just "value"."""
    for name, values in columns.items():
        values = values[values.index.isin(rows)]
        for tag, tagged in values.groupby(tags[values.index], sort=False):
            plain = tag and name.lower() == "value"
            yield str(tag) if plain else f"{tag}/{name}" if tag else name, tagged


def _with_errors(steps: pd.Series, values: dict[str, pd.Series]) -> dict[str, pd.DataFrame]:
    """Return the curves, with NAME_stderr as the standard error of NAME."""
    curves = {name: pd.DataFrame({"step": steps[column.index], "value": column}) for name, column in values.items()}
    for name in values:
        if (match := _ERROR.fullmatch(name)) and (measure := match[1] + (match[2] or "")) in curves:
            curves[measure]["stderr"] = curves.pop(name).value
    return curves
