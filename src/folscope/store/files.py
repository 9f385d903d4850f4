"""Atomic writes, checksums, and the rule that a folder holds one thing and has one writer.

A command knows its own folder by what the marker file holds, since a user's file can have any name.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from folscope.errors import MADE_AGAIN, InputError
from folscope.progress import say
from folscope.store import reading

_PARTIAL = ".partial"
_LOCK = ".lock"
# A marker has a format number, and these keys.
_KEYS = {
    "run.json": {"identity", "notes"},
    "sweep.json": {"arms", "notes"},
    "why.json": {"question", "groups", "orders"},
    "recipe.json": {"config", "generator"},
    "manifest.json": {"config", "shards", "vocabulary", "files"},
}
_BEGUN = b'{\n "format": %d,\n "kind": "begun"\n}\n'
# These say nothing but that work has begun, so they count only byte for byte.
_BARE = {
    "run.json": [b'{\n "format": 1\n}\n', *(_BEGUN % number for number in (2, 3))],
    "writer.json": [b'{\n "format": 1\n}\n'],
}
# What tells a folder whose marker is lost or damaged. A sweep names each of its corpora by a digest.
_WITNESSES = {
    "sweep.json": f"corpora/{'[0-9a-f]' * 12}/recipe.json",
    "manifest.json": "recipe.json",
}


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the name `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except InputError:
        raise
    except Exception as error:
        if cause := _system_error_behind(error):
            raise InputError(f"{path}: could not be written: {cause.strerror or cause}.") from None
        raise


def _system_error_behind(error: BaseException | None) -> OSError | None:
    """Find the system's error behind one that a library raised as it tidied up, as after a full disk."""
    while error is not None and not isinstance(error, OSError):
        error = error.__context__
    return error


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as partial:
        partial.write_bytes(text.encode())


def write_json(path: Path, value: Any) -> None:
    """Write JSON atomically."""
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1) + "\n")


def read_json(path: Path, advice: str = MADE_AGAIN) -> Any:
    """Read a JSON file. An error ends with the `advice`."""
    try:
        return reading.json_value(reading.text(path), path)
    except InputError as error:
        raise InputError(f"{error} {advice}".strip()) from None


def is_readable_json(path: Path) -> bool:
    """Say whether a file exists and holds JSON."""
    try:
        read_json(path)
    except InputError:
        return False
    return True


def write_table(path: Path, table: pa.Table, compression: str = "snappy") -> None:
    """Write a Parquet file atomically."""
    with atomic(path) as partial:
        pq.write_table(table, partial, compression=compression)


def read_table(path: Path) -> pa.Table:
    try:
        return pq.ParquetFile(path).read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise InputError(f"{path}: the file is missing or damaged. {MADE_AGAIN}") from None


def write_array(path: Path, array: np.ndarray) -> None:
    """Write a NumPy array atomically."""
    with atomic(path) as partial, partial.open("wb") as file:
        np.save(file, array)


def read_array(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: the file is missing or damaged ({error}). Restore it from a copy.") from None


def read_marker(path: Path, kind: str, newest_format: int, advice: str = MADE_AGAIN) -> dict[str, Any]:
    """Read the JSON file that makes its folder a corpus, a run or a sweep, and refuse too new a format."""
    if not path.is_file():
        cause = f"it has no {path.name}" if path.parent.is_dir() else "there is no such folder"
        deeper = sorted(path.parent.glob(f"*/{path.name}")) or sorted(path.parent.glob(f"*/*/{path.name}"))
        hint = f" Did you mean {deeper[0].parent}?" if deeper else ""
        raise InputError(f"{path.parent}: not a {kind}: {cause}.{hint}")
    marker = read_json(path, advice)
    if not isinstance(marker, dict) or not isinstance(marker.get("format"), int):
        raise InputError(f"{path}: not written by folscope: it has no format number.")
    if marker["format"] > newest_format:
        raise InputError(f"{path}: format {marker['format']} is newer than this folscope reads. Upgrade it.")
    return marker


def sha256(path: Path) -> str:
    """Return a file's checksum, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_if_occupied(folder: Path, marker: str | None) -> None:
    """Refuse a folder unless it is new, is empty, or was begun by the command that writes this marker file."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: this is a file, and the output needs a folder.")
    if not folder.exists() or (marker and is_marked(folder, marker)):
        return
    if marker and (folder / marker).exists():
        raise InputError(
            f"{folder / marker}: not written by folscope, or damaged. Restore it, or choose a new or empty folder."
        )
    for entry in folder.iterdir():
        is_scratch = entry.name.startswith(".") and entry.name.endswith((".DS_Store", _LOCK, _PARTIAL))
        if not is_scratch:
            lacks = f", and no {marker}" if marker else ""
            raise InputError(f"{folder}: holds something else ({entry.name}){lacks}. Choose a new or empty folder.")


@contextmanager
def claim(folder: Path, marker: str) -> Iterator[None]:
    """Be the only writer of a folder that is new, is empty, or already has this marker file."""
    refuse_if_occupied(folder, marker)
    lock = FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder}: another folscope process is writing here. Wait for it, or stop it. {if_stale(folder)}"
        ) from None
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def in_turn(folder: Path, work: str) -> Iterator[None]:
    """Wait for any other process that does this work in the folder."""
    name = f".{work}{_LOCK}"
    if is_claimed(folder, name):
        say(f"{folder}: waiting for another process to finish its {work}. {if_stale(folder, name)}")
    with FileLock(folder / name):
        yield


def if_stale(folder: Path, lock: str = _LOCK) -> str:
    """Return the advice for a lock that may have outlived its process."""
    return f"If none is running, as after a crash on a file system without flock, delete {folder / lock}."


def is_claimed(folder: Path, lock: str = _LOCK) -> bool:
    """Say whether some process holds a folder's lock."""
    try:
        with FileLock(folder / lock, blocking=False) if (folder / lock).exists() else nullcontext():
            return False
    except Timeout:
        return True


def is_marked(folder: Path, marker: str) -> bool:
    """Say whether a folder was begun by the command that writes this marker file."""
    witnesses = folder.glob(_WITNESSES[marker]) if marker in _WITNESSES else ()
    return _is_marker(folder / marker) or any(map(_is_marker, witnesses))


def _is_marker(path: Path) -> bool:
    if not path.is_file():
        return False
    data = path.read_bytes()
    if data in _BARE.get(path.name, ()):
        return True
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError):
        return False
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        return False
    if path.name == "run.json" and stored.get("kind") == "begun":
        return stored.keys() == {"format", "kind", "config", "corpus"}
    return path.name in _KEYS and _KEYS[path.name] <= stored.keys()
