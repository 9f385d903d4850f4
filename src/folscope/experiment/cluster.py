"""Runs carried out on a Slurm cluster."""

import importlib.util
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from folscope.errors import InputError
from folscope.experiment.launch import Job
from folscope.experiment.sweep_config import Slurm
from folscope.progress import say
from folscope.store.files import read_json, write_json

_SUBMITTED = "submitted.json"  # each run's latest job


def require_slurm() -> None:
    if not importlib.util.find_spec("submitit"):
        raise InputError('--slurm needs the slurm extra: pip install ".[slurm]"')
    if not shutil.which("sbatch"):
        raise InputError("--slurm: there is no sbatch command here. Run this on a login node.")


def on_node(job: Job, gpus: int) -> int:
    """submitit ignores SIGTERM, so it is passed on to the run, which then saves."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={gpus}"]
    torchrun += ["--signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR2"]  # the last is submitit's warning
    process = job.start({}, torchrun if gpus > 1 else ())
    handler = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    try:
        return process.wait()
    finally:  # submitit raises here shortly before the time limit
        process.terminate()
        process.wait()
        signal.signal(signal.SIGTERM, handler)


def on_slurm(jobs: Sequence[Job], slurm: Slurm, folder: Path) -> list[str]:
    """One job array. This waits for it, and for the jobs of an earlier command that are still queued or running."""
    import submitit
    from submitit.core.utils import UncompletedJobError

    if slurm.gpus > 1 and any(job.payload for job in jobs):
        raise InputError("A run on several GPUs cannot be given Python functions. Name them as FILE.py:function.")
    ids: dict[str, str] = read_json(folder / _SUBMITTED) if (folder / _SUBMITTED).exists() else {}
    queued = _queued() if ids else set()
    handles: dict[str, Any] = {
        job.name: submitit.SlurmJob(folder, ids[job.name]) for job in jobs if ids.get(job.name) in queued
    }
    if handles:
        say(f"Still queued or running: {', '.join(handles)}.")
    if new := [job for job in jobs if job.name not in handles]:
        handles |= {job.name: handle for job, handle in zip(new, _submit(new, slurm, folder), strict=True)}
        write_json(folder / _SUBMITTED, ids | {name: handle.job_id for name, handle in handles.items()})
        say(f"Submitted to Slurm: {', '.join(handles[job.name].job_id for job in new)}.")
        if not slurm.gpus:
            say("They will train on CPUs. For a GPU each, cancel them and add --set slurm.gpus=1.")

    failures = []
    for job in jobs:
        try:
            finished = handles[job.name].result() == 0
        except UncompletedJobError:
            finished = False
        if not finished:
            failures.append(job.failure())
        say(f"{job.name} finished." if finished else failures[-1])
    return failures


def _queued() -> set[str]:
    """The user's jobs that have not ended, with each element of an array on its own."""
    listing = subprocess.run(["squeue", "--me", "--array", "--noheader", "--format=%i"], capture_output=True, text=True)
    if listing.returncode:
        raise InputError(f"squeue could not say which jobs are still running: {listing.stderr.strip()}")
    return set(listing.stdout.split())


def _submit(jobs: Sequence[Job], slurm: Slurm, folder: Path) -> list[Any]:
    import submitit
    from submitit.core.utils import FailedJobError

    asked = {
        "partition": slurm.partition,
        "account": slurm.account,
        "gpus_per_node": slurm.gpus,
        "mem": slurm.memory_gb and f"{slurm.memory_gb}G",
        "time": slurm.minutes,
        "cpus_per_task": slurm.cpus,
    }
    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(job_name="folscope", **{key: value for key, value in asked.items() if value})
    try:
        return executor.map_array(on_node, jobs, [slurm.gpus] * len(jobs))
    except FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {error}") from None
