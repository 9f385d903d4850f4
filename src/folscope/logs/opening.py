"""Whatever a user names, as runs and arms: a run's folder, a sweep's, or another tool's log."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from folscope.analysis.arms import Arm, read_arms
from folscope.analysis.history import LEARNING_RATE, Declare, History
from folscope.errors import InputError
from folscope.logs import long_table
from folscope.logs.formats import log_folders, read_log
from folscope.store.run_folder import RUN, has_begun_training
from folscope.store.run_info import Scored
from folscope.store.sweep_folder import is_sweep, read_sweep_info

_KERAS_PARTS = ("train", "validation")  # the subfolders of one run
_MOST_NAMED = 5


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


def arms_in(
    paths: Sequence[Path], declare: Declare, step_column: str | None = None, pattern: str | None = None
) -> tuple[list[Arm], list[str]]:
    """The logs among them are taken for seeds of one arm, if they have a curve in common."""
    folders = list(filter(is_folscopes, paths))
    arms, notes = read_arms(folders, declare) if folders else ([], [])
    logs = runs_in([path for path in paths if path not in folders], declare, step_column)
    groups = _with_shared_curves(logs)
    for group in groups:
        first, *others = group.values()
        name = "logs" if others and len(groups) == 1 else first.name + " and its like" * bool(others)
        arms.append(Arm(name, [first, *others]))
    return arms, [*notes, *_unshared_curves(groups)]


def _with_shared_curves(logs: dict[str, History]) -> list[dict[str, History]]:
    """Each log joins the first group whose first log has one of its curves. A learning rate does not count."""
    groups: dict[str, dict[str, History]] = {}
    for name, log in logs.items():
        curves = {curve for curve in log.catalogue if not LEARNING_RATE.search(curve)}
        first = next((first for first in groups if not curves.isdisjoint(logs[first].catalogue)), name)
        groups.setdefault(first, {})[name] = log
    return list(groups.values())


def _unshared_curves(groups: list[dict[str, History]]) -> Iterator[str]:
    """A page draws the curves of the first log, so it must say what that leaves out."""
    if not groups:
        return
    first, *seeds = groups[0]
    drawn = groups[0][first].catalogue.keys()
    for name in seeds:
        curves = groups[0][name].catalogue.keys()
        if lacking := drawn - curves:
            yield f"{name} lacks {_some_of(lacking)}, so it does not count in that mean."
        if further := curves - drawn:
            yield f"{name} also has {_some_of(further)}, which is not drawn. To see that, name this log first."
    for group in groups[1:]:
        yield f"No measure of {first} is in {_some_of(group)}. To draw the curves there, make a report of their own."


def _some_of(names: Collection[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(sorted(names)[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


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
