"""The report of a folder that is still being written, with its progress and the model's latest attempts on top.

Nothing is written or locked in that folder, and no work is done unless a browser asks.
"""

import base64
import hashlib
import re
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jinja2

from folscope.errors import InputError, first_line
from folscope.report.rendering import WEB
from folscope.store import contents
from folscope.store.files import read_table
from folscope.store.records import TRAINING
from folscope.store.report_folder import PAGE
from folscope.store.run_folder import RUN, RunFolder, has_begun_training
from folscope.store.run_info import Trained
from folscope.store.sweep_folder import SWEEP, is_sweep, read_sweep_info

Draw = Callable[[Path, Path], object]  # writes a folder's report into another folder
Transcribe = Callable[[Mapping[str, Any], Sequence[str]], tuple[str, str, list[str]]]
_ATTEMPTS = 4


class _Drawing(NamedTuple):
    version: str
    page: str
    downloads: dict[str, bytes]


class LiveSite:
    """The live page of a folder. It is drawn again, in a thread, when a browser asks and the records have changed."""

    def __init__(self, folder: Path, draw: Draw, transcribe: Transcribe) -> None:
        self._folder, self._draw, self._transcribe = folder, draw, transcribe
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader(WEB), autoescape=True, trim_blocks=True)
        self._pieces = cast(Any, templates.get_template("live.html.jinja").module)
        self._script = (WEB / "live.js").read_text("utf-8")
        self._drawing = _Drawing("none", str(self._pieces.waiting(folder.resolve().name)), {})
        self._attempted = ""  # the version of the last drawing, whether or not it succeeded
        self._failure = ""
        self._is_drawing = threading.Lock()
        self._status = "", ""  # what it was made from, and its HTML

    def page(self) -> str:
        state, drawing = self.state(), self._drawing
        script_hash = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        panel = str(self._pieces.panel(drawing.version, state["status"]))
        page = drawing.page.replace("script-src ", f"connect-src 'self'; script-src 'sha256-{script_hash}' ", 1)
        page = re.sub("</h1>", lambda end: end[0] + panel, page, count=1)
        body, _, end = page.rpartition("</body>")
        return f"{body}<script>{self._script}</script></body>{end}"

    def state(self) -> dict[str, str]:
        """Return the page's version and its status panel, and start a new drawing if the records have changed."""
        version = self._version()
        if version != self._attempted and self._is_drawing.acquire(blocking=False):
            self._attempted = version
            threading.Thread(target=self._redraw, args=[version], daemon=True).start()
        if self._status[0] != (inputs := version + self._failure):
            self._status = inputs, self._status_html()
        return {"version": self._drawing.version, "status": self._status[1]}

    def download(self, name: str) -> bytes | None:
        return self._drawing.downloads.get(name)

    def _version(self) -> str:
        """Hash the times of the records' folders, which change when a file comes, goes or is replaced."""
        patterns = [SWEEP, RUN, "records/*", f"runs/*/{RUN}", "runs/*/records/*"]
        try:
            times = [(path, path.stat().st_mtime_ns) for pattern in patterns for path in self._folder.glob(pattern)]
        except FileNotFoundError:
            return self._attempted
        return hashlib.sha256(repr(sorted(times)).encode()).hexdigest()[:16]

    def _redraw(self, version: str) -> None:
        began = time.thread_time()
        try:
            if any(_recorded_step(run) is not None for run in self._runs().values() if run):
                with tempfile.TemporaryDirectory(prefix="folscope-") as name:
                    out = Path(name)
                    self._draw(self._folder, out)
                    files = {path.relative_to(out).as_posix(): path.read_bytes() for path in out.glob("*/*")}
                    self._drawing = _Drawing(version, (out / PAGE).read_text("utf-8"), files)
            self._failure = ""
        except Exception as error:  # as when a resumed run removes records in the middle of our reading
            self._failure = first_line(error)
        finally:
            time.sleep(time.thread_time() - began)  # so that drawing takes half of a core at most
            self._is_drawing.release()

    def _runs(self) -> dict[str, RunFolder | None]:
        """Return each run by its name, or None for one that has not begun training."""
        paths = [self._folder]
        if is_sweep(self._folder):
            paths = [self._folder / path for arm in read_sweep_info(self._folder).arms.values() for path in arm]
        return {path.resolve().name: RunFolder(path) if has_begun_training(path) else None for path in paths}

    def _status_html(self) -> str:
        try:
            runs = self._runs()
            rows = [_progress(name, run) for name, run in runs.items()]
            finished = {row["name"] for row in rows if row["is_finished"]}
            unfinished_first = sorted((run for run in runs.values() if run), key=lambda run: run.name in finished)
            attempts = next(filter(None, map(self._attempts, unfinished_first)), None)
        except (InputError, OSError) as error:
            return str(self._pieces.status([], None, first_line(error)))
        return str(self._pieces.status(rows, attempts, self._failure))

    def _attempts(self, run: RunFolder) -> dict[str, Any] | None:
        """Return the latest attempts at a few test problems, which are the same ones at every step."""
        files = contents.by_step(run.path, "completions/test")
        stored = read_table(files[-1]).to_pylist() if files else []
        if not stored:
            return None
        chosen = stored[:: max(1, len(stored) // _ATTEMPTS)][:_ATTEMPTS]
        tasks = list(run.info.identity.get("task", ()))
        rows = [(row["kind"], row["is_right"], *self._transcribe(row, tasks)) for row in chosen]
        return {"run": run.name, "step": int(files[-1].stem), "rows": rows}


def _recorded_step(run: RunFolder) -> int | None:
    files = contents.by_step(run.path, f"records/{TRAINING}" if isinstance(run.info, Trained) else "records/*")
    return max((int(path.stem) for path in files), default=None)


def _progress(name: str, run: RunFolder | None) -> dict[str, Any]:
    if run is None:
        return {"name": name, "step": None, "accuracy": None, "is_finished": False}
    step = _recorded_step(run) or 0
    last = run.info.config.train.last_step if isinstance(run.info, Trained) else step
    return {"name": name, "step": step, "last": last, "accuracy": run.latest_accuracy(), "is_finished": step >= last}
