"""Runs carried out side by side, on this machine's cores or GPUs."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import joblib
import torch

from folscope.errors import InputError
from folscope.experiment import capacity
from folscope.experiment.config import Config
from folscope.experiment.run import run
from folscope.extensions import FROM_PYTHON
from folscope.progress import Bar, say
from folscope.store.files import if_stale, is_claimed, write_text


class Job(NamedTuple):
    """`arguments` follow the Python interpreter. `payload` is for the process's standard input."""

    name: str
    arguments: list[str]
    folder: Path
    log: Path
    payload: bytes = b""

    def start(self, environment: dict[str, str], launcher: Sequence[str] = ()) -> "subprocess.Popen[bytes]":
        self.log.parent.mkdir(exist_ok=True)
        with self.log.open("ab") as log, tempfile.TemporaryFile() as payload:
            payload.write(self.payload)
            payload.seek(0)
            command = [sys.executable, *launcher, *self.arguments]
            return subprocess.Popen(command, stdin=payload, stdout=log, stderr=log, env=os.environ | environment)

    def failure(self) -> str:
        lines = self.log.read_text("utf-8", "replace").strip().splitlines() if self.log.exists() else []
        return f"{self.name} failed: {lines[-1] if lines else 'it left no message.'} See {self.log}"


def job_for(name: str, config: Config, sweep: Path, corpus: Path) -> Job:
    """A job is the command `folscope run` on a file, unless its config holds functions that no file can name."""
    folder, log, file = sweep / "runs" / name, sweep / "logs" / f"{name}.log", sweep / "configs" / f"{name}.toml"
    text = config.as_toml()
    write_text(file, text)
    if FROM_PYTHON not in text:
        options = ["--out", str(folder), "--corpus", str(corpus), "--no-report"]
        return Job(name, ["-m", "folscope", "run", str(file), *options], folder, log)
    return python_job(name, partial(run, config, folder, corpus), folder, log)


def python_job(name: str, work: Callable[[], object], folder: Path, log: Path) -> Job:
    try:
        payload = cloudpickle.dumps(sys.path) + cloudpickle.dumps(work)
    except Exception as error:  # each thing that cannot be pickled raises an error of its own
        raise InputError(f"A function could not be sent to another process ({error}). Put it in a file.") from None
    return Job(name, ["-m", "folscope.experiment.worker"], folder, log, payload)


class Progress(NamedTuple):
    """Of work that the jobs share."""

    title: str
    total: int
    done: Callable[[], int]


def slots(at_once: int | None, on_gpu: bool, memory_each: int = 1) -> int:
    """By default one for each GPU, or else for each core, as far as the memory goes."""
    on_cpu = max(1, min(joblib.cpu_count(), capacity.physical_memory() // memory_each))
    return at_once or (len(_gpu_names()) if on_gpu else 0) or on_cpu


def here(jobs: Sequence[Job], at_once: int | None, on_gpu: bool, progress: Progress | None = None) -> list[str]:
    """Returns a line for each job that failed. A run that a killed sweep left going is waited for."""
    gpus, at_once = _gpu_names() if on_gpu else [], slots(at_once, on_gpu)
    waiting, failures = list(jobs), []
    for folder in (job.folder for job in jobs if is_claimed(job.folder)):
        say(f"{folder}: waiting for another process that is writing here. {if_stale(folder)}")
    title, total, done = progress or Progress("", 0, int)
    with _stopped_with_us() as running, Bar(title, total, done(), shown=bool(progress)) as bar:
        while waiting or running:
            bar.update(done())
            for slot in set(range(at_once)) - set(running):
                if job := next((job for job in waiting if not is_claimed(job.folder)), None):
                    waiting.remove(job)
                    running[slot] = job, job.start(_environment(slot, at_once, gpus))
            time.sleep(0.2)
            for slot, (job, process) in list(running.items()):
                if process.poll() is None:
                    continue
                del running[slot]
                if not process.returncode:
                    if not progress:
                        say(f"{job.name} finished; {len(waiting) + len(running)} to go.")
                elif is_claimed(job.folder):
                    waiting.append(job)
                else:
                    failures.append(job.failure())
                    say(failures[-1])
    return failures


def _gpu_names() -> list[str]:
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def _environment(slot: int, slots: int, gpus: list[str]) -> dict[str, str]:
    # The threads do not depend on how many runs are left, as they decide the last bits of a loss.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, joblib.cpu_count() // slots))
    environment = {"OMP_NUM_THREADS": threads}
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return environment


@contextmanager
def _stopped_with_us() -> Iterator[dict[int, tuple[Job, "subprocess.Popen[bytes]"]]]:
    """The running jobs, by slot. Whatever ends the sweep makes them save and end too."""
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread:
        handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield running
    finally:
        if in_main_thread:
            signal.signal(signal.SIGTERM, handler)
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.wait()
