"""The folder of a report. It lists its sources and the files that it wrote, and replaces or removes no others."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from folscope.errors import InputError
from folscope.store import migrations
from folscope.store.files import is_marked, refuse_if_occupied, write_json
from folscope.store.run_folder import RUN
from folscope.store.sweep_folder import SWEEP
from folscope.store.why_folder import WHY

LISTING, PAGE, PHASES, VERDICTS = "folscope-report.json", "report.html", "phases.json", "claims.json"
REPORT_FORMAT = 1
_ITSELF = ["."]  # the source of a page in the folder of its run, its sweep or its `why`
_EVERY_SECTION = 'id="the-law" id="the-goal"'  # stands in for a page that is gone, so that any of its tables is found


class ReportListing(BaseModel):
    format: int = REPORT_FORMAT
    sources: list[str]  # relative to the report's folder
    files: list[Annotated[str, Field(pattern=r"^(figures/|tables/)?[^/\\]+$")]]
    presumed: list[str] = []  # they look like an earlier release's, so they may be replaced, but are never removed


class _StoredTransition(BaseModel):
    """The fields of a transition that every release has written to phases.json."""

    step: float
    low: float
    high: float
    change: float


class ReportFolder:
    """A folder that holds the report of these `sources` and nothing else, or without any, a run's or a sweep's own."""

    def __init__(self, path: Path, sources: Sequence[Path] = (), is_live: bool = False) -> None:
        self.path = path
        self.is_live = is_live  # drawn again and again, so without the slow SVG and PDF files
        self._written = {VERDICTS}  # they outlast a page, as only the user's code can make them again
        relative = sorted({os.path.relpath(source.resolve(), path.resolve()) for source in sources}) or _ITSELF
        listing = self._stored_listing()
        if listing is None:
            page = migrations.unlisted_page(path / PAGE)
            if sources and (page is None or any(is_marked(path, marker) for marker in (RUN, SWEEP, WHY))):
                refuse_if_occupied(path, marker=None)
            if page and sources and not migrations.is_page_of(page, sources):
                raise InputError(f"{path}: holds the report of another source. Choose another folder with --out.")
            listing = ReportListing(sources=relative, files=migrations.unlisted_report_files(path, page))
            listing.presumed = [] if page else _left_by_a_moved_page(path)
        if sources and listing.sources != relative:
            earlier = ", ".join(os.path.normpath(path / source) for source in listing.sources)
            raise InputError(f"{path}: holds the report of {earlier}. Choose another folder with --out.")
        self._listing = listing

    def has(self, name: str) -> bool:
        return name in self._listing.files and (self.path / name).exists()

    def reserve(self, *names: str) -> None:
        """List files before they are written, so that a kill leaves none unlisted. Refuse a name that is taken."""
        new = [name for name in names if name not in self._listing.files]
        for name in new:
            if os.path.lexists(self.path / name) and name not in self._listing.presumed:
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

    def _stored_listing(self) -> ReportListing | None:
        path = self.path / LISTING
        if not path.is_file():
            return None
        try:
            return ReportListing.model_validate_json(path.read_bytes())
        except ValidationError:
            return None  # the page itself says what it wrote

    def _save(self, files: list[str]) -> None:
        self._listing.files = sorted(files)
        self._listing.presumed = [name for name in self._listing.presumed if name not in files]
        write_json(self.path / LISTING, self._listing.model_dump())


def _left_by_a_moved_page(folder: Path) -> list[str]:
    """Return the files of an earlier release's report whose page, its only record of them, is gone."""
    trios = [[f"figures/{svg.stem}.{form}" for form in ("svg", "pdf", "csv")] for svg in folder.glob("figures/*.svg")]
    figures = [name for trio in sorted(trios) if all((folder / name).is_file() for name in trio) for name in trio]
    if not (_holds_transitions(folder / PHASES) or (figures and is_marked(folder, WHY))):
        return []
    return figures + [name for name in migrations.unlisted_report_files(folder, _EVERY_SECTION) if name != PAGE]


def _holds_transitions(path: Path) -> bool:
    try:
        return bool(TypeAdapter(dict[str, list[_StoredTransition]]).validate_json(path.read_bytes()))
    except (OSError, ValidationError):
        return False
