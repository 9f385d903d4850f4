"""A log's table as folscope's long table, so that it is analysed and drawn as a run is."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from folscope.analysis.curves import LOGGED
from folscope.errors import InputError
from folscope.logs.columns import OddColumn, is_clock, numbers_in, steps_in
from folscope.progress import say
from folscope.store.records import ORIGIN_PROBE, SCHEMA

# The first that a log has is used. W&B's _step only counts the calls to its logger, and "s" is llm.c's.
STEP_COLUMNS = (
    "step",
    "global_step",
    "trainer/global_step",
    "train/global_step",
    "steps",
    "iter",
    "iteration",
    "_step",
    "s",
    "epoch",
)
_NAME_COLUMNS = ("tag", "metric", "key", "name")
_TAG_COLUMNS = (*_NAME_COLUMNS, "split", "phase", "mode")
_RUN_COLUMNS = ("run", "run_id", "run_name", "dir_name", "seed", "model", "experiment", "arm")
_ERROR = re.compile(r"(.+?)[_ /](?:stderr|std_err|sem|se)(,.*)?", re.IGNORECASE)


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


def runs_in(path: Path, table: pd.DataFrame, step_column: str | None) -> dict[str, pd.DataFrame]:
    """The records of each run that the table holds, by the run's name. A table of one run has the name ""."""
    step_name = _step_name(path, table, step_column)
    steps = steps_in(path, table[step_name])
    if stepless := len(table) - len(steps):
        say(f'{path}: left out {stepless:,} rows that have no "{step_name}".')
    table = table.loc[steps.index]
    if table.empty:
        raise InputError(f"{path}: there are no rows under the header.")
    runs, tags = (
        [name for name in _named(table, names) if _parts_rows(table, name, steps)]
        for names in (_RUN_COLUMNS, _TAG_COLUMNS)
    )
    ignored = {step_name, *runs, *tags, *_named(table, STEP_COLUMNS)}

    columns, faults = {}, []
    for name in (name for name in table.columns if name not in ignored and not is_clock(name)):
        try:
            values = numbers_in(path, name, table[name])
        except OddColumn as fault:
            faults.append(fault)
            continue
        if values is not None:
            columns[name] = values
        elif table[name].notna().any():
            say(f'{path}: left out the column "{name}", which holds no numbers.')
    if not columns:
        raise faults[0] if faults else InputError(f"{path}: there is no column of numbers beside the steps.")

    run_of_row, tag_of_row = _joined(table, runs), _joined(table, tags)
    records = {
        str(run): _records(path, steps, _tagged(columns, tag_of_row, rows.index), faults)
        for run, rows in run_of_row.groupby(run_of_row, sort=False)
    }
    if all(frame.empty for frame in records.values()):
        raise faults[0]
    for odd_column in faults:
        say(f"{odd_column} It is left out.")
    return records if len(records) > 1 else {"": next(iter(records.values()))}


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


def _step_name(path: Path, table: pd.DataFrame, step_column: str | None) -> str:
    wanted = (step_column.lower(),) if step_column else STEP_COLUMNS
    candidates = [name for name in _named(table, wanted) if table[name].notna().any()] or _named(table, wanted)
    if not candidates:
        raise InputError(
            f'{path}: there is no "{wanted[0]}" in it. It has {", ".join(table.columns[:20])}. Use --step-column.'
        )
    if any(name.lower() != "epoch" for name in candidates[1:]):
        say(f'{path}: the steps are taken from "{candidates[0]}". For another column, use --step-column.')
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


def _records(
    path: Path, steps: pd.Series, curves: Iterator[tuple[str, pd.Series]], faults: list[OddColumn]
) -> pd.DataFrame:
    by_line = dict(curves)
    errors = {}
    for name in list(by_line):
        if (match := _ERROR.fullmatch(name)) and (of := match[1] + (match[2] or "")) in by_line:
            errors[of] = by_line.pop(name)
    frames = []
    for name, values in by_line.items():
        try:
            lines = _one_line_a_step(path, name, steps, values.index)
        except OddColumn as fault:
            faults.append(fault)
            continue
        frame = pd.DataFrame({"step": steps[lines], "value": values[lines], "metric": name})
        frames.append(frame.assign(stderr=errors[name].reindex(lines) if name in errors else float("nan")))
    if not frames:
        return pd.DataFrame()
    records = pd.concat(frames, ignore_index=True)
    frames.clear()  # a long log would be held twice
    records["probe"] = pd.Series(LOGGED, records.index, dtype="category")
    return records.reindex(columns=SCHEMA.names)


def _one_line_a_step(path: Path, name: str, steps: pd.Series, lines: pd.Index) -> pd.Index:
    """A resumed run logs a few steps twice, and the later value counts. More than that is several runs."""
    again = steps[lines].duplicated()
    restarts = again & (steps[lines] == steps[lines].min()) & (steps[lines].shift() > steps[lines])
    if again.sum() > len(lines) / 3 or restarts.any():
        raise OddColumn(
            f'{path}:{again.idxmax()}: steps repeat in "{name}". Add a column "run" or "tag" to tell them apart.'
        )
    if name.endswith("_step") and _has_own_counter(steps, lines):
        raise OddColumn(f'{path}:{lines[0]}: "{name}" is logged against a counter of its own, not the training step.')
    if again.any():
        say(f'{path}:{again.idxmax()}: {again.sum():,} steps of "{name}" come twice. The later value counts.')
    return lines[~steps[lines].duplicated(keep="last").to_numpy()]


def _has_own_counter(steps: pd.Series, lines: pd.Index) -> bool:
    """Lightning numbers a metric of validation batches by those batches, so it lags behind the rows before it."""
    furthest = steps.drop(lines).cummax().reindex(steps.index).ffill()
    return bool((steps[lines] < furthest[lines]).mean() > 0.5)
