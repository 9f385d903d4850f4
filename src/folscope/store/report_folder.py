"""The folder of a report. It lists its sources and the files that it wrote, and replaces or removes no others."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from folscope.errors import InputError
from folscope.progress import say
from folscope.store.files import is_marked, refuse_if_occupied, write_json
from folscope.store.why_folder import WHY

LISTING, PAGE, PHASES, VERDICTS = "folscope-report.json", "report.html", "phases.json", "claims.json"
REPORT_FORMAT = 1
_ITSELF = ["."]  # the source of a page in the folder of its run, its sweep or its `why`
_UNLISTED = ("figures", PAGE, "tables", PHASES)  # what a report wrote before there were listings


class ReportListing(BaseModel):
    format: int = REPORT_FORMAT
    sources: list[str]  # relative to the report's folder
    files: list[Annotated[str, Field(pattern=r"^(figures/|tables/)?[^/\\]+$")]]


class _StoredTransition(BaseModel):
    """The fields of a transition that every release has written to phases.json."""

    step: float
    low: float
    high: float
    change: float


class _Verdict(BaseModel):
    """An entry of claims.json."""

    code: str
    runs: Any
    judged: Any


class ReportFolder:
    """A folder that holds the report of these `sources` and nothing else, or without any, a run's or a sweep's own."""

    def __init__(self, path: Path, sources: Sequence[Path] = (), is_live: bool = False) -> None:
        self.path = path
        self.is_live = is_live  # drawn again and again, so without the slow SVG and PDF files
        self._written = {VERDICTS}  # they outlast a page, as only the user's code can make them again
        relative = sorted({os.path.relpath(source.resolve(), path.resolve()) for source in sources}) or _ITSELF
        listing = self._stored_listing()
        self._holds_unlisted_report = listing is None and _has_report(path)
        if listing is None:
            if sources:
                refuse_if_occupied(path, marker=None)
            listing = ReportListing(sources=relative, files=[VERDICTS] if _holds(path / VERDICTS, _Verdict) else [])
        if sources and listing.sources != relative:
            earlier = ", ".join(os.path.normpath(path / source) for source in listing.sources)
            raise InputError(f"{path}: holds the report of {earlier}. Choose another folder with --out.")
        self._listing = listing

    def has(self, name: str) -> bool:
        """Say whether the report wrote this file, and it is still there."""
        return name in self._listing.files and (self.path / name).exists()

    def reserve(self, *names: str) -> None:
        """List files before they are written, so that a kill leaves none unlisted. Refuse a name that is taken."""
        if self._holds_unlisted_report:
            self._set_aside_unlisted_report()
        new = [name for name in names if name not in self._listing.files]
        for name in new:
            if os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path / name}: the report needs this name, and has no record of writing the file. "
                    "Move it, and run the command again."
                )
        self._written.update(names)
        if new:
            self._save([*self._listing.files, *new])

    def file(self, name: str) -> Path:
        """Reserve a file, and return the path to write it to."""
        self.reserve(name)
        return self.path / name

    def remove_outdated(self) -> None:
        """Remove the files that only an earlier version of the report had."""
        for name in set(self._listing.files) - self._written:
            (self.path / name).unlink(missing_ok=True)
        self._save([name for name in self._listing.files if name in self._written])

    def _set_aside_unlisted_report(self) -> None:
        """Move an earlier release's report away whole, since nothing tells its files from a user's among them."""
        kept = self.path / "superseded" / "report"
        kept.mkdir(parents=True, exist_ok=True)
        names = [name for name in _UNLISTED if os.path.lexists(self.path / name)]
        for name in names:
            if os.path.lexists(kept / name):
                raise InputError(f"{self.path / name}: the report needs this name. Move it, and run the command again.")
            shutil.move(self.path / name, kept / name)
        say(f"An earlier release wrote the report here, so {', '.join(names)} have moved to {kept}.")
        self._holds_unlisted_report = False

    def _stored_listing(self) -> ReportListing | None:
        path = self.path / LISTING
        if not path.is_file():
            return None
        try:
            return ReportListing.model_validate_json(path.read_bytes())
        except ValidationError:
            return None

    def _save(self, files: list[str]) -> None:
        self._listing.files = sorted(files)
        write_json(self.path / LISTING, self._listing.model_dump())


def _has_report(folder: Path) -> bool:
    """Say whether a folder holds a report, by the files that every release has written."""
    if is_marked(folder, WHY):
        return (folder / "tables" / "trials.csv").exists()
    has_page = (folder / PAGE).exists() and (folder / "tables" / "transitions.csv").exists()
    return has_page or _holds(folder / PHASES, list[_StoredTransition])


def _holds(path: Path, entry: Any) -> bool:
    """Say whether a file is a JSON object with at least one entry, and all are of this type."""
    try:
        return bool(TypeAdapter(dict[str, entry]).validate_json(path.read_bytes()))
    except (OSError, ValidationError):
        return False
