"""Presets from start to report, on every core, against another checkout of folscope.

python benchmarks/whole_runs.py ../other-checkout prover laptop --out runs/timed
"""

import argparse
import os
from pathlib import Path

from timing import processor, usage


def timed(title, *arguments, source=None):
    used = usage(*arguments, environment=os.environ | ({"PYTHONPATH": str(source)} if source else {}))
    print(f"{title}: {used.seconds:.0f} s, {used.gigabytes:.2f} GB", flush=True)
    return used.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    given = parser.parse_args()
    given.out.mkdir(parents=True)
    print(processor())
    for preset in given.presets:
        source = given.other.resolve() / "src"
        theirs = timed(f"{preset}, there", "run", preset, "--out", given.out / f"other-{preset}", source=source)
        ours = timed(f"{preset}, here", "run", preset, "--out", given.out / preset)
        print(f"{preset} takes {ours / theirs:.2f} of the other's time")
