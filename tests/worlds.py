"""Made-up records of a world in which each of the study's claims holds, with a dial for each clause."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.store.records import SCHEMA
from folscope.store.run_info import Trained

STEPS = np.unique([0, *np.geomspace(1, 10_000, 90).round()]).astype(int)
NEVER = 1e9


@dataclass(frozen=True)
class World:
    learns: bool = True
    folio_follows: bool = True
    folio_trigram: float = 5  # uniform is 7
    validation_follows: bool = True
    folio_moves: tuple = ()  # each a step and a change, beyond those of training loss
    held_out_slope: float = 0  # for each log step
    dyck_falls: tuple = (15, 60, 500, 3000)
    dyck_rises: tuple = ()
    dyck_noise: float = 0.004
    normalised_dyck: float = 0.5  # at the end. Uniform is 0.8
    late_drop_stays: float = 0
    inverts: tuple = (500, NEVER)
    gap_wander: float = 0  # from step to step, beyond what the standard errors say
    bracket_falls: tuple = (15, 60)
    connective_falls: tuple = (200,)
    held_out_rises: tuple = (500,)
    copying: tuple = (50, 0)  # the step and the layer
    prefix_matching: tuple = (2000, 1)
    qk_positivity: tuple = (2000, 1)
    dyck_shift: float = 0
    stop_at: int | None = None
    noisy_from: float | None = None  # the step from which the gradient's noise exceeds the batch
    source: str | None = None  # a kind that it trains on
    slower: float = 1


@cache
def made_up(world, seed=0):
    rng, rows = np.random.default_rng(seed), []
    delay = world.slower * np.exp(rng.normal(0, 0.03))
    origin = 100 if world.source == "prose" else 0

    def at(*places):
        return sum(expit(np.log((STEPS + 1e-9) / place / delay) / 0.1) for place in places)

    def add(probe, metric, values, noise=0.004, **labels):
        values = values + rng.normal(0, noise, len(STEPS))
        rows.append(
            pd.DataFrame(
                {"step": STEPS + origin, "probe": probe, "metric": metric, "value": values, "stderr": 0.01} | labels
            )
        )

    def add_baseline(probe, metric, value, test_set):
        rows.append(
            pd.DataFrame({"step": [0], "probe": f"{probe}-baseline", "metric": metric, "value": value, "set": test_set})
        )

    training = 7 - 2 * at(15, 60) * (1 if world.learns else 0.05)
    add("train", "loss", training)
    add("loss", "loss", training if world.validation_follows else 14 - training, set="validation")
    folio = training + 1 + sum(change * at(step) for step, change in world.folio_moves)
    add("loss", "loss", folio if world.folio_follows else 14 - training, set="folio")
    add_baseline("loss", "uniform_loss", 7, "folio")
    add_baseline("loss", "trigram_loss", world.folio_trigram, "folio")
    held_out = 5 - at(15, 60) + at(*world.held_out_rises) + world.held_out_slope * np.log1p(STEPS)
    add("loss", "normalised_loss", held_out, set="held-out")
    for symbol in "()∧∨":
        falls = world.bracket_falls if symbol in "()" else world.connective_falls
        add("loss", "normalised_loss", 4 - at(*falls), set="validation", symbol=symbol)
    is_inverted = (world.inverts[0] <= STEPS) & (world.inverts[1] > STEPS)
    wander = rng.normal(0, world.dyck_noise, len(STEPS))
    slope = 0.02 * np.where(is_inverted, -1, 1) + np.random.default_rng([seed, 1]).normal(
        0, world.gap_wander, len(STEPS)
    )
    for depth in range(1, 8):
        by_depth = slope * (depth - 4) + world.dyck_shift + wander
        add("dyck", "loss", 7 - at(*world.dyck_falls) + at(*world.dyck_rises) + by_depth, set=f"dyck-1-{depth}")
        late = world.late_drop_stays * (1 - at(world.dyck_falls[-1]))
        add("dyck", "normalised_loss", world.normalised_dyck + late + by_depth, set=f"dyck-1-{depth}")
        add_baseline("dyck", "uniform_normalised_loss", 0.8, f"dyck-1-{depth}")
    circuits = {
        "ov_positivity": world.copying,
        "prefix_matching": world.prefix_matching,
        "qk_positivity": world.qk_positivity,
    }
    for metric, (step, layer) in circuits.items():
        for each in (0, 1):
            add("circuits", metric, 0.9 * at(step if each == layer else NEVER), layer=each, head=0)
    if world.noisy_from:
        add("train", "gradient_signal", 1.0, noise=0)
        add("train", "gradient_noise", np.where(world.noisy_from <= STEPS, 1.5, 0.5), noise=0)

    frame = pd.concat(rows, ignore_index=True).reindex(columns=SCHEMA.names)
    frame = frame[frame.step <= (world.stop_at or NEVER)].astype({"step": int, "layer": "Int64", "head": "Int64"})
    stop_at = world.stop_at and int(frame.step.max())
    config = {
        "train": {"steps": 10_000 + origin, "warmup": 1000, "stop_at": stop_at},
        "model": {"layers": 2, "heads": 1, "context": 1024, "positions": "learned"},
    }
    identity = {"seed": seed, "sources": {"other": {"kind": world.source}} if world.source else {}}
    corpus = {"fingerprint": "", "path": ""}
    info = Trained(
        identity=identity, config=config, corpus=corpus, sources={}, curriculum=[], origin=origin, tokens_per_step=2048
    )
    info.parameters = 1000
    return History(f"seed{seed}", info, frame)


def arm(world, seeds=range(5), name="main"):
    return Arm(name, [made_up(world, seed) for seed in seeds])


def cut_short(run, step):
    """As if it had diverged there."""
    return History(run.name, run.info, run.frame[run.frame.step < step])
