"""The time and memory that `folscope phases` takes on a log of a million rows, in each of three formats."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import usage

ROWS = 1_000_000

if __name__ == "__main__":
    steps, rng = np.arange(1, ROWS + 1), np.random.default_rng(0)
    loss = 5 - 2 * expit(np.log(steps / 20_000) / 0.2) + rng.normal(0, 0.1, ROWS)
    log = pd.DataFrame({"step": steps, "loss": loss, "accuracy": 1 / loss, "lr": np.minimum(1, steps / 1000)}).round(5)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log.to_csv(folder / "log.csv", index=False)
        log.to_json(folder / "log.jsonl", orient="records", lines=True)
        (folder / "log.txt").write_text(
            "".join(f"step:{a} loss:{b} accuracy:{c} lr:{d}\n" for _, a, b, c, d in log.itertuples())
        )
        for path in sorted(folder.iterdir()):
            used = usage("phases", path)
            print(f"{path.name}: {used.seconds:.1f} s, {used.gigabytes:.2f} GB", flush=True)
