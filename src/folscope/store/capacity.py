"""Whether the disk and the memory are enough, asked before any work."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil
from rich.filesize import decimal

from folscope.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_space(folder: Path, needed: int) -> None:
    """Refuse to go on if a folder's disk has fewer bytes free than are needed."""
    free = shutil.disk_usage(next(path for path in (folder.absolute() / "_").parents if path.exists())).free
    if needed > free:
        raise InputError(
            f"{folder}: this needs {decimal(needed)}, and the disk has {decimal(free)} free. "
            f"Make room for {decimal(needed - free)} more, or choose another disk."
        )


def main_memory() -> int:
    """Return the bytes of memory, with swap."""
    return physical_memory() + int(psutil.swap_memory().total)


def physical_memory() -> int:
    """Return the bytes of physical memory, within a container's limit."""
    sizes = [psutil.virtual_memory().total]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            sizes.append(int(Path(limit).read_text()))
    return int(min(sizes))
