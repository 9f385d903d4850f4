"""Jobs, and the one loop that carries them out, on this machine or on a cluster."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import cloudpickle
import joblib
import torch

from folscope import deadline
from folscope.errors import InputError, OutOfTime
from folscope.experiments.runs.run import run
from folscope.experiments.runs.run_config import Config
from folscope.model.backends.threads import SMALL_MODEL_THREADS
from folscope.progress import Bar, say
from folscope.store import capacity
from folscope.store.extensions import FROM_PYTHON
from folscope.store.files import if_stale, is_claimed
from folscope.store.sweep_folder import config_file


class Job(NamedTuple):
    """A process to start. `arguments` follow the Python interpreter, and `payload` is its standard input."""

    name: str
    arguments: list[str]
    folder: Path
    log: Path
    payload: bytes = b""

    def start(self, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        self.log.parent.mkdir(exist_ok=True)
        with self.log.open("ab") as log, tempfile.TemporaryFile() as payload:
            payload.write(self.payload)
            payload.seek(0)
            command = [sys.executable, *self.arguments]
            return subprocess.Popen(command, stdin=payload, stdout=log, stderr=log, env=os.environ | environment)

    def failure(self) -> str:
        lines = self.log.read_text("utf-8", "replace").strip().splitlines() if self.log.exists() else []
        return f"{self.name} failed: {lines[-1] if lines else 'it left no message.'} See {self.log}"


def job_for(name: str, config: Config, sweep: Path, corpus: Path) -> Job:
    """Return a run's job: `folscope run` on its stored config, unless that holds functions which no file can name."""
    folder, log, file = sweep / "runs" / name, sweep / "logs" / f"{name}.log", config_file(sweep, name)
    if FROM_PYTHON in file.read_text("utf-8"):
        return python_job(name, partial(run, config, folder, corpus), folder, log)
    options = ["--out", str(folder), "--corpus", str(corpus), "--no-report", "--job"]
    return Job(name, ["-m", "folscope", "run", str(file), *options], folder, log)


def python_job(name: str, work: Callable[[], object], folder: Path, log: Path) -> Job:
    """Return a job that calls a function, which is sent to its process."""
    try:
        payload = cloudpickle.dumps(sys.path) + cloudpickle.dumps(work)
    except Exception as error:  # each thing that cannot be pickled raises an error of its own
        raise InputError(f"A function could not be sent to another process ({error}). Put it in a file.") from None
    return Job(name, ["-m", "folscope.experiments.sweeps.worker"], folder, log, payload)


class Executor(Protocol):
    """Where jobs run."""

    def session(self, jobs: Sequence[Job]) -> AbstractContextManager[set[str]]:
        """Enclose all the work, and give the names of the jobs that an earlier command left running."""

    def has_room(self) -> bool: ...

    def start(self, job: Job) -> None: ...

    def poll(self) -> dict[str, int]:
        """Wait briefly, and return the exit code of each job that has ended since the last call, by its name."""


class Progress(NamedTuple):
    """A count of units such as "runs". Each job adds one to those `finished`, unless there is a `count_done`."""

    unit: str
    total: int
    finished: int = 0
    count_done: Callable[[], int] | None = None


def carry_out(jobs: Sequence[Job], executor: Executor, progress: Progress) -> list[str]:
    """Run jobs, and return a line for each that failed. A run that a killed sweep left going is waited for."""
    by_name = {job.name: job for job in jobs}
    failures, done = [], progress.finished
    with executor.session(jobs) as running, Bar(progress.unit.capitalize(), progress.total, done) as bar:
        waiting = [job for job in jobs if job.name not in running]
        for folder in (job.folder for job in waiting if is_claimed(job.folder)):
            say(f"{folder}: waiting for another process that is writing here. {if_stale(folder)}")
        is_late = False
        while running or (waiting and not is_late):
            for job in list(waiting):
                if not is_late and executor.has_room() and not is_claimed(job.folder):
                    executor.start(job)
                    waiting.remove(job)
                    running.add(job.name)
            for name, code in executor.poll().items():
                running.remove(name)
                if code == deadline.UNFINISHED:
                    is_late = True
                elif code and is_claimed(by_name[name].folder):
                    waiting.append(by_name[name])
                elif code:
                    failures.append(by_name[name].failure())
                    say(failures[-1])
                elif not progress.count_done:
                    done += 1
                    say(f"{name} finished; {len(waiting) + len(running)} to go.")
            done = progress.count_done() if progress.count_done else done
            bar.update(done)
            deadline.reached(f"{done:,} of {progress.total:,} {progress.unit} have finished.")
    if is_late:
        raise OutOfTime
    return failures


def slots(at_once: int | None, on_gpu: bool, memory_each: int = 1) -> int:
    """Return the number of parallel jobs: by default one for each GPU, or else each core that has memory."""
    on_cpu = max(1, min(joblib.cpu_count(), capacity.physical_memory() // memory_each))
    return at_once or (len(_gpu_names()) if on_gpu else 0) or on_cpu


class LocalExecutor:
    """This machine's cores or GPUs, with a process in each slot."""

    def __init__(self, slots: int, on_gpu: bool) -> None:
        self.slots = slots
        self.unstarted = 0
        self.gpus = _gpu_names() if on_gpu else []
        self.running: dict[int, tuple[str, subprocess.Popen[bytes]]] = {}

    @contextmanager
    def session(self, jobs: Sequence[Job]) -> Iterator[set[str]]:
        """Make the jobs save and end with the command, whatever ends that."""
        self.unstarted = len(jobs)
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread:
            handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            yield set()
        finally:
            if in_main_thread:
                signal.signal(signal.SIGTERM, handler)
            for _, process in self.running.values():
                process.terminate()
            for _, process in self.running.values():
                process.wait()

    def has_room(self) -> bool:
        return len(self.running) < self.slots

    def start(self, job: Job) -> None:
        slot = min(set(range(self.slots)) - set(self.running))
        self.unstarted -= 1
        environment = _environment(slot, self.slots, self.gpus, is_last=self.unstarted < self.slots)
        self.running[slot] = job.name, job.start(environment | deadline.for_job())

    def poll(self) -> dict[str, int]:
        time.sleep(0.2)
        ended = [self.running.pop(slot) for slot, (_, job) in list(self.running.items()) if job.poll() is not None]
        return {name: process.returncode for name, process in ended}


def _gpu_names() -> list[str]:
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def _environment(slot: int, slots: int, gpus: list[str], is_last: bool) -> dict[str, str]:
    """Return a job's GPU and threads. Threads decide a large model's last bits, so they ignore the jobs left.

    A small model's loss does not change with them, so the last jobs may use every core that the others leave.
    """
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, joblib.cpu_count() // slots))
    environment = {"OMP_NUM_THREADS": threads}
    if "OMP_NUM_THREADS" not in os.environ and is_last:
        environment[SMALL_MODEL_THREADS] = str(joblib.cpu_count())
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return environment
