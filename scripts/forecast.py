"""Forecast what `paper-early` will find, from the two runs at the study's batch that sized it.

    python scripts/forecast.py

Each run's curves are interpolated at the preset's steps, given noise, and judged by the claims' own tests. Both runs
start from the weights of seed 0, so this shows what the detector can see, and not how far other seeds differ.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.analysis.verdicts import judge
from folscope.experiments.runs.run_config import schedule
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.store.sweep_folder import unpacked
from folscope.study.claims import thirteen

RESULTS = Path(__file__).resolve().parents[1] / "results"
PILOTS = ("paper-120", "paper-1000")
DRAWS = 10  # from each pilot
CLAIMS = [thirteen.early, thirteen.brackets_first, thirteen.brackets_dyck]
# Standard deviations in nats, by step. They are read from the differences between the two runs.
NOISE = {
    "dyck-1/loss": {0: 0.005, 40: 0.01, 60: 0.08, 120: 0.25},
    thirteen.BRACKETS: {0: 0.002, 40: 0.005, 120: 0.02},
    thirteen.CONNECTIVES: {0: 0.002, 40: 0.01, 120: 0.01},
}


def resampled(pilot: History, steps: list[int], rng: np.random.Generator) -> History:
    """Return the pilot as if it had been measured at these steps. Past its end, each curve stays level."""
    training = pilot.rows(probe="train", metric="loss")
    parts = [training, training.tail(1).assign(step=steps[-1])]
    for name, noise in NOISE.items():
        recorded, entry = pilot.curve(name).values, pilot.catalogue[name]
        trend = PchipInterpolator(recorded.index, recorded)(np.minimum(steps, recorded.index[-1]))
        values = trend + rng.normal(0, np.interp(steps, list(noise), list(noise.values())))
        labels = pilot.rows(probe=entry.probe, metric=entry.spec.metric, step=0, **entry.spec.where)
        parts += [labels.assign(step=step, value=value) for step, value in zip(steps, values, strict=True)]
    frame = pd.concat(parts, ignore_index=True)
    return History(pilot.name, pilot.info, frame[frame.step <= steps[-1]])


def forecast(pilot: History, preset: str, draws: int) -> Counter[tuple[str, str, str]]:
    """Count the draws by claim, reading and outcome."""
    config = load_sweep(preset, []).runs[0].config
    last = config.train.last_step
    steps = sorted({step for step in schedule(config, config.probes.cheap_points) if step < last} | {last})
    outcomes: Counter[tuple[str, str, str]] = Counter()
    for draw in range(draws):
        arm = Arm("main", [resampled(pilot, steps, np.random.default_rng(draw))])
        for judged in (judge(claim, [arm]) for claim in CLAIMS):
            for reading, evidence in judged.readings:
                outcomes[judged.name, reading, evidence.reason or ("holds" if evidence.effect else "fails")] += 1
    return outcomes


if __name__ == "__main__":
    for name in PILOTS:
        pilot = History.read(unpacked(RESULTS / f"{name}.zip") / "main-seed0")
        for (claim, reading, outcome), count in sorted(forecast(pilot, "paper-early", DRAWS).items()):
            print(f"From {name}: {claim} ({reading}), {count} of {DRAWS}: {outcome}")
