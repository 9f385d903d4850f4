"""Families of made-up curves, with the truth about each.

The `development` shapes and seed are those that the detector was built on. The `fresh` ones are for measuring it.
"""

from typing import NamedTuple

import numpy as np
from scipy import signal, special, stats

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
LOPSIDED = {
    "development": [
        lambda z: np.exp(-np.exp(-np.clip(z, -20, None) / 1.5)),
        lambda z: stats.lognorm.cdf(z + 3, 0.7, scale=4),
    ],
    "fresh": [lambda z: stats.gamma.cdf(z + 2, 2, scale=1.6), lambda z: stats.fisk.cdf(z + 2, 2.5, scale=3)],
}
PYTHIAS_STEPS = np.array([*2 ** np.arange(10), 1000, *range(3000, 150_000, 10_000)], float)


class MadeUp(NamedTuple):
    steps: np.ndarray
    values: np.ndarray
    truth: np.ndarray  # the step of each transition
    errors: np.ndarray | None = None


def grid(rng):
    """Log-spaced steps, sometimes uneven or with gaps."""
    steps = np.geomspace(1, LAST_STEP, rng.integers(70, 300))
    steps *= np.exp(rng.choice([0, 0.03]) * rng.standard_normal(len(steps)))
    return np.unique(np.rint(steps[rng.random(len(steps)) >= rng.choice([0, 0.15])]).clip(1))


def any_grid(rng):
    return grid(rng) if rng.random() < 0.7 else np.arange(10.0, LAST_STEP, 10)


def noise(rng, count, size, most_correlation=0.8):
    """AR(1). A quarter of the curves start calm."""
    rho = rng.uniform(0, most_correlation)
    if rng.random() < 0.25:
        size = size * np.clip((np.linspace(0, 1, count) - rng.uniform(0.1, 0.6)) * 6, 0.05, 1)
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
    return MadeUp(steps, values, np.exp(places))


def _one_of(rng, shapes):
    shapes = list(shapes.values()) if isinstance(shapes, dict) else shapes
    return shapes[rng.integers(len(shapes))]


def _middle(shape):
    """The centre of the part that moves at over half its top speed."""
    z = np.linspace(-20, 20, 4001)
    speed = np.gradient(shape(z))
    return z[speed > speed.max() / 2][[0, -1]].mean()


def flat(rng, suite):
    steps = any_grid(rng)
    return MadeUp(steps, 2 + noise(rng, len(steps), rng.uniform(0.005, 0.05)), np.array([]))


def power_law(rng, suite):
    """Against log step it may have one fastest stretch, whose place is not scored."""
    steps, values, *_ = flat(rng, suite)
    values += 6 * (1 + steps / rng.choice([0.01, 1, 10, 100])) ** -rng.uniform(0.1, 0.8)
    return MadeUp(steps, values, np.array([np.nan]))


def lopsided(rng, suite):
    steps, shape = grid(rng), _one_of(rng, LOPSIDED[suite])
    place, width = rng.uniform(3, 6), rng.uniform(0.1, 0.35)
    values = shape((np.log(steps) - place) / width) + noise(rng, len(steps), rng.uniform(0.002, 0.03))
    return MadeUp(steps, values, np.exp([place + width * _middle(shape)]))


def sparse(rng, suite):
    """A lopsided rise at the 26 steps of Pythia's published evaluations."""
    shape, place, width = _one_of(rng, LOPSIDED[suite]), rng.uniform(5, 8.5), rng.uniform(0.15, 0.45)
    values = 0.2 + 0.7 * shape((np.log(PYTHIAS_STEPS) - place) / width)
    values += noise(rng, len(values), rng.uniform(0.002, 0.015), 0.5)
    return MadeUp(PYTHIAS_STEPS, values, np.exp([place + width * _middle(shape)]))


def growing_noise(rng, suite):
    """An accuracy whose noise is in proportion to it. Half of the curves collapse later."""
    steps, shape = np.arange(100.0, 30_001, 100), _one_of(rng, SHAPES[suite])
    places = rng.uniform(6.5, 7.8) + np.array([0, rng.uniform(1.1, 1.8)])[: rng.integers(1, 3)]
    values = sum(
        sign * shape((np.log(steps) - place) / rng.uniform(0.06, 0.14))
        for sign, place in zip((1, -1), places, strict=False)
    )
    values = 0.8 * values + (0.02 + abs(values)) * noise(rng, len(steps), rng.uniform(0.03, 0.12), 0.5)
    return MadeUp(steps, values, np.exp(places))


