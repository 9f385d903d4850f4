"""The live page, served by a low-priority process that ends with the one which started it."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

from folscope.errors import InputError
from folscope.progress import console, say
from folscope.report.live_server import LiveServer

_NICENESS = 10  # a tenth of a core when all are busy. At 19, a page would take minutes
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
    if not is_wanted or os.environ.get("RANK", "0") != "0":
        yield
        return
    with Watcher(folder, port) as watcher:
        say(f"Watch it live at {watcher.url}")
        yield


def _serve(folder: Path, port: int) -> None:
    """Print the address or an error, and then serve. Slow imports come after that first line."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    try:
        server = LiveServer(port)
    except InputError as error:
        return print(error)
    with suppress(psutil.AccessDenied):  # it is lower already
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", _NICENESS))
    print(server.url, flush=True)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    console.quiet = True

    from folscope.api.reporting import live_report
    from folscope.report.live_site import LiveSite
    from folscope.report.transcripts import transcript

    server.site = LiveSite(folder, live_report, transcript)
    scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="folscope-live-")

    def leave(*_: object) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # an orderly exit can crash while a thread is drawing

    signal.signal(signal.SIGTERM, leave)
    server.serve_forever()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # it returns when the parent has gone, even if that was killed
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
