"""How far the runs in a folder have come, and the model's latest attempts. Nothing is written there."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from folscope.report.transcripts import attempt
from folscope.store import contents
from folscope.store.files import read_table
from folscope.store.records import TRAINING
from folscope.store.report_folder import PAGE
from folscope.store.run_folder import RUN, RunFolder, has_begun_training
from folscope.store.run_info import Trained
from folscope.store.sweep_folder import SWEEP, is_sweep, read_sweep_info

_ATTEMPTS = 4


def version_of(folder: Path) -> str:
    """Hash the times of what a status is read from, which change when a file comes, goes or is replaced."""
    patterns = [SWEEP, PAGE, *(f"{run}{part}" for run in ("", "runs/*/") for part in (RUN, "records/*", "snapshots"))]
    times = [(path, path.stat().st_mtime_ns) for pattern in patterns for path in folder.glob(pattern)]
    return hashlib.sha256(repr(sorted(times)).encode()).hexdigest()[:16]


def status_of(folder: Path, examples_for: Callable[[RunFolder], dict[str, str]]) -> dict[str, Any]:
    """Return each run's progress, the attempts of one that is unfinished, and the commands that it answers."""
    paths = [folder / path for arm in read_sweep_info(folder).arms.values() for path in arm] if is_sweep(folder) else []
    runs = {path: RunFolder(path) if has_begun_training(path) else None for path in paths or [folder]}
    rows = {path: {"name": path.resolve().name, "path": path} | _progress(run) for path, run in runs.items()}
    begun = sorted(filter(None, runs.values()), key=lambda run: bool(rows[run.path]["is_finished"]))
    return {
        "runs": list(rows.values()),
        "attempts": next(filter(None, map(_attempts, begun)), None),
        "examples": next(filter(None, map(examples_for, begun)), {}),
        "has_report": (folder / PAGE).exists(),
    }


def has_writer(folder: Path) -> bool:
    """Say whether a process holds a folder's lock, which it loses however it ends. The file is only read."""
    if sys.platform == "win32":
        return (folder / ".lock").exists()
    import fcntl

    try:
        with (folder / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _progress(run: RunFolder | None) -> dict[str, Any]:
    if run is None:
        return {"step": None, "accuracy": None, "is_finished": False, "snapshots": []}
    files = contents.by_step(run.path, f"records/{TRAINING}" if isinstance(run.info, Trained) else "records/*")
    step = max((int(path.stem) for path in files), default=0)
    last = run.info.config.train.last_step if isinstance(run.info, Trained) else step
    progress = {"step": step, "last": last, "is_finished": step >= last, "has_records": bool(files)}
    return progress | {"accuracy": run.latest_accuracy(), "snapshots": run.snapshots()}


def _attempts(run: RunFolder) -> dict[str, Any] | None:
    """Return the latest attempts at a few test problems, which are the same ones at every step."""
    files = contents.by_step(run.path, "completions/test")
    stored = read_table(files[-1]).to_pylist() if files else []
    if not stored:
        return None
    chosen, tasks = stored[:: max(1, len(stored) // _ATTEMPTS)][:_ATTEMPTS], list(run.info.identity.get("task", ()))
    return {"run": run.name, "step": int(files[-1].stem), "rows": [attempt(row, tasks) for row in chosen]}
