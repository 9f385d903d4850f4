"""The files that a run stores by step, and which of them are lost. run.json lists them, so that a gap is noticed."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open

from folscope.store.records import DETAIL_KINDS

Contents = dict[str, list[int]]  # each subfolder's steps
SNAPSHOTS = "snapshots"


def on_disk(run: Path) -> list[Path]:
    tables = (path for kind in ("records", *DETAIL_KINDS) for path in run.glob(f"{kind}/*/[0-9]*.parquet"))
    return [path for path in (*tables, *run.glob(f"{SNAPSHOTS}/[0-9]*.safetensors")) if path.stem.isdecimal()]


def listed(run: Path, contents: Contents) -> list[Path]:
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
    """Both formats state their own length, so a file that is cut short does not open."""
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
