"""Slurm's three commands as shell scripts. `benchmarks/slurm.py` tries the real ones."""

import os

import pytest

from folscope.experiments.sweeps import cluster

COMMANDS = {
    "sbatch": """
        for script; do :; done
        number=$(($(ls "$here" | grep -c '\\.flags$') + 1))
        printf '%s\\n' "$@" > "$here/$number.flags"
        env > "$here/$number.environment"
        [ -e "$here/hold" ] || SLURM_JOB_ID=$number sh "$script" >&2
        echo "$number;cluster"
    """,
    "squeue": 'touch "$here/queue"; head -n 1 "$here/queue"; sed -i.old 1d "$here/queue"',
    "sinfo": "echo 'cpu* (null)'; echo 'big gpu:h100:8'",
}


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    """A folder. A job runs at once, unless the file `hold` is there. Each squeue takes a line from the file `queue`."""
    folder = tmp_path_factory.mktemp("slurm")
    for name, script in COMMANDS.items():
        (folder / name).write_text(f'#!/bin/sh\nhere=$(dirname "$0")\n{script}\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cluster, "SECONDS_BETWEEN_POLLS", 0)
    return folder
