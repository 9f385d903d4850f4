"""A sweep of tiny runs on a real one-node Slurm, with a job that is cancelled and one that is suspended and requeued.

It starts its own munged, slurmctld and slurmd, without accounting, and stops them. Run it as root on a spare Linux
machine that has Debian's slurm-wlm, in a network namespace of its own, so that they listen on nothing but loopback:

    unshare --net python benchmarks/slurm.py
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
from timing import FOLSCOPE

import folscope

CONFIG = """
ClusterName=trial
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=120
NodeName={host} NodeAddr=127.0.0.1 CPUs=3
PartitionName=trial Nodes={host} Default=YES
"""
# The probe holds a run at some step for as long as a file is there, so that Slurm acts on it in the midst of training.
PROBE = """
import os, pathlib, time

def pause(subject):
    hold = pathlib.Path(__file__).with_name(os.environ.get("SLURM_JOB_NAME", "none"))
    if 0 < subject.step < 30 and hold.exists():
        hold.write_text(os.environ["SLURM_JOB_ID"])
        while hold.exists():
            time.sleep(0.2)
    yield from ()
"""
SWEEP = """
extends = "smoke"
seeds = 3
probes = { cheap = ["loss", "probe.py:pause"], cheap_points = 4, expensive = [] }
slurm = { minutes = 20 }
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(condition, what):
    give_up = time.monotonic() + 600
    while not condition():
        if time.monotonic() > give_up:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.5)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def cluster(folder):
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        sys.exit(__doc__)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)  # or glibc resolves no IPv4 name
    (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as daemons:
        daemons.enter_context(running("munged", "--foreground", f"--socket={folder}/munge.socket", *files))
        wait_for((folder / "munge.socket").exists, "munged")
        for daemon in ("slurmctld", "slurmd"):
            log = daemons.enter_context((folder / f"{daemon}.log").open("w"))
            daemons.enter_context(running(daemon, "-D", stdout=log, stderr=log))
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", "the node")
        yield


def records(sweep):
    return folscope.open_sweep(sweep).metrics().query("metric != 'tokens_per_second'").reset_index(drop=True)


def trial(folder):
    (folder / "probe.py").write_text(PROBE)
    (folder / "sweep.toml").write_text(SWEEP)
    out = folder / "100%j"
    command = [*FOLSCOPE, "sweep", folder / "sweep.toml", "--no-report", "--out"]
    holds = [folder / f"folscope-main-seed{seed}" for seed in (0, 1)]
    for hold in holds:
        hold.touch()

    with running(*command, out, "--slurm") as sweep:
        wait_for(lambda: all(hold.read_text() for hold in holds), "two runs to train")
        cancelled, requeued = (hold.read_text() for hold in holds)
        slurm("scontrol", "suspend", requeued)
        slurm("scancel", cancelled)
        time.sleep(2)
        holds[0].unlink()
        time.sleep(25)
        assert slurm("squeue", "--noheader", "--format=%T", f"--jobs={requeued}") == "SUSPENDED"
        assert sweep.poll() is None, "a suspended job was taken for finished"
        slurm("scontrol", "resume", requeued)
        slurm("scontrol", "requeue", requeued)
        time.sleep(2)
        holds[1].unlink()
        wait_for(lambda: slurm("squeue", "--noheader", "--format=%T", f"--jobs={requeued}") == "PENDING", "the requeue")
        slurm("scontrol", "update", f"JobId={requeued}", "StartTime=now")
        assert sweep.wait() == 1, "the cancelled job was not reported"
    for seed in (0, 1):
        assert "Saved at step" in (out / f"logs/main-seed{seed}.log").read_text(), "a run did not save at its SIGTERM"
    assert [run.steps[-1] == 30 for run in folscope.open_sweep(out).runs] == [False, True, True]

    subprocess.run([*command, out, "--slurm"], check=True)
    assert len(list(out.glob("slurm/*.exit"))) == 4, "only the cancelled job should have been submitted again"
    subprocess.run([*command, folder / "here"], check=True)
    pd.testing.assert_frame_equal(records(out), records(folder / "here"), check_exact=True)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary).chmod(0o755)  # munged insists that its socket can be reached
        with cluster(Path(temporary)):
            trial(Path(temporary))
    print("The records are those of an unbroken sweep on this machine.")