def spikes(rng, suite):
    """One fall, and up to four spikes that die away within a few points."""
    steps, place = any_grid(rng), rng.uniform(4.5, 7.5)
    values = 4 - _one_of(rng, SHAPES[suite])((np.log(steps) - place) / rng.uniform(0.08, 0.2))
    jumps = np.zeros(len(steps))
    jumps[rng.integers(len(steps) // 4, len(steps) - 8, rng.integers(1, 5))] = rng.uniform(0.5, 3)
    values += signal.lfilter([1], [1, -rng.uniform(0, 0.4)], jumps) + noise(rng, len(steps), rng.uniform(0.01, 0.04))
    return MadeUp(steps, values, np.exp([place]))


def close(rng, suite, factor=None):
    """Two falls of 1, a factor of 1.5 to 4 apart."""
    steps, shape, factor = grid(rng), _one_of(rng, SHAPES[suite]), factor or np.exp(rng.uniform(0.4, 1.4))
    places = rng.uniform(3.5, 6.5) + np.log([1, factor])
    values = 5 + noise(rng, len(steps), rng.uniform(0.01, 0.05))
    for place in places:
        values -= shape((np.log(steps) - place) / rng.uniform(0.05, 0.1))
    return MadeUp(steps, values, np.exp(places))


def faint(rng, suite, size=None):
    """One fall of 2 to 10 times the noise."""
    steps, place, size = grid(rng), rng.uniform(3, 7.5), size or rng.uniform(2, 10)
    values = noise(rng, len(steps), 1.0) - size * _one_of(rng, SHAPES[suite])(
        (np.log(steps) - place) / rng.uniform(0.06, 0.2)
    )
    return MadeUp(steps, values, np.exp([place]))


def early(rng, suite):
    """One change between the second and fourth of 30 to 300 evenly spaced steps, in a log that has step 0."""
    steps, place = 10.0 * np.arange(rng.integers(30, 300)), rng.uniform(20, 40)
    values = _one_of(rng, SHAPES[suite])(np.log(steps.clip(1e-9) / place) / rng.uniform(0.1, 0.3))
    return MadeUp(steps, values + noise(rng, len(steps), rng.uniform(0.001, 0.02), 0.5), np.array([place]))


def late(rng, suite):
    """A noisy rise that ends shortly before the log does."""
    steps, width = np.arange(25.0, 2001, 25), rng.uniform(0.04, 0.08)
    place = np.log(steps[-1]) - rng.uniform(6, 10) * width
    values = _one_of(rng, SHAPES[suite])((np.log(steps) - place) / width)
    return MadeUp(steps, values + noise(rng, len(steps), rng.uniform(0.03, 0.15), 0.5), np.exp([place]))


def outliers(rng, suite):
    """Flat from step 0, with heavy-tailed noise, and up to a tenth of the points far too low."""
    steps = 25.0 * np.arange(rng.integers(30, 150))
    drops = (rng.random(len(steps)) < rng.uniform(0, 0.1)) * rng.uniform(0, 0.7, len(steps))
    return MadeUp(steps, 0.9 + 0.005 * rng.standard_t(3, len(steps)) - drops, np.array([]))


def ten_examples(rng, suite):
    """An accuracy on ten examples, each learned at its own step. The truth is the middle for all such examples."""
    steps, place, width = grid(rng), rng.uniform(3.5, 6.5), rng.uniform(0.1, 0.3)
    learned = rng.logistic(place, width, (10, 1))
    accuracy = (np.log(steps) + rng.normal(0, width / 2, (10, len(steps))) > learned).mean(0)
    return MadeUp(steps, accuracy, np.exp([place]), errors=np.sqrt(accuracy * (1 - accuracy) / 9))


def background(rng):
    """Steps, and a function that draws values for them: a level, a line or a power law, at times with a fall in it."""
    steps = PYTHIAS_STEPS if rng.random() < 0.15 else any_grid(rng)
    x, rho, size = np.log(steps), rng.uniform(0, 0.8), rng.choice([0.003, 0.03])
    mean = [0 * x, -0.02 * x, -0.1 * x, 3 * (1 + steps / 10) ** -0.3][rng.integers(4)]
    mean = mean - rng.choice([0, 0, 1]) * special.expit((x - rng.uniform(4, 7)) / 0.15)

    def draw():
        return mean + size * signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.standard_normal(len(x) + 50))[50:]

    return steps, draw


def families(suite):
    steps = {name: lambda rng, _, shape=shape: planted(rng, shape) for name, shape in SHAPES[suite].items()}
    others = [
        flat,
        power_law,
        lopsided,
        sparse,
        growing_noise,
        spikes,
        close,
        faint,
        early,
        late,
        outliers,
        ten_examples,
    ]
    return steps | {family.__name__.replace("_", " "): family for family in others}
