"""`folscope phases` on a log of 200 columns, against an earlier version. Its one argument is that checkout's src."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import FOLSCOPE

COLUMNS, ROWS = 200, 2000


def made_up_log():
    """Noisy declines with no, one or two transitions."""
    steps, rng = np.arange(1, ROWS + 1), np.random.default_rng(0)
    log = {"step": steps}
    for column in range(COLUMNS):
        values = 5 - 0.1 * np.log(steps) + rng.normal(0, 0.05, ROWS)
        for _ in range(column % 3):
            values -= rng.uniform(0.5, 2) * expit((np.log(steps) - rng.uniform(2.5, 7)) / 0.15)
        log[f"m{column}"] = values
    return pd.DataFrame(log).round(5)


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def timed_phases(log, environment):
    """Wall seconds, processor seconds and the output."""
    began, used = time.perf_counter(), children_seconds()
    done = subprocess.run([*FOLSCOPE, "phases", log], env=os.environ | environment, capture_output=True, check=True)
    return time.perf_counter() - began, children_seconds() - used, done.stdout.splitlines()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        made_up_log().to_csv(path, index=False)
        *before, expected = timed_phases(path, {"PYTHONPATH": sys.argv[1]})
        *now, lines = timed_phases(path, {})
    for clock, old, new in zip(["Wall", "Processor"], before, now, strict=True):
        print(f"{clock} time: {new:.1f} s against {old:.1f} s, {old / new:.2f} times as fast")
    print("The output is the same." if lines == expected else f"{len(set(lines) ^ set(expected))} lines differ.")
