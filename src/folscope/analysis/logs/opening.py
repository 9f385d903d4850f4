"""Whatever a user names, as runs and arms: a run's folder, a sweep's, or another tool's log."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from folscope.analysis.arms import Arm, read_arms
from folscope.analysis.curves import LOGGED
from folscope.analysis.history import History
from folscope.analysis.logs import folders, formats, grouping, text
from folscope.analysis.logs.log import Log, count_epochs_from_one, drop_what_is_not_finite, listed, settle
from folscope.errors import InputError
from folscope.progress import say
from folscope.store.records import ORIGIN_PROBE, SCHEMA
from folscope.store.run_folder import RUN, has_begun_training
from folscope.store.run_info import Scored
from folscope.store.sweep_folder import is_sweep, read_sweep_info, unpacked


def is_folscopes(path: Path) -> bool:
    """Say whether a path is the folder of a run or a sweep, and not another tool's log."""
    return (path / RUN).exists() or is_sweep(path)


def short_paths(paths: Sequence[Path]) -> list[str]:
    """Shorten paths to as many last parts as tell them apart, so that a shared page shows no more of them."""
    wholes = [Path(os.path.abspath(path)).parts for path in paths]
    depth = 1
    while len({parts[-depth:] for parts in wholes}) < len(set(wholes)):
        depth += 1
    return [str(Path(*parts[-depth:])) for parts in wholes]


def runs_in(paths: Sequence[Path], step_column: str | None = None, pattern: str | None = None) -> dict[str, History]:
    """Read every run in these folders and logs, each under a name that starts with its path."""
    runs: dict[str, History] = {}
    own = [path for path in paths if is_folscopes(unpacked(path))]
    for path in own:
        if is_sweep(sweep := unpacked(path)):
            members = [run for arm in read_sweep_info(sweep).arms.values() for run in arm]
            runs |= {str(path / run): History.read(sweep / run) for run in members if has_begun_training(sweep / run)}
        else:
            runs[str(path)] = History.read(path)
    logs, notes = _logs_in([path for path in paths if path not in own], step_column, pattern)
    for note in notes:
        say(note)
    return runs | logs


def arms_in(
    paths: Sequence[Path], step_column: str | None = None, pattern: str | None = None
) -> tuple[list[Arm], list[str]]:
    """Read folders and logs as arms of seeds, with the notes that a reader of the results needs."""
    paths = list(map(unpacked, paths))
    own = list(filter(is_folscopes, paths))
    arms, notes = read_arms(own) if own else ([], [])
    logs, log_notes = _logs_in([path for path in paths if path not in own], step_column, pattern)
    groups, reasons = grouping.seeds_among(logs)
    for group in groups:
        first, *others = group.values()
        name_of_seeds = "logs" if len(groups) == 1 else f"{first.name} and {len(others)} more"
        arms.append(Arm(name_of_seeds if others else first.name, [first, *others]))
    return arms, [*notes, *log_notes, *reasons, *_unshared_curves(groups)]


def _unshared_curves(groups: list[dict[str, History]]) -> Iterator[str]:
    """Name the curves that a page leaves out because it draws those of the first log."""
    logs = [(name, log) for group in groups for name, log in group.items()]
    for name, log in logs[1:]:
        drawn = logs[0][1].catalogue.keys()
        if name in groups[0] and (lacking := drawn - log.catalogue.keys()):
            yield f"{name} lacks {listed(sorted(lacking), 5)}, so it does not count in that mean."
        if further := log.catalogue.keys() - drawn:
            yield f"{name} also has {listed(sorted(further), 5)}. A report only draws that if this log is named first."


def _logs_in(
    paths: Sequence[Path], step_column: str | None, pattern: str | None
) -> tuple[dict[str, History], list[str]]:
    """Return each log's history by source, and notes on what happened to the runs. Print how each was read."""
    histories: dict[str, History] = {}
    logs: list[Log] = []
    for path in {path.resolve(): path for path in paths}.values():
        for run in path.glob(f"*/{RUN}") if path.is_dir() else ():
            History.read(run.parent.parent)  # which refuses it, and names the folder that was meant
        content = _read(path, step_column, pattern)
        if isinstance(content, pd.DataFrame):
            origin = int(content.step[content.probe == ORIGIN_PROBE].to_numpy().max(initial=0))
            histories[str(path)] = History(path.name, Scored(model=str(path), identity={}, origin=origin), content)
        else:
            logs += _settled(path, content, is_counter_chosen=bool(step_column or pattern))
    logs = grouping.with_continuations_joined(logs)
    for log in logs:
        count_epochs_from_one(log)
        drop_what_is_not_finite(log)
        if not log.curves:
            raise InputError(f"{log.source}: none of its values is finite.")
    for log, name in zip(logs, short_paths([Path(log.source) for log in logs]), strict=True):
        histories[log.source] = _history_of(log, name)
    return histories, [note for log in logs for note in log.notes]


def _read(path: Path, step_column: str | None, pattern: str | None) -> list[Log] | pd.DataFrame:
    """Read a path as logs, or as records if it holds the output of `folscope metrics`."""
    if path.is_dir():
        return folders.logs_under(path, step_column)
    folders.refuse_if_unexported(path)
    if path.match(folders.EVENTS) and path.exists():
        return [folders.of_event_file(path)]
    if pattern is not None:
        return text.read_by_pattern(path, pattern, step_column)
    if path.name == folders.TRAINER_STATE:
        return folders.of_trainer(path, path, step_column)
    table = formats.read_table(path, step_column)
    if table is None:
        return [text.read_text(path, step_column)]
    if set(SCHEMA.names) <= set(table.columns):
        return formats.of_metrics(path, table)
    return formats.logs_in(path, table, step_column)


def _settled(path: Path, logs: list[Log], is_counter_chosen: bool) -> list[Log]:
    for log in logs:
        settle(log, is_counter_chosen)
        log.settings |= grouping.lightning_settings(Path(log.source))
    faults = [fault for log in logs for fault in log.faults]
    if not any(log.curves for log in logs):
        raise faults[0] if faults else InputError(f"{path}: it has no curves beside step counters and timings.")
    for log in logs:
        if not log.curves:
            say(f"{log.source} is left out. {log.faults[0] if log.faults else 'It has no curves.'}")
    return [log for log in logs if log.curves]


def _history_of(log: Log, name: str) -> History:
    account = [f'{log.source}: read {listed(log.curves)} against "{log.counter}".', *log.account]
    account += [f"Left out: {fault}" for fault in log.faults]
    say("\n  ".join(account))
    records = pd.concat([curve.assign(metric=metric) for metric, curve in log.curves.items()], ignore_index=True)
    log.curves.clear()  # a long log would be held twice
    records["probe"] = pd.Series(LOGGED, records.index, dtype="category")
    counter = "epoch" if log.counter.lower() == "epoch" else "step"
    info = Scored(model=log.source, identity=log.settings | {"counter": counter}, notes=account)
    return History(name, info, records.reindex(columns=SCHEMA.names))
