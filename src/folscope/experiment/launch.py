"""Runs carried out side by side: on this machine's cores or GPUs, or on a Slurm cluster."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import torch

from folscope.errors import InputError
from folscope.experiment.arms import Slurm
from folscope.progress import say
from folscope.store.files import is_claimed


class Job(NamedTuple):
    name: str
    command: list[str]
    folder: Path
    log: Path

    def start(self, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        self.log.parent.mkdir(exist_ok=True)
        with self.log.open("ab") as log:
            return subprocess.Popen(self.command, stdout=log, stderr=log, env=os.environ | environment)

    def failure(self) -> str:
        lines = self.log.read_text("utf-8", "replace").strip().splitlines() if self.log.exists() else []
        return f"{self.name} failed: {lines[-1] if lines else 'it left no message.'} See {self.log}"


def here(jobs: Sequence[Job], at_once: int | None, on_gpu: bool) -> list[str]:
    """One run for each GPU, or else for each core. A run that a killed sweep left going is waited for."""
    cores, count = joblib.cpu_count(), torch.cuda.device_count() * on_gpu
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    slots = at_once or count or cores
    waiting, failures = list(jobs), []
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        while waiting or running:
            for slot in set(range(slots)) - set(running):
                if job := next((job for job in waiting if not is_claimed(job.folder)), None):
                    waiting.remove(job)
                    # The threads do not depend on how many runs are left, as they decide the last bits of a loss.
                    environment = {"OMP_NUM_THREADS": str(max(1, cores // slots))}
                    running[slot] = (
                        job,
                        job.start(environment | ({"CUDA_VISIBLE_DEVICES": gpus[slot % count]} if count else {})),
                    )
            time.sleep(0.2)
            for slot, (job, process) in list(running.items()):
                if process.poll() is not None:
                    del running[slot]
                    if process.returncode and is_claimed(job.folder):
                        waiting.append(job)
                        continue
                    failures += [job.failure()] if process.returncode else []
                    say(
                        failures[-1]
                        if process.returncode
                        else f"{job.name} finished; {len(waiting) + len(running)} to go."
                    )
    finally:
        signal.signal(signal.SIGTERM, before)
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.wait()
    return failures


def require_slurm() -> None:
    if not importlib.util.find_spec("submitit"):
        raise InputError('--slurm needs the slurm extra: pip install ".[slurm]"')
    if not shutil.which("sbatch"):
        raise InputError("--slurm: there is no sbatch command here. Run this on a login node.")


def _on_node(job: Job, gpus: int) -> int:
    if gpus > 1:
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={gpus}"]
        job = job._replace(command=[job.command[0], *torchrun, *job.command[1:]])
    process = job.start({})
    try:
        return process.wait()
    finally:  # submitit raises here shortly before the time limit, and the run then saves
        process.terminate()
        process.wait()


def on_slurm(jobs: Sequence[Job], slurm: Slurm, folder: Path) -> list[str]:
    """One job array. This waits for it; a run that is cut short goes on when the sweep is run again."""
    import submitit
    from submitit.core.utils import FailedJobError, UncompletedJobError

    executor = submitit.SlurmExecutor(folder)
    asked = {"partition": slurm.partition, "account": slurm.account, "gpus_per_node": slurm.gpus}
    asked |= {"mem": slurm.memory_gb and f"{slurm.memory_gb}G", "time": slurm.minutes, "cpus_per_task": slurm.cpus}
    executor.update_parameters(job_name="folscope", **{key: value for key, value in asked.items() if value})
    try:
        submitted = executor.map_array(_on_node, jobs, [slurm.gpus] * len(jobs)) if jobs else []
    except FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {error}") from None
    say(f"Submitted to Slurm: {', '.join(own.job_id for own in submitted) or 'nothing'}.")
    failures = []
    for job, own in zip(jobs, submitted, strict=True):
        try:
            failed = own.result() != 0
        except UncompletedJobError:
            failed = True
        failures += [job.failure()] if failed else []
        say(failures[-1] if failed else f"{job.name} finished.")
    return failures
