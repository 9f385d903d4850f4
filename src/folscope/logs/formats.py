"""Each kind of log, read as one table: a row for each entry, indexed by its line, and a column for each key."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from folscope import reading
from folscope.errors import InputError
from folscope.progress import Bar

_EVENTS = "*tfevents*"
_TRAINER_STATE = "trainer_state.json"
_HEADER_WITHIN = 1000  # lines
_NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan|inf)"
# "loss:3.2", "loss=3.2", "'loss': 3.2" and nanoGPT's "val loss 3.2". A unit may follow, or a total as in "12/6200".
_PAIR = re.compile(
    rf"(?<![\w/.-])((?:(?:train|val|test|eval) )?[A-Za-z][\w/.-]*)"
    rf"['\"]?(?: ?[:=] ?['\"]?| +)({_NUMBER})(?![\d.]|[:,]\d)([a-z%]*)",
    re.IGNORECASE,
)
_UNITS_OF_TIME = ("ms", "s")
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
MOST_COLUMNS = 5000


def read_log(path: Path, step_columns: Iterable[str]) -> pd.DataFrame:
    if path.is_dir():
        return _of_folder(path)
    if path.match(_EVENTS):
        return _of_events([path])
    top = list(islice(((number, line) for number, line in reading.lines(path) if line.strip()), _HEADER_WITHIN))
    if not top:
        raise InputError(f"{path}: the file is empty.")
    opening = top[0][1].strip()
    if path.suffix.lower() == ".jsonl" or (re.fullmatch(r'\{\s*".*\}', opening) and len(top) > 1):
        return _of_entries(path, reading.json_rows(path))
    if path.suffix.lower() == ".json" or opening in ("{", "["):
        return _of_json(path)
    for number, line in top:
        if (head := reading.header(line, *step_columns)) and not _PAIR.fullmatch(head[1][-1]):
            return _of_table(path, number, *head)
    return _of_text(path, step_columns)


def log_folders(folder: Path) -> list[Path]:
    """The runs of a folder that holds no log itself, as TensorBoard finds them: each subfolder that has one."""
    if any(folder.glob(_EVENTS)) or _trainer_states(folder):
        return [folder]
    return sorted({file.parent for file in folder.rglob(_EVENTS)}) or [folder]


def _trainer_states(folder: Path) -> list[Path]:
    """The latest comes last, and holds all the history of the others."""
    checkpoints = sorted(folder.glob(f"checkpoint-*/{_TRAINER_STATE}"), key=lambda path: (len(str(path)), path))
    return [*checkpoints, *folder.glob(_TRAINER_STATE)]


def _of_folder(folder: Path) -> pd.DataFrame:
    if events := sorted(folder.glob(_EVENTS)):
        return _of_events(events)
    if states := _trainer_states(folder):
        return _of_json(states[-1])
    raise InputError(f"{folder}: holds no run.json, sweep.json, TensorBoard events or {_TRAINER_STATE}.")


def _of_events(files: list[Path]) -> pd.DataFrame:
    """Their scalars, as a long table. A file that is cut short, as while it is being written, gives what it has."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(
            f'{files[0]}: reading TensorBoard events needs an extra: pip install ".[tensorboard]"'
        ) from None
    rows: list[tuple[str, int, float]] = []
    with Bar("Events", sum(file.stat().st_size for file in files)) as bar:
        read = 0
        for file in files:
            try:
                for count, event in enumerate(LegacyEventFileLoader(str(file)).Load()):
                    read += event.ByteSize() + 16  # each is framed by its length and two checksums
                    if event.HasField("session_log") and event.session_log.status == event.session_log.START:
                        rows = [row for row in rows if row[1] < event.step]  # a restart disowns what came after
                    for value in event.summary.value:
                        if value.HasField("simple_value"):
                            rows.append((value.tag, event.step, value.simple_value))
                        elif (
                            value.HasField("tensor")
                            and not value.tensor.tensor_shape.dim
                            and not value.tensor.string_val
                        ):
                            rows.append((value.tag, event.step, float(make_ndarray(value.tensor))))
                    if count % 10_000 == 0:
                        bar.update(read)
            except Exception as error:  # tensorboard's and protobuf's errors share no base
                raise InputError(f"{file}: not a readable event file ({error}).") from None
    if not rows:
        raise InputError(f"{files[0]}: there are no scalars in it.")
    return pd.DataFrame(rows, columns=["tag", "step", "value"], index=range(1, len(rows) + 1))


def _of_json(path: Path) -> pd.DataFrame:
    """Hugging Face's trainer_state.json, or a list of entries."""
    content = reading.json_value(reading.text(path), path)
    entries = content.get("log_history", [content]) if isinstance(content, dict) else content
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f'{path}: expected a list of objects, or a "log_history" that is one.')
    return _of_entries(path, enumerate(entries, 1))


def _of_entries(path: Path, entries: Iterable[tuple[int, dict[str, Any]]]) -> pd.DataFrame:
    """Gathered by column, so that an entry costs only the keys that it has."""
    columns: dict[str, tuple[list[int], list[Any]]] = {}
    for number, entry in entries:
        for key, value in _flat(entry):
            lines, values = columns.setdefault(key, ([], []))
            if lines and lines[-1] == number:
                continue
            lines.append(number)
            values.append(value)
        if len(columns) > MOST_COLUMNS:
            raise InputError(f"{path}:{number}: the log has over {MOST_COLUMNS:,} different keys.")
    return pd.DataFrame({key: pd.Series(values, lines) for key, (lines, values) in columns.items()})


def _flat(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}/")
        elif isinstance(value, float | str) or (type(value) is int and abs(value) < 2**63):
            yield prefix + key, value


def _of_table(path: Path, header_line: int, separator: str, names: list[str]) -> pd.DataFrame:
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f'{path}: two columns are named "{twice}". Rename one.')
    for _ in reading.lines(path):  # which refuses what is not text, with the line
        pass
    spare = len(names)  # a further column, to notice a row with too many cells
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(
                path,
                sep=separator,
                names=range(spare + 1),
                index_col=False,
                skiprows=header_line,
                skip_blank_lines=False,
                skipinitialspace=True,
                encoding="utf-8-sig",
                dtype=str,
                keep_default_na=False,
                na_values=[""],
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise InputError(f"{path}: not a table of {len(names)} columns: {str(error).strip()}") from None
    table.index += header_line + 1
    if (overfull := table.pop(spare).dropna()).size:
        raise InputError(f"{path}:{overfull.index[0]}: {spare + 1} cells under {spare} column names.")
    table = table.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]
    repeats_header = table.iloc[:, -1] == table.columns[-1]
    return table[~repeats_header].dropna(how="all")


def _of_text(path: Path, step_columns: Iterable[str]) -> pd.DataFrame:
    """Only the lines that name a step count."""
    steps = set(step_columns)

    def entries() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in reading.lines(path):
            pairs = {
                key: float(value.replace(",", "")) * _MULTIPLES.get(unit, 1)
                for key, value, unit in _PAIR.findall(line)
                if unit not in _UNITS_OF_TIME
            }
            if len(pairs) > 1 and not steps.isdisjoint(map(str.lower, pairs)):
                if "iter" in pairs and "step" not in pairs and "step" in steps:  # nanoGPT calls its steps both
                    pairs["step"] = pairs.pop("iter")
                yield number, pairs

    table = _of_entries(path, entries())
    if table.empty:
        name = next(iter(step_columns))
        raise InputError(
            f'{path}: no header row with a "{name}" column beside another, and no line like "{name}:10 loss:2.5".'
        )
    return table
