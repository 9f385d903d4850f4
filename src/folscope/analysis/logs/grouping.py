"""Which logs continue one another, and which are seeds of one setting. docs/curves.md gives the rules."""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from folscope.analysis.history import LEARNING_RATE, History
from folscope.analysis.logs.log import Log, listed
from folscope.store import reading

_LATE = 3  # intervals between entries: a log that starts later than this did not start with its run
_NO_SETTING = re.compile(r"seed|dir|path|name|version|ckpt|checkpoint|resume|(\b|_)id\b", re.IGNORECASE)
# What may differ between the names of two seeds' logs
_SEED_MARK = re.compile(
    r"""\d{4}-?\d\d-?\d\d([-_T]?\d\d([-_:]?\d\d){1,2})? | [A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d[^/]* | events\.out\.[^/]*
    | (?<![a-z])(seed|s|run|version|rep|repeat|replicate|trial|job|slurm|log|metrics)[-_=\ ]?\d+
    | (?<![^/\ ])(\d+|[a-z])(?![^/]) """,
    re.VERBOSE | re.IGNORECASE,
)


def lightning_settings(source: Path) -> dict[str, str]:
    """Return the settings in the hparams.yaml that Lightning saves beside a log."""
    file = (source if source.is_dir() else source.parent) / "hparams.yaml"
    if not file.is_file():
        return {}
    entries = (line.partition(":") for _, line in reading.lines(file))
    return {key.strip(): value.strip() for key, _, value in entries if value.strip() and not _NO_SETTING.search(key)}


def with_continuations_joined(logs: list[Log]) -> list[Log]:
    """Join each resumed job's log to its run, which it supersedes from its own first step on."""
    runs: list[Log] = []
    for log in sorted(logs, key=lambda log: log.first_step):
        earlier = [run for run in runs if _continues(log, run)]
        closeness = [_closeness(run.source, log.source) for run in earlier]
        if earlier and closeness.count(max(closeness)) == 1:
            _join(earlier[int(np.argmax(closeness))], log)
            continue
        if earlier:
            log.settings["first step"] = log.first_step
            log.notes.append(
                f"{log.source} starts at {log.counter} {log.first_step:,.10g}, and could continue any of "
                f"{listed([run.source for run in earlier], 5)}. It is kept apart. To join it, name only those two logs."
            )
        runs.append(log)
    return [log for log in logs if any(log is run for run in runs)]


def _closeness(source: str, other: str) -> int:
    """Count the words that two paths begin with in common."""
    words = zip(re.split(r"[\W_]+", source), re.split(r"[\W_]+", other), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], words)))


def _continues(log: Log, run: Log) -> bool:
    if log.counter != run.counter or log.curves.keys().isdisjoint(run.curves):
        return False
    if any(run.settings.get(key, value) != value for key, value in log.settings.items() if key != "max_steps"):
        return False
    interval = np.nanmax([log.longest.step.diff().median(), run.longest.step.diff().median(), 0])
    starts_late = log.first_step > run.first_step + _LATE * interval
    starts_in_reach = log.first_step <= run.last_step + _LATE * interval
    return bool(starts_late and starts_in_reach and log.last_step != run.last_step)


def _join(run: Log, continuation: Log) -> None:
    start = continuation.first_step
    for name in run.curves | continuation.curves:
        parts = [run.curves[name][run.curves[name].step < start]] if name in run.curves else []
        parts += [continuation.curves[name]] if name in continuation.curves else []
        run.curves[name] = pd.concat(parts, ignore_index=True)
    run.curves = {name: curve for name, curve in run.curves.items() if len(curve)}
    run.settings |= continuation.settings
    run.account += [f"{continuation.source}: {line}" for line in continuation.account]
    run.faults += continuation.faults
    run.notes += continuation.notes
    run.notes.append(
        f"{continuation.source} resumes {run.source} at {run.counter} {start:,.10g}, so they are read as one run."
    )


def seeds_among(logs: dict[str, History]) -> tuple[list[dict[str, History]], list[str]]:
    """Group logs that differ only in their seeds, and say why each further group is apart from the first."""
    groups: dict[str, dict[str, History]] = {}
    notes = []
    for source, log in logs.items():
        differences = {first: next(_differences(first, logs[first], source, log), None) for first in groups}
        alike = next((first for first, difference in differences.items() if difference is None), source)
        if alike == source and groups:
            main = next(iter(groups))
            notes.append(f"{source} is not taken for a seed of {main}: {differences[main]}.")
        groups.setdefault(alike, {})[source] = log
    return list(groups.values()), notes


def _differences(source: str, log: History, other_source: str, other: History) -> Iterator[str]:
    """Yield each reason to think that two logs differ in more than their seeds."""
    shared = [name for name in log.catalogue if name in other.catalogue]
    if all(LEARNING_RATE.search(name) for name in shared):
        yield "they have no measure in common"
    for key in log.info.identity | other.info.identity:
        if log.info.identity.get(key) != other.info.identity.get(key):
            yield f'they differ in "{key}"'
    for name in shared:
        ours, theirs = log.curve(name).values.align(other.curve(name).values, join="inner")
        is_constant = len(ours) > 2 and ours.nunique() == theirs.nunique() == 1 and not _NO_SETTING.search(name)
        is_setting = is_constant or (LEARNING_RATE.search(name) and len(ours))
        if is_setting and not np.isclose(ours.max(), theirs.max(), rtol=0.01, atol=0):
            yield f'they differ in "{name}"'
    if _without_seed(source) != _without_seed(other_source):
        yield "their names differ in more than a seed, as seed1 and seed2 would"


def _without_seed(source: str) -> str:
    path = re.sub(r"\.[a-z]+$", "", Path(source).absolute().as_posix())
    return re.sub(r"[-_ /]+", "/", _SEED_MARK.sub("", path)).rstrip("/")
