"""How often the detector is right on made-up curves, and how well it agrees with itself on a run's real ones."""

import argparse
from functools import partial

import made_up_curves as curves
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import folscope
from folscope.detector import sensitivity
from folscope.detector.phases import Detection
from folscope.detector.points import points_of

SEEDS = {"development": 1, "fresh": 2}
NEAR = np.log(1.25)


def trial(make, suite, name, number):
    curve = make(np.random.default_rng([SEEDS[suite], number, *name.encode()]), suite)
    found = folscope.transitions(curve.steps, curve.values)
    known = curve.truth[np.isfinite(curve.truth)]
    nearest = [min(found, key=lambda one: abs(np.log(one.step / step))) for step in known] if found else []
    misses = [abs(np.log(one.step / step)) for one, step in zip(nearest, known, strict=False)]
    # Where two steps were taken for one, neither was found.
    pairs = [(one, step) for one, step in zip(nearest, known, strict=False) if len(found) >= len(known)]
    return {
        "right": len(found) == len(curve.truth) and all(miss < NEAR for miss in misses),
        "right number": len(found) == len(curve.truth),
        "invented": len(found) > len(curve.truth),
        "covered": [one.low <= step <= one.high for one, step in pairs],
        "width": [one.high / one.low for one, _ in pairs],
    }


def summary(make, suite, name, count, workers):
    trials = pd.DataFrame(Parallel(workers)(delayed(trial)(make, suite, name, number) for number in range(count)))
    covered, widths = (trials[column].explode().dropna().astype(float) for column in ("covered", "width"))
    return trials[["right", "right number", "invented"]].mean().to_dict() | {
        "covered": covered.mean(),
        "width": widths.median(),
    }


def rates(suite, count, workers=1):
    """`right`: the right number, each within 25% of its step. `invented`: more than there are. `width`: high / low."""
    rows = {name: summary(make, suite, name, count, workers) for name, make in curves.families(suite).items()}
    return pd.DataFrame(rows).T


def found_at_its_smallest_step(suite, number):
    """The stated size is planted in a new draw of the same noise, somewhere that the statement covers."""
    rng = np.random.default_rng([SEEDS[suite], number])
    steps, rho, trend = curves.grid(rng), rng.uniform(0, 0.8), rng.choice([0.02, 0.1])

    def draw():
        white = np.sqrt(1 - rho**2) * rng.standard_normal(len(steps) + 50)
        return 0.03 * curves.signal.lfilter([1], [1, -rho], white)[50:] - trend * np.log(steps)

    size = Detection(steps, draw()).smallest_step
    place = rng.choice(sensitivity.places_for(points_of(steps, steps), []))
    found = folscope.transitions(steps, draw() - min(size, 1e3) * expit((np.log(steps) - place) / sensitivity.WIDTH))
    return any(one.change < 0 and one.start <= np.exp(place) <= one.end for one in found)


def agreement(run):
    """For each curve with enough points: whether its odd and its even measurements give as many transitions."""
    outcomes = {}
    for name, curve in folscope.open_run(run).curves.items():
        values = curve.values[curve.values.index > 0]
        if len(values) >= 24:
            errors = [None if curve.errors is None else curve.errors[values.index][half::2] for half in (0, 1)]
            halves = (
                folscope.transitions(values.index[half::2], values.iloc[half::2], errors[half]) for half in (0, 1)
            )
            outcomes[name] = tuple(map(len, halves))
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SEEDS, default="fresh")
    parser.add_argument("--curves", type=int, default=300, help="of each family")
    parser.add_argument("--workers", type=int, default=-1)
    parser.add_argument(
        "--run", nargs="*", default=[], help="only compare the odd and even points of these runs' curves"
    )
    given = parser.parse_args()
    if given.run:
        counts = [pair for run in given.run for pair in agreement(run).values()]
        return print(
            f"The halves agree on {np.mean([odd == even for odd, even in counts]):.1%} of {len(counts)} curves"
        )

    print(rates(given.suite, given.curves, given.workers).round(3).to_string())
    for title, family, key, levels in [
        ("a fall of so many times the noise", curves.faint, "size", [2, 4, 6, 8, 12]),
        ("two falls, so many times apart in step", curves.close, "factor", [1.5, 2, 2.5, 3, 4]),
    ]:
        shares = (
            summary(partial(family, **{key: level}), given.suite, title, given.curves // 4, given.workers)
            for level in levels
        )
        print(
            f"Found, {title}:",
            *(f"{level}: {share['right number']:.0%}" for level, share in zip(levels, shares, strict=True)),
        )
    found = Parallel(given.workers)(delayed(found_at_its_smallest_step)(given.suite, n) for n in range(given.curves))
    print(f"Found, a step of the size that the detector states as its smallest: {np.mean(found):.0%}")


if __name__ == "__main__":
    main()
