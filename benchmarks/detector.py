"""How often the phase detector is right on made-up curves.

The `development` shapes and seed are those that the detector was built on. The `fresh` ones were not looked at.
"""

import argparse
from collections import defaultdict

import numpy as np
from joblib import Parallel, delayed
from scipy import signal, special

from folscope.analysis.phases import transitions

LAST_STEP = 10_000
# Each rises from 0 to 1, fastest at 0, with about the logistic's speed there.
SHAPES = {
    "development": {"logistic": special.expit, "normal": lambda z: special.ndtr(z / 1.6)},
    "fresh": {
        "smoothstep": lambda z: (u := np.clip(z / 6 + 0.5, 0, 1)) ** 2 * (3 - 2 * u),
        "ramp": lambda z: np.clip(z / 4 + 0.5, 0, 1),
        "algebraic": lambda z: 0.5 + z / 2 / np.sqrt(4 + z**2),
    },
}
SEEDS = {"development": 1, "fresh": 2}


def grid(rng):
    """Log-spaced steps, sometimes uneven or with gaps."""
    steps = np.geomspace(1, LAST_STEP, rng.integers(70, 300))
    steps *= np.exp(rng.choice([0, 0.03]) * rng.standard_normal(len(steps)))
    return np.unique(np.rint(steps[rng.random(len(steps)) >= rng.choice([0, 0.15])]).clip(1))


def noise(rng, count, size):
    """AR(1), with a correlation of up to 0.8 from point to point. A quarter of the curves start calm."""
    rho = rng.uniform(0, 0.8)
    if rng.random() < 0.25:
        size *= np.clip((np.linspace(0, 1, count) - rng.uniform(0.1, 0.6)) * 6, 0.05, 1)
    return size * signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.standard_normal(count + 50))[50:]


def planted(rng, shape):
    """One to four transitions of 0.5 to 1.5, a fifth of them rises, under noise of 0.01 to 0.05."""
    steps, count = grid(rng), rng.integers(1, 5)
    while np.diff(places := np.sort(rng.uniform(2.3, 8.4, count))).min(initial=9) < 1.3:
        pass
    x = np.log(steps)
    values = 8 - rng.choice([0, 0.05]) * x + noise(rng, len(x), rng.uniform(0.01, 0.05))
    for place in places:
        values += rng.choice([-1, -1, -1, -1, 1]) * rng.uniform(0.5, 1.5) * shape((x - place) / rng.uniform(0.06, 0.2))
    return steps, values, np.exp(places)


def trial(suite, kind, number):
    rng = np.random.default_rng([SEEDS[suite], number, *kind.encode()])
    if kind in SHAPES[suite]:
        steps, values, truth = planted(rng, SHAPES[suite][kind])
        found = transitions(steps, values)
        right = len(found) == len(truth) and all(abs(np.log([t.step for t in found] / truth)) < np.log(1.25))
        nearest = [min(found, key=lambda t: abs(np.log(t.step / step)), default=None) for step in truth]
        covered = [t is not None and t.low <= step <= t.high for t, step in zip(nearest, truth, strict=True)]
        return {f"{kind}: right number, each within 25%": [right], f"{kind}: intervals that cover": covered}
    steps = grid(rng) if rng.random() < 0.7 else np.arange(10, LAST_STEP, 10)
    values = 2 + noise(rng, len(steps), rng.uniform(0.005, 0.05))
    if kind == "flat":
        return {"flat: any transition": [bool(transitions(steps, values))]}
    values += 6 * (1 + steps / rng.choice([0.01, 1, 10, 100])) ** -rng.uniform(0.1, 0.8)
    return {"power law: a staircase": [len(transitions(steps, values)) > 1]}


def rates(suite, curves, workers=1):
    outcomes = defaultdict(list)
    jobs = (delayed(trial)(suite, kind, n) for kind in [*SHAPES[suite], "flat", "power law"] for n in range(curves))
    for found in Parallel(workers)(jobs):
        for name, own in found.items():
            outcomes[name] += own
    return {name: float(np.mean(own)) for name, own in outcomes.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SHAPES, default="fresh")
    parser.add_argument("--curves", type=int, default=400, help="of each kind")
    parser.add_argument("--workers", type=int, default=-1)
    for name, rate in rates(**vars(parser.parse_args())).items():
        print(f"{name:45}{rate:7.1%}")
