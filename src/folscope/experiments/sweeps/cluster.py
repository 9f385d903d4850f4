"""Jobs on a Slurm cluster. It takes only sbatch, squeue and sinfo, since many clusters keep no accounts for sacct."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from folscope import deadline
from folscope.errors import InputError
from folscope.experiments.sweeps.launch import Job
from folscope.experiments.sweeps.sweep_config import Slurm
from folscope.progress import say
from folscope.store.files import atomic, read_json, write_json, write_text

SECONDS_BETWEEN_POLLS = 10.0
_SUBMITTED = "submitted.json"  # each job's latest number
_FAILED_POLLS = 30  # in a row. A busy controller often drops one
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
_ENDED |= {"TIMEOUT"}
_OF_THE_CLUSTER = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"}
# The shell outlives a SIGTERM, so that the run has time to save. Slurm's own record of the exit code soon expires.
_SCRIPT = """#!/bin/sh
trap : TERM
export {variable}=$(($(date +%s) + {seconds}))
{command} < {payload}
code=$?
echo $code > {folder}/$SLURM_JOB_ID.exit
exit $code
"""


class SlurmExecutor:
    """An executor that submits to Slurm. Its jobs outlive the command, which can be given again to await them."""

    def __init__(
        self, slurm: Slurm, folder: Path, devices: set[str], at_once: int | None = None, most_gpus: int | None = None
    ) -> None:
        if not shutil.which("sbatch"):
            raise InputError("--slurm: there is no sbatch command here. Run this on a login node.")
        self.slurm = slurm
        self.at_once = at_once
        self.folder = folder.resolve()
        self.gpus = _gpus_for(slurm, devices)
        if most_gpus is not None and self.gpus > most_gpus:
            raise InputError(f"slurm.gpus: each of these jobs can use {most_gpus} at most.")
        self.submitted: dict[str, str] = {}
        self.running: set[str] = set()
        self.failed_polls = 0

    @contextmanager
    def session(self, jobs: Sequence[Job]) -> Iterator[set[str]]:
        if self.gpus > 1 and any(job.payload for job in jobs):
            raise InputError("A run on several GPUs cannot be given Python functions. Name them as FILE.py:function.")
        self.submitted = read_json(self.folder / _SUBMITTED) if (self.folder / _SUBMITTED).exists() else {}
        queued = _queued() if self.submitted else set()
        self.running = {job.name for job in jobs if self.submitted.get(job.name) in queued}
        if self.running:
            say(f"Still queued or running: {', '.join(sorted(self.running))}.")
        if new := len(jobs) - len(self.running):
            say(f"Submitting {new:,} to Slurm, " + (f"with {self.gpus} GPU each." if self.gpus else "on CPUs."))
        try:
            yield set(self.running)
        finally:
            if self.running:
                numbers = " ".join(sorted(self.submitted[name] for name in self.running))
                say(f"The Slurm jobs keep running. To stop them: scancel {numbers}")

    def has_room(self) -> bool:
        return self.at_once is None or len(self.running) < self.at_once

    def start(self, job: Job) -> None:
        script = self.folder / f"{job.name}.sh"
        write_text(script, self._script(job))
        job.log.parent.mkdir(exist_ok=True)
        options = {
            "job-name": f"folscope-{job.name}",
            "output": _literal(job.log.resolve()),
            "open-mode": "append",
            "nodes": 1,
            "ntasks": 1,
            "partition": self.slurm.partition,
            "account": self.slurm.account,
            "gpus-per-node": self.gpus,
            "mem": self.slurm.memory_gb and f"{self.slurm.memory_gb}G",
            "time": self.slurm.minutes,
            "cpus-per-task": self.slurm.cpus,
        }
        flags = [f"--{key}={value}" for key, value in options.items() if value]
        with deadline.uninterrupted():  # a job whose number is not stored would be submitted again
            self.submitted[job.name] = _ask("sbatch", "--parsable", *flags, str(script)).strip().partition(";")[0]
            write_json(self.folder / _SUBMITTED, self.submitted)
            self.running.add(job.name)

    def poll(self) -> dict[str, int]:
        time.sleep(SECONDS_BETWEEN_POLLS)
        try:
            queued = _queued()
        except InputError:
            self.failed_polls += 1
            if self.failed_polls > _FAILED_POLLS:
                raise
            return {}
        self.failed_polls = 0
        ended = {name for name in self.running if self.submitted[name] not in queued}
        self.running -= ended
        return {name: 0 if self._has_succeeded(name) else 1 for name in ended}

    def _has_succeeded(self, name: str) -> bool:
        path = self.folder / f"{self.submitted[name]}.exit"
        return path.exists() and path.read_text().strip() == "0"

    def _script(self, job: Job) -> str:
        payload = self.folder / f"{job.name}.input" if job.payload else Path(os.devnull)
        if job.payload:
            with atomic(payload) as partial:
                partial.write_bytes(job.payload)
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={self.gpus}"]
        return _SCRIPT.format(
            variable=deadline.VARIABLE,
            seconds=60 * self.slurm.minutes,
            command=shlex.join([sys.executable, *(torchrun if self.gpus > 1 else ()), *job.arguments]),
            payload=shlex.quote(str(payload)),
            folder=shlex.quote(str(self.folder)),
        )


def _gpus_for(slurm: Slurm, devices: set[str]) -> int:
    """Return the GPUs for each job: by default one, if the runs can use a GPU and the partition has any."""
    if slurm.gpus == 0 and "cuda" in devices:
        raise InputError("train.device is cuda, but slurm.gpus is 0. Remove one of the two.")
    if slurm.gpus is not None:
        return slurm.gpus
    if "auto" not in devices or "cuda" in devices:
        return int("cuda" in devices)
    chosen = slurm.partition or os.environ.get("SBATCH_PARTITION")
    for line in _ask("sinfo", "--all", "--noheader", "--format=%P %G").splitlines():
        partition, _, resources = line.partition(" ")
        is_chosen = partition.rstrip("*") in chosen.split(",") if chosen else partition.endswith("*")
        if is_chosen and "gpu:" in resources:
            return 1
    return 0


def _literal(path: Path) -> str:
    """Escape a path for Slurm, which replaces %j and the like unless the name has a backslash."""
    return str(path).replace("\\", "\\\\") if "\\" in str(path) else str(path).replace("%", "%%")


def _queued() -> set[str]:
    """Return the user's jobs that have not ended, including those that are suspended or requeued."""
    listing = _ask("squeue", "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i %T")
    return {number for number, state in map(str.split, listing.splitlines()) if state not in _ENDED}


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True, env=_environment())
    if answer.returncode:
        raise InputError(f"Slurm's {command[0]} failed: {answer.stderr.strip()}")
    return answer.stdout


def _environment() -> dict[str, str]:
    """Return the environment without what describes an enclosing Slurm job, or would filter a listing."""
    dropped = ["SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SINFO_"]
    if "SLURM_JOB_ID" in os.environ:
        dropped += ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]
    return {
        name: value
        for name, value in os.environ.items()
        if name in _OF_THE_CLUSTER or not name.startswith(tuple(dropped))
    }
