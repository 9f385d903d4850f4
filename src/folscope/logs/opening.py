"""Whatever a user names, as runs and arms: a run's folder, a sweep's, or another tool's log."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from folscope.analysis.arms import Arm, read_arms
from folscope.analysis.history import Declare, History
from folscope.errors import InputError
from folscope.logs import long_table
from folscope.logs.formats import log_folders, read_log
from folscope.store.run_folder import RUN, has_begun_training
from folscope.store.run_info import Scored
from folscope.store.sweep_folder import is_sweep, read_sweep_info

_KERAS_PARTS = ("train", "validation")  # the subfolders of one run


def is_folscopes(path: Path) -> bool:
    return (path / RUN).exists() or is_sweep(path)


def runs_in(paths: Sequence[Path], declare: Declare, step_column: str | None = None) -> dict[str, History]:
    """Every run, under a name that starts with its path."""
    runs: dict[str, History] = {}
    for path in paths:
        if is_sweep(path):
            folders = [path / run for arm in read_sweep_info(path).arms.values() for run in arm]
            runs |= {str(folder): History.read(folder, declare) for folder in filter(has_begun_training, folders)}
        elif is_folscopes(path) or any(path.glob(f"*/{RUN}")):  # the latter is refused, with the folder that was meant
            runs[str(path)] = History.read(path, declare)
        else:
            runs |= _of_log(path, declare, step_column)
    return runs


def arms_in(paths: Sequence[Path], declare: Declare, step_column: str | None = None) -> tuple[list[Arm], list[str]]:
    """The logs among them are taken for seeds of one arm."""
    folders = list(filter(is_folscopes, paths))
    arms, notes = read_arms(folders, declare) if folders else ([], [])
    logs = list(runs_in([path for path in paths if path not in folders], declare, step_column).values())
    if logs:
        arms.append(Arm(logs[0].name if len(logs) == 1 else "logs", logs))
    return arms, notes


def _of_log(path: Path, declare: Declare, step_column: str | None) -> dict[str, History]:
    frames: dict[str, list[pd.DataFrame]] = {}
    origin = 0
    for source in log_folders(path) if path.is_dir() else [path]:
        table = read_log(source, (step_column.lower(),) if step_column else long_table.STEP_COLUMNS)
        if long_table.is_folscopes(table):
            records = {"": long_table.of_metrics(source, table)}
            origin = long_table.origin_in(records[""])
        else:
            records = long_table.runs_in(source, table, step_column)
        del table  # its cells are text, which takes more memory than the records
        is_part = source != path and source.name in _KERAS_PARTS
        for run, frame in records.items():
            name = str(source.parent if is_part else source) + (f", {run}" if run else "")
            if len(frame):
                frames.setdefault(name, []).append(
                    frame.assign(metric=f"{source.name}/" + frame.metric) if is_part else frame
                )
    if not frames:
        raise InputError(f"{path}: there are no curves in it.")
    return {
        name: History(
            Path(name).name,
            Scored(model=name, identity={}, origin=origin),
            parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True),
            declare,
        )
        for name, parts in frames.items()
    }
