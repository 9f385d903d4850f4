"""Time and private memory at ten times the size: the build, the audit, training and the report."""

import tempfile
from pathlib import Path

from timing import usage


def measured(folder, times):
    corpus, run, long = (folder / f"{name}{times}" for name in ("corpus", "run", "long"))
    briefly = [
        "--corpus",
        corpus,
        "--no-report",
        "--set=train.steps=200",
        "--set=probes.cheap_points=2",
        "--set=probes.expensive_points=0",
    ]
    found = {
        "build, 20M and 200M tokens": usage(
            "corpus",
            "build",
            "smoke",
            "--out",
            corpus,
            f"--set=corpus.tokens={20_000_000 * times}",
            "--set=corpus.workers=2",
        ),
        "audit, 1,000 and 10,000 proofs": usage("corpus", "audit", corpus, "--sample", 1000 * times),
        "200 steps of training on each": usage("run", "laptop", "--out", run, *briefly),
    }
    usage(
        "run",
        "smoke",
        "--out",
        long,
        "--no-report",
        f"--set=train.steps={100 * times}",
        f"--set=probes.cheap_points={20 * times}",
    )
    return found | {"report, 20 and 200 measured steps": usage("report", long)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        small, large = (measured(Path(name), times) for times in (1, 10))
    for work, (one, ten) in zip(small, zip(small.values(), large.values(), strict=True), strict=True):
        print(f"{work}: {one.seconds:.1f} and {ten.seconds:.1f} s (×{ten.seconds / one.seconds:.2f}),", end=" ")
        print(f"{one.gigabytes:.2f} and {ten.gigabytes:.2f} GB (×{ten.gigabytes / one.gigabytes:.2f})")
