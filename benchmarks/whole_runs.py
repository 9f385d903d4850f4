"""Whole commands on every core, against an earlier commit: `laptop`, `why` on it, and `prover`. About 20 minutes.

git worktree add ../earlier 9b2b9cf
python benchmarks/whole_runs.py ../earlier --out runs/timed
"""

import argparse
import os
from pathlib import Path

from timing import processor, usage

import folscope

QUESTION = ["--curve", "conclusions/accuracy/MP", "--group", "MT"]


def timed(title, *arguments, source=None):
    used = usage(*arguments, environment=os.environ | ({"PYTHONPATH": str(source)} if source else {}))
    print(f"{title}: {used.seconds:.0f} s, {used.gigabytes:.2f} GB", flush=True)
    return used.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="a checkout of the earlier commit")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--orders", default="5", help="for why")
    parser.add_argument("--seed", default="0", help="for prover")
    given = parser.parse_args()
    out, earlier = given.out, given.earlier.resolve() / "src"
    out.mkdir(parents=True)
    print(processor())

    prover = timed("prover", "run", "prover", "--out", out / "prover", f"--set=seed={given.seed}")
    before = timed("laptop, earlier", "run", "laptop", "--out", out / "earlier", source=earlier)
    now = timed("laptop", "run", "laptop", "--out", out / "laptop")
    print(f"laptop is {before / now:.2f} times as fast. prover takes {prover / now:.2f} times as long as it")
    accuracies = [("earlier", "conclusions/correct"), ("laptop", "conclusions/accuracy")]
    print(
        "  correct conclusions:", *(f"{run} {folscope.Run(out / run).curve(name).last:.1%}" for run, name in accuracies)
    )

    why = [*QUESTION, "--orders", given.orders]
    before = timed("why, earlier", "why", out / "earlier", *why, "--out", out / "earlier-why", source=earlier)
    now = timed("why", "why", out / "laptop", *why, "--out", out / "why")
    print(f"why takes {now / before:.2f} of its earlier time")
