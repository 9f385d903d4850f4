"""The steps at which a run stores files, and those files. run.json lists them, so that a gap is noticed."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open

from folscope.store.records import DETAIL_KINDS

Contents = dict[str, list[int]]  # each subfolder's steps
SNAPSHOTS = "snapshots"
CHECKPOINT_FILE = re.compile(r"\d{8,}-[0-9a-f]{16}\.safetensors")  # its step and its checksum
_STEP_FILE = re.compile(r"\d{8,}\.(parquet|safetensors)")
_ARRAY_FILE = re.compile(r"(\d{5,}\.(index|tokens)|\d+)\.npy")  # a shard, or a branch's ratios


def on_disk(run: Path) -> list[Path]:
    """Return the records, details and snapshots that a run's folder has."""
    tables = (path for kind in ("records", *DETAIL_KINDS) for path in by_step(run, f"{kind}/*"))
    return [*tables, *by_step(run, SNAPSHOTS, "safetensors")]


def by_step(run: Path, folders: str, suffix: str = "parquet") -> list[Path]:
    """Return the files in these subfolders that are named by a step. Any other, such as a user's copy, is not."""
    return sorted(path for path in run.glob(f"{folders}/*.{suffix}") if _STEP_FILE.fullmatch(path.name))


def discard(folder: Path) -> None:
    """Remove what an earlier try left in a subfolder of a run: only the files with names that folscope gives."""
    for path in list(folder.rglob("*")):
        if any(form.fullmatch(path.name) for form in (_STEP_FILE, CHECKPOINT_FILE, _ARRAY_FILE)):
            path.unlink()
    for path in sorted([folder, *folder.rglob("*")], reverse=True):  # each after what it holds
        if path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
            path.rmdir()


def listed(run: Path, contents: Contents) -> list[Path]:
    """Return the files that a run's listing names."""
    return [
        run / folder / f"{step:08}.{'safetensors' if folder == SNAPSHOTS else 'parquet'}"
        for folder, steps in contents.items()
        for step in steps
    ]


def of_files(run: Path, files: Iterable[Path]) -> Contents:
    contents: Contents = {}
    for path in sorted(set(files)):
        contents.setdefault(path.parent.relative_to(run).as_posix(), []).append(int(path.stem))
    return contents


def is_whole(path: Path) -> bool:
    """Say whether a Parquet or safetensors file opens. Both state their own length, so a cut one does not."""
    if not path.exists():
        return False
    with path.open("rb") as file:  # a file that cannot be read just now is an error, and is not damaged
        file.read(1)
    try:
        if path.suffix == ".parquet":
            pq.read_metadata(path)
        else:
            with safe_open(path, "np"):
                pass
    except (OSError, pa.ArrowException, SafetensorError):
        return False
    return True


def log_spaced(last: int, points: int, first: int = 1) -> set[int]:
    """Return step 0 and `points` more, from `first` to `last`, each at least one step after the one before."""
    if not points:
        return set()
    chosen = [0]
    for left in range(min(points, last), 0, -1):
        ratio = (last / max(1, chosen[-1])) ** (1 / left)
        spaced = int(np.rint(chosen[-1] * ratio)) if chosen[-1] else first
        chosen.append(min(last - left + 1, max(chosen[-1] + 1, spaced)))
    return {*chosen[:-1], last, 0}


def spaced_over(last: int, origin: int, points: int, first: int = 1) -> set[int]:
    """Return log-spaced steps whose spacing starts again at `origin`, where the main stage begins.

    So runs with and without an earlier stage meet at equal tokens of the main one. The step at which a run without one
    ends is measured too.
    """
    main_steps = last - origin
    steps = {origin + step for step in log_spaced(main_steps, points, first)}
    return steps | log_spaced(origin, points // 6) | {0, main_steps} if steps else steps
