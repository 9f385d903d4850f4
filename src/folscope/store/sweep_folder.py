"""A sweep's folder: what its sweep.json holds, and the whole folder as one .zip file."""

import zipfile
import zlib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from folscope.errors import InputError
from folscope.store.files import atomic, read_marker, write_json
from folscope.store.sections import Names, Section

SWEEP, SWEEP_FORMAT = "sweep.json", 1


class LawChoice(Section):
    """The transition that a grid's report times: the curve's largest, the one `near` a step, or a `level` of it."""

    curve: str
    """The curve to time."""
    near: Annotated[float, Field(ge=0)] | None = None
    """Use the transition near this step, not the largest."""
    level: float | None = None
    """Use the step at which it crosses this value."""


class Goal(Section):
    """A value of a curve. The report says how many tokens each arm needs to reach it, as ratios to those of the
    arms in `against`, or else of the main one."""

    curve: str
    """The curve to compare."""
    level: float
    """The value to reach."""
    against: Names = ()
    """Reference arms; by default the main one."""


class SweepInfo(BaseModel):
    format: int = SWEEP_FORMAT
    arms: dict[str, list[str]]  # the runs' folders, relative to the sweep's. The main arm comes first
    notes: list[str] = Field(default_factory=list)
    grid: dict[str, dict[str, Any]] = Field(default_factory=dict)  # each arm's settings
    law: LawChoice | None = None
    goal: Goal | None = None
    out_of: int | None = None  # all the problems that exist, for a map of generalisation
    claims: list[str] = Field(default_factory=list)  # the user's own, which the runs' configs leave out
    slurm: dict[str, Any] = Field(default_factory=dict)  # the keys of that section which were set

    def save(self, folder: Path) -> None:
        write_json(folder / SWEEP, self.model_dump())


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP).exists()


def config_file(sweep: Path, run: str) -> Path:
    """Return the file in which a sweep keeps the whole config of one of its runs."""
    return sweep / "configs" / f"{run}.toml"


def read_sweep_info(folder: Path) -> SweepInfo:
    try:
        return SweepInfo.model_validate(read_marker(folder / SWEEP, "sweep", SWEEP_FORMAT))
    except ValidationError:
        raise InputError(f"{folder / SWEEP}: the file is damaged. The sweep's command writes it again.") from None


def pack(folder: Path, archive: Path) -> None:
    """Write a sweep's folder as one .zip file. The same files always give the same bytes."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    with atomic(archive) as partial, zipfile.ZipFile(partial, "w") as file:
        for name in names:
            member = zipfile.ZipInfo(name)  # undated, and not compressed: the records already are
            member.create_system, member.external_attr = 3, 0o100644 << 16  # a plain Unix file, on every system
            file.writestr(member, (folder / name).read_bytes())


def unpack(archive: Path, folder: Path) -> None:
    """Extract a sweep's .zip file into a folder."""
    try:
        with zipfile.ZipFile(archive) as file:
            if SWEEP not in file.namelist():
                raise InputError(f"{archive}: not a sweep's archive, which has {SWEEP} at its top. Unzip it first.")
            file.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{archive}: the archive cannot be read: {error}.") from None


def unpacked(path: Path) -> Path:
    """Return a copy of the folder in a sweep's .zip file, which lasts until Python exits. Other paths are unchanged."""
    if path.suffix != ".zip" or not path.is_file():
        return path
    return Path(_temporary_copy(path.absolute(), path.stat().st_mtime_ns, path.stat().st_size).name, path.stem)


@cache
def _temporary_copy(archive: Path, *version: int) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="folscope-")
    unpack(archive, Path(folder.name, archive.stem))
    return folder
