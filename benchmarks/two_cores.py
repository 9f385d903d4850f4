"""One whole run of `laptop` on two cores, against two runs side by side on one core each. It takes about 11 minutes."""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

from timing import FOLSCOPE, usage


def side_by_side(out, seeds):
    """They share the first run's corpus seed, as a sweep's runs do, but each builds its own copy."""
    began, one_core = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
    commands = [
        ["run", "laptop", "--out", out / f"seed{seed}", f"--set=seed={seed}", "--set=corpus.seed=0"] for seed in seeds
    ]
    runs = [subprocess.Popen([*FOLSCOPE, *command], env=one_core, stdout=subprocess.DEVNULL) for command in commands]
    codes = [run.wait() for run in runs]
    if any(codes):
        raise SystemExit("A run failed.")
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/two-cores"), help="a new folder, which gets three seeds")
    out = parser.parse_args().out
    out.mkdir(parents=True)
    alone = usage("run", "laptop", "--out", out / "seed0")
    timings = json.loads((out / "seed0/run.json").read_bytes())["seconds"].values()
    probing = sum(timing["first"] + timing["later"] for timing in timings)
    print(
        f"Two cores: {alone.seconds:.0f} s, {alone.gigabytes:.2f} GB, {probing / alone.seconds:.1%} in probes",
        flush=True,
    )
    together = side_by_side(out, [1, 2])
    print(f"Side by side: {together:.0f} s. One run has {together / 2 / alone.seconds:.0%} of their joint speed")
