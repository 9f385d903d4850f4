"""Known answers for `why` and for a grid's law: a planted cause, groups that are alike, and made-up grids."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import folscope
from folscope.analysis.laws import exponents

TINY = {
    "model.context": 16,
    "model.layers": 1,
    "model.tied": False,
    "model.embedding_scale": 1.0,
    "train.steps": 120,
    "train.stop_at": 60,
    "train.batch": 8,
    "train.rate": 0.01,
    "train.snapshots": 0,
    "train.checkpoint_every": 1000,
    "probes.cheap_points": 30,
    "probes.expensive": [],
}
LETTERS, DIGITS = "abcdefghij", "0123456789"


def pairs(rng, letters):
    """Each letter is followed by a digit of its own, and that is all there is to learn."""
    while True:
        yield "".join(letters[place] + DIGITS[place] for place in rng.choices(range(10), k=4))


def teacher(rng):
    return pairs(rng, LETTERS)


def other_pairs(rng):
    return pairs(rng, LETTERS.upper())


def decoy(rng):
    """The same letters and digits, never side by side."""
    while True:
        yield "".join(f"{rng.choice(LETTERS)}>{rng.choice(DIGITS)}" for _ in range(3))


def partners(subject):
    """The chance of a letter's digit among the digits, so that learning which tokens are frequent does not count."""
    texts = [letter + digit for letter in LETTERS for digit in DIGITS]
    chances = np.exp([-losses[-1] for losses in subject.token_losses(texts)]).reshape(10, 10)  # [letter, digit]
    yield folscope.Record("chance", np.mean(chances.diagonal() / chances.sum(1)))


def groups_found(sources, mix, groups, seed, corpus, orders):
    """The table of groups, for a run on equal parts of `mix`. Odd seeds have rows of whole examples."""
    settings = TINY | {f"sources.{name}": function for name, function in sources.items()}
    settings |= {"seed": seed, "train.stages": [{"mix": dict.fromkeys(mix, 1)}]}
    settings |= {"probes.cheap": [partners], "train.rows": ["windows", "examples"][seed % 2]}
    with tempfile.TemporaryDirectory() as folder:
        run = folscope.run("smoke", Path(folder, "run"), settings, corpus=corpus, report=False)
        found = run.why("partners/chance", Path(folder, "why"), groups=groups, orders=orders, probe=partners, jobs=1)
    return found.groups


def planted(seed, corpus, orders=5):
    """Whether the one source that teaches the pattern is ranked first."""
    sources = {"decoy": decoy, "teacher": teacher, "other": other_pairs}
    groups = groups_found(sources, [*sources, "corpus"], [*sources, "random"], seed, corpus, orders)
    return groups.group[0] == "teacher"


def halves(seed, corpus, orders=5):
    """Whether a cause is named among two random halves of the data, which is then a false alarm."""

    def half(rng):
        rng.seed(f"{seed}/{rng.random()}")  # each source has a seed of its own, and so has each trial
        streams = [teacher(rng), other_pairs(rng)]
        while True:
            yield next(rng.choice(streams))

    sources = {"first": half, "second": half}
    return bool((groups_found(sources, sources, (), seed, corpus, orders).verdict != "unclear").any())


def made_up_grid(number):
    """Whether each of two exponents lies in its interval, and the share of runs that never arrive.

    Runs have noise of their own, a seed has some in all its runs, and in half of the grids so has each setting.
    A grid is `lucky` if its settings' means have under half the variance about the law that the runs' noise predicts.
    """
    rng = np.random.default_rng(number)
    truth = {"width": rng.uniform(-0.8, 0.3), "batch": rng.uniform(-0.8, 0)}
    noise, of_seed = rng.uniform(0.03, 0.3), rng.normal(0, 0.05, 3)
    rows = []
    for width, batch in itertools.product([32, 64, 128, 256][: rng.integers(3, 5)], [4, 8, 16]):
        of_setting = rng.normal(0, noise / 2) if number % 2 else 0
        for seed in range(3):
            off = of_setting + of_seed[seed] + rng.normal(0, noise)
            step = 400 * (width / 64) ** truth["width"] * (batch / 8) ** truth["batch"] * np.exp(off)
            rows.append({"width": width, "batch": batch, "step": step})
    runs = pd.DataFrame(rows)
    means = np.log(runs.step).groupby([runs.width, runs.batch]).mean().reset_index()
    design = np.column_stack([np.ones(len(means)), np.log(means.width), np.log(means.batch)])
    scatter = np.linalg.lstsq(design, means.step)[1][0] / (len(means) - 3)
    end = runs.step.quantile(rng.uniform(0.65, 0.95))
    runs = runs.assign(is_bound=runs.step > end, step=runs.step.clip(upper=end))
    fitted = exponents(runs.assign(tokens=runs.step * runs.batch), list(truth)).query("outcome == 'step'")
    covered = {row.setting: row.low <= truth[row.setting] <= row.high for row in fitted.itertuples()}
    return covered | {"never arrive": runs.is_bound.mean(), "lucky": scatter < noise**2 / 3 / 2}


def tiny_corpus(folder):
    settings = {"corpus.vocabulary": 320, "train.stop_at": 0, "probes.cheap_points": 0}
    return folscope.run("smoke", folder, settings | {"probes.expensive_points": 0}, report=False).path / "corpus"


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--planted", type=int, default=10)
    options.add_argument("--halves", type=int, default=50)
    options.add_argument("--workers", type=int, default=-1)
    asked = options.parse_args()
    pool = Parallel(asked.workers)
    with tempfile.TemporaryDirectory() as folder:
        corpus = tiny_corpus(Path(folder, "corpus"))
        first = sum(pool(delayed(planted)(seed, corpus) for seed in range(asked.planted)))
        print(f"The planted cause is ranked first in {first} of {asked.planted} seeds.", flush=True)
        alarms = sum(pool(delayed(halves)(seed, corpus) for seed in range(asked.halves)))
        print(f"Among random halves, a cause is named in {alarms} of {asked.halves} trials.")


if __name__ == "__main__":
    main()
