"""Kill a run with SIGKILL at random moments, then compare it bit for bit with an unbroken one."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import folscope

STEPS_A_KILL = 30


def in_new_interpreter(*arguments):
    return subprocess.Popen([sys.executable, "-m", "folscope", *arguments], stderr=subprocess.DEVNULL)


def command(out, steps):
    """With a checkpoint at every other step, much of the time goes on saving."""
    settings = [f"train.steps={steps}", "train.checkpoint_every=2", "model.dropout=0.1", "probes.cheap_points=12"]
    settings += ["probes.expensive=samples", "eval.dyck_types=1", "eval.examples=8", "eval.per_rule=1"]
    settings += ["eval.without=new-names,new-schemas,harder"]
    return ["run", "smoke", "--no-report", "--out", out, *(f"--set={setting}" for setting in settings)]


def saved_step(out):
    return max((int(path.name[:8]) for path in out.glob("checkpoints/[0-9]*")), default=-1)


def kill_once(out, steps, rng, start, during_save):
    """Returns whether a file was half written at the moment of the kill."""
    target = saved_step(out) + rng.randint(1, STEPS_A_KILL // 2)
    process = start(*command(out, steps))
    while saved_step(out) < target and process.poll() is None:
        time.sleep(0.002)
    time.sleep(rng.random() / 20)
    while during_save and not any(out.glob("checkpoints/.*.partial")) and process.poll() is None:
        pass
    process.kill()
    if process.wait() != -9:
        raise RuntimeError("the run ended before it could be killed")
    return any(out.rglob(".*.partial"))


def differences(one, other):
    tables = [folscope.open_run(run).metrics().query("metric != 'tokens_per_second'") for run in (one, other)]
    files = [
        {
            path.relative_to(run): path.read_bytes()
            for kind in ("snapshots", "tokens")
            for path in (run / kind).rglob("[0-9]*")
        }
        | {"checkpoint": max(run.glob("checkpoints/[0-9]*")).name}
        for run in (one, other)
    ]
    unequal = [str(name) for name in files[0].keys() | files[1].keys() if files[0].get(name) != files[1].get(name)]
    return unequal if tables[0].equals(tables[1]) else [*unequal, "records"]


def finish(out, steps, start):
    if code := start(*command(out, steps)).wait():
        raise RuntimeError(f"the run ended with code {code}")


def trial(folder, kills, start=in_new_interpreter):
    rng, steps = random.Random(0), STEPS_A_KILL * (kills + 1)
    finish(folder / "unbroken", steps, start)
    torn = sum(kill_once(folder / "killed", steps, rng, start, during_save=number % 2 == 0) for number in range(kills))
    finish(folder / "killed", steps, start)
    return torn, differences(folder / "unbroken", folder / "killed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        torn, unequal = trial(Path(folder), kills)
    print(f"{kills} kills, {torn} of them inside a write. Differences: {', '.join(unequal) or 'none'}.")
    sys.exit(bool(unequal))
