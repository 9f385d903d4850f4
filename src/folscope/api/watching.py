"""The live page, served by a process that ends with the one which started it.

That process only answers requests. It leaves drawing to a child of low priority, and the model to another.
"""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import psutil

from folscope.errors import InputError, first_line
from folscope.progress import console, say
from folscope.report.live_server import LiveServer
from folscope.report.live_site import LiveSite

_NICENESS = 10  # a tenth of a core when all are busy. At 19, a page would take minutes
_SECONDS_TO_ANSWER = 60  # for a reader's question, with the loading of PyTorch
_SECONDS_TO_APPEAR = 10  # for a run that was started just now


class Watcher:
    """A live page at `url`. It is served until `stop`, the end of a `with` block, or the end of this process."""

    def __init__(self, folder: Path, port: int) -> None:
        if not (isinstance(port, int) and 0 <= port < 2**16):
            raise InputError(f"--port {port}: give a whole number up to 65535, or 0 for any free port.")
        one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        command = [sys.executable, "-P", "-m", __name__, str(folder.absolute()), str(port)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", env=os.environ | one_thread
        )
        _RUNNING.add(self)
        assert self._process.stdout is not None
        self.url = self._process.stdout.readline().strip()
        if not self.url.startswith("http:"):
            self.stop()
            raise InputError(self.url or "The live server did not start.")

    def __repr__(self) -> str:
        return f"Watcher({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self) -> int:
        """Wait until the server ends, and return its exit code."""
        return self._process.wait()

    def stop(self) -> None:
        """End the server."""
        if self in _RUNNING:
            _RUNNING.remove(self)
            self._process.terminate()
            self._process.communicate()


_RUNNING: set[Watcher] = set()  # one that was collected would close its pipe, and so end its server


def watch(folder: str | Path, port: int = 0) -> Watcher:
    """Serve the live page of a run or a sweep in the background, as `folscope watch` does. Port 0 is any free one."""
    from folscope.store.run_folder import RUN
    from folscope.store.run_info import read_run_info
    from folscope.store.sweep_folder import is_sweep, read_sweep_info

    folder, began = Path(folder), time.monotonic()
    while not folder.is_file() and not any(folder.glob("[!.]*")) and time.monotonic() - began < _SECONDS_TO_APPEAR:
        time.sleep(0.2)
    if is_sweep(folder):
        read_sweep_info(folder)
    else:
        read_run_info(folder / RUN)
    return Watcher(folder, port)


@contextmanager
def watching(folder: Path, is_wanted: bool, port: int = 0) -> Iterator[None]:
    """Serve the live page while the block writes the folder. Under torchrun, only the first process serves."""
    if port and not is_wanted:
        raise InputError("--port is for the live page. Add --watch, or leave it out.")
    if not is_wanted or os.environ.get("RANK", "0") != "0":
        yield
        return
    with Watcher(folder, port) as watcher:
        say(f"Watch it live at {watcher.url}")
        yield


class _Worker:
    """A process that calls a function. It starts on first use, and anew after a call that it did not survive."""

    def __init__(self, function: Callable[..., Any], seconds: float | None = None) -> None:
        self._function, self._seconds = function, seconds
        self._process: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._process is None or not self._process.is_alive():
            self._pipe, theirs = multiprocessing.Pipe()
            spawning = multiprocessing.get_context("spawn")
            self._process = spawning.Process(target=_work, args=[self._function, theirs], daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(arguments)
            if not self._pipe.poll(self._seconds):
                self.stop()
                raise InputError(f"There was no answer in {self._seconds:g} seconds. The command line has no limit.")
            result, failure = self._pipe.recv()
        except (EOFError, OSError):
            self.stop()
            raise InputError("The process that was working on it has ended.") from None
        if failure:
            raise InputError(failure)
        return result

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()


def _work(function: Callable[..., Any], pipe: Connection) -> None:
    console.quiet = True
    with suppress(EOFError, ConnectionError):  # the server has gone
        while True:
            arguments = pipe.recv()
            try:
                reply = function(*arguments), ""
            except Exception as error:
                reply = None, str(error) if isinstance(error, InputError) else first_line(error)
            pipe.send(reply)


def _status(folder: Path) -> dict[str, Any]:
    from folscope.api.trying import examples_for
    from folscope.report.live_status import status_of

    return status_of(folder, examples_for)


def _drawing(scratch: str, folder: Path) -> dict[str, bytes]:
    """Draw a folder's report, and return its files by name."""
    with suppress(psutil.AccessDenied):  # it is lower already
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", _NICENESS))
    from folscope.api.reporting import live_report

    with tempfile.TemporaryDirectory(dir=scratch) as out:
        page = live_report(folder, Path(out))
        return {"drawn.html": page.read_bytes()} | {
            path.relative_to(out).as_posix(): path.read_bytes() for path in Path(out).glob("*/*")
        }


def _answer(*question: Any) -> Any:
    from folscope.api.trying import answer

    return tuple(answer(*question))


def _serve(folder: Path, port: int) -> None:
    """Print the address or an error, and then serve."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    try:
        server = LiveServer(port)
    except InputError as error:
        return print(error)
    console.quiet = True
    scratch = tempfile.mkdtemp(prefix="folscope-live-")
    workers = _Worker(partial(_drawing, scratch)), _Worker(_answer, _SECONDS_TO_ANSWER)
    server.site = LiveSite(folder, _status, *workers)

    def leave(*_: object) -> None:
        for worker in workers:
            worker.stop()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # an orderly exit can crash while a thread is reading

    signal.signal(signal.SIGTERM, leave)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    print(server.url, flush=True)
    server.serve_forever()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # it returns when the parent has gone, even if that was killed
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
