"""What the live page shows. A request gets what is known already, and starts any reading or drawing in a thread."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from folscope.errors import InputError, first_line
from folscope.report.templates import environment

LONGEST_QUESTION = 1000  # characters


class LiveSite:
    """The live page of a folder. No work is done unless a browser asks.

    `read` gives the folder's status, `draw` its report's files by name, and `answer` a checked attempt from a run's
    folder, a command, a text and a step.
    """

    def __init__(
        self,
        folder: Path,
        read: Callable[[Path], dict[str, Any]],
        draw: Callable[[Path], dict[str, bytes]],
        answer: Callable[[Path, str, str, int | None], Any],
    ) -> None:
        self._folder, self._read, self._draw, self._answer = folder, read, draw, answer
        self._template = environment(is_live=True).get_template("live.html.jinja")
        self._locks = {work: threading.Lock() for work in ("reading", "drawing", "answering")}
        self._failures = {"reading": "", "drawing": ""}
        self._versions = {"reading": "", "drawing": ""}  # of the records, when each was last attempted
        self._status: dict[str, Any] = {"runs": []}
        self._drawn: tuple[str, dict[str, bytes]] = "none", {}

    def page(self) -> str:
        """Return the page without its report, which the script fetches."""
        self._start("reading", self._refresh)
        return self._template.render(self._values(), title=self._folder.resolve().name, longest=LONGEST_QUESTION)

    def state(self) -> dict[str, Any]:
        """Return the version of the drawn report, the status as HTML, and what can be tried."""
        self._start("reading", self._refresh)
        snapshots = {run["name"]: run["snapshots"] for run in self._status["runs"] if run["snapshots"]}
        trial = {"snapshots": snapshots, "examples": self._status.get("examples", {})}
        status = "".join(self._template.blocks["status"](self._template.new_context(self._values())))
        return {"version": self._drawn[0], "status": status, "trial": trial}

    def download(self, name: str) -> bytes | None:
        return self._drawn[1].get(name)

    def attempt(self, run: object, command: object, text: object, step: object) -> Any:
        """Put a reader's question to a snapshot, one at a time. Only what the page offers is taken."""
        row = next((row for row in self._status["runs"] if row["name"] == run and row["snapshots"]), None)
        if row is None or not (step is None or (type(step) is int and step in row["snapshots"])):
            raise InputError("There is no such snapshot.")
        if (
            command not in ("prove", "ask")
            or not isinstance(text, str)
            or not 0 < len(text.strip()) <= LONGEST_QUESTION
        ):
            raise InputError(f"Give prove or ask, and a text of 1 to {LONGEST_QUESTION:,} characters.")
        if not self._locks["answering"].acquire(blocking=False):
            raise InputError("The model is busy with another question. Try again in a moment.")
        try:
            return self._answer(row["path"], str(command), text, step)
        finally:
            self._locks["answering"].release()

    def _values(self) -> dict[str, Any]:
        return self._status | {"failure": " ".join(self._failures.values()).strip()}

    def _start(self, work: str, function: Callable[[], None]) -> None:
        def carry_out() -> None:
            try:
                function()
                self._failures[work] = ""
            except Exception as error:  # as when a resumed run removes records in the middle of our reading
                self._failures[work] = first_line(error)
            finally:
                self._locks[work].release()

        if self._locks[work].acquire(blocking=False):
            threading.Thread(target=carry_out, daemon=True).start()

    def _refresh(self) -> None:
        from folscope.report.live_status import has_writer, version_of  # slow, so no request waits for it

        was_written = has_writer(self._folder)  # asked first, so that a run which ends just now is not called stopped
        version, status = version_of(self._folder), self._status
        if version != self._versions["reading"]:
            status, self._versions["reading"] = self._read(self._folder), version
        is_live = was_written or any(has_writer(run["path"]) for run in status["runs"] if not run["is_finished"])
        self._status = status | {"is_written": is_live}
        if version != self._versions["drawing"] and any(run.get("has_records") for run in status["runs"]):
            self._start("drawing", lambda: self._redraw(version))

    def _redraw(self, version: str) -> None:
        self._versions["drawing"], began = version, time.monotonic()
        self._drawn = version, self._draw(self._folder)
        time.sleep(min(time.monotonic() - began, 30))  # so that drawing takes about half of a core at most
