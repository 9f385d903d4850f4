"""A table of another tool as logs, and the output of `folscope metrics` as records."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from folscope.errors import InputError
from folscope.logs.columns import is_clock, numbers_in, steps_in
from folscope.logs.log import COUNTERS, Log, OddCurve, listed, refuse_too_many_keys
from folscope.store.records import ORIGIN_PROBE, SCHEMA

_NAME_COLUMNS = ("tag", "metric", "key", "name")
_TAG_COLUMNS = (*_NAME_COLUMNS, "split", "phase", "mode")
_SETTING_COLUMNS = ("model", "experiment", "arm")
_RUN_COLUMNS = ("run", "run_id", "run_name", "dir_name", "seed", *_SETTING_COLUMNS)
_ERROR = re.compile(r"(.+?)[_ /](?:stderr|std_err|sem|se)(,.*)?", re.IGNORECASE)
_BAND = re.compile(r".*__(min|max)|.* - _step", re.IGNORECASE)  # which Weights & Biases exports beside a curve


def is_folscopes(table: pd.DataFrame) -> bool:
    return set(SCHEMA.names) <= set(table.columns)


def of_metrics(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """The output of `folscope metrics`, perhaps after a spreadsheet has saved it."""
    frame = table[["probe", "set", "rule", "metric", "symbol"]].replace("#N/A", None)
    frame = frame.apply(lambda texts: texts.str.replace(r"^'(?=[=+@-])", "", regex=True))
    frame["symbol"] = frame.symbol.replace({"TRUE": "True", "FALSE": "False"})
    frame["step"] = steps_in(path, table.step)
    for name in ("value", "stderr", "layer", "head", "n"):
        frame[name] = numbers_in(path, name, table[name])
    frame = frame.dropna(subset=["step", "probe", "metric"]).astype({"value": float, "stderr": float})
    whole = frame[["step", "layer", "head", "n"]].astype(float)
    if (whole % 1 > 0).any(axis=None):
        raise InputError(f"{path}:{(whole % 1 > 0).any(axis=1).idxmax()}: a step, layer, head or n is not whole.")
    return frame.assign(**whole.astype("Int64")).astype({"step": int})


def origin_in(records: pd.DataFrame) -> int:
    return int(records.step[records.probe == ORIGIN_PROBE].to_numpy().max(initial=0))


def logs_in(path: Path, table: pd.DataFrame, step_column: str | None, keep_clocks: bool = False) -> list[Log]:
    """One for each run that the table holds."""
    counter = _counter_of(path, table, step_column)
    steps = steps_in(path, table[counter])
    account = []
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
            settings={
                name: str(table.at[rows.index[0], name]) for name in _named(table, _SETTING_COLUMNS) if name in runs
            },
            account=[*account, f"Left out as timings or totals: {listed(clocks)}."] if clocks else list(account),
            faults=list(faults),
        )
        logs.append(log)
    return logs


def _numeric_columns(
    path: Path, table: pd.DataFrame, names: list[str], account: list[str]
) -> tuple[dict[str, pd.Series], list[OddCurve]]:
    columns, faults = {}, []
    for name in names:
        try:
            values = numbers_in(path, name, table[name])
        except OddCurve as fault:
            faults.append(fault)
            continue
        if values is not None:
            columns[name] = values
        elif table[name].notna().any():
            account.append(f'Left out the column "{name}", which holds no numbers.')
    if not columns:
        raise faults[0] if faults else InputError(f"{path}: there is no column of numbers beside the steps.")
    return columns, faults


def _named(table: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """The table's columns of these names, in any letter case, in the order of the names."""
    return [column for name in names for column in table.columns if column.lower() == name]


def _parts_rows(table: pd.DataFrame, name: str, steps: pd.Series) -> bool:
    """Whether a column tells curves apart. One of measurements does not, nor one that names the phases of one curve."""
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
    """Each curve's values by line. A tag goes before its column's name, unless that is just "value"."""
    for name, values in columns.items():
        values = values[values.index.isin(rows)]
        for tag, tagged in values.groupby(tags[values.index], sort=False):
            plain = tag and name.lower() == "value"
            yield str(tag) if plain else f"{tag}/{name}" if tag else name, tagged


def _with_errors(steps: pd.Series, values: dict[str, pd.Series]) -> dict[str, pd.DataFrame]:
    """NAME_stderr becomes the standard error of NAME."""
    curves = {name: pd.DataFrame({"step": steps[column.index], "value": column}) for name, column in values.items()}
    for name in values:
        if (match := _ERROR.fullmatch(name)) and (measure := match[1] + (match[2] or "")) in curves:
            curves[measure]["stderr"] = curves.pop(name).value
    return curves
