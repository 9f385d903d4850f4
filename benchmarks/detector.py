"""How often the detector is right on made-up curves, and how well it agrees with itself on a run's real ones."""

import argparse
from functools import partial

import made_up_curves as curves
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import folscope
from folscope.analysis.detector import sensitivity
from folscope.analysis.detector.phases import Detection
from folscope.analysis.detector.points import points_of

SEEDS = {"development": 1, "fresh": 3}
NEAR = np.log(1.25)


def trial(make, suite, name, number):
    curve = make(np.random.default_rng([SEEDS[suite], number, *name.encode()]), suite)
    found = folscope.transitions(curve.steps, curve.values, curve.errors)
    known = curve.truth[np.isfinite(curve.truth)]
    nearest = [min(found, key=lambda one: abs(np.log(one.step / step))) for step in known] if found else []
    misses = [abs(np.log(one.step / step)) for one, step in zip(nearest, known, strict=False)]
    # Where two steps were taken for one, neither was found.
    pairs = [(one, step) for one, step in zip(nearest, known, strict=False) if len(found) >= len(known)]
    pairs = [(one, step) for one, step in pairs if not one.under_way]  # which has no interval
    return {
        "right": len(found) == len(curve.truth) and all(miss < NEAR for miss in misses),
        "right number": len(found) == len(curve.truth),
        "invented": len(found) > len(curve.truth),
        "under way": any(one.under_way for one in found),
        "covered": [one.low <= step <= one.high for one, step in pairs],
        "width": [one.high / one.low for one, _ in pairs],
    }


def summary(make, suite, name, count, workers):
    trials = pd.DataFrame(Parallel(workers)(delayed(trial)(make, suite, name, number) for number in range(count)))
    covered, widths = (trials[column].explode().dropna().astype(float) for column in ("covered", "width"))
    return trials[["right", "right number", "invented", "under way"]].mean().to_dict() | {
        "covered": covered.mean(),
        "intervals": len(covered),
        "width": widths.median(),
    }


def rates(suite, count, workers=1):
    """`right`: the right number, each within 25% of its step. `invented`: more than there are. `width`: high / low."""
    rows = {name: summary(make, suite, name, count, workers) for name, make in curves.families(suite).items()}
    return pd.DataFrame(rows).T


def found_at_stated_sizes(suite, number):
    """The stated rise, and then the stated fall, is planted in a new draw of the same curve, where they are stated for.

    A size that is stated as infinite promises nothing, and gives NaN.
    """
    rng = np.random.default_rng([SEEDS[suite], number])
    steps, draw = curves.background(rng)
    stated = Detection(steps, draw())
    places = sensitivity.places_for(points_of(steps, steps), [np.log([t.start, t.end]) for t in stated.transitions])

    def is_found(size):
        place = rng.choice(places)
        found = folscope.transitions(steps, draw() + size * expit((np.log(steps) - place) / sensitivity.WIDTH))
        return any(one.change * size > 0 and one.start <= np.exp(place) <= one.end for one in found)

    rise, fall = stated.sensitivity
    return [is_found(size) if np.isfinite(size) else np.nan for size in (rise, -fall)]


def sensitivity_coverage(suite, count, workers=1):
    trials = Parallel(workers)(delayed(found_at_stated_sizes)(suite, number) for number in range(count))
    found = pd.DataFrame(trials, columns=["The smallest rise is found", "The smallest fall is found"], dtype=float)
    return pd.DataFrame({"covered": found.mean(), "trials": found.count()})


def coverage(count, workers=1, suite="fresh"):
    """How often what the detector states at 90% is so, on about `count` curves for each row."""
    table = rates(suite, max(1, count // len(curves.families(suite))), workers)
    covered = (table.covered * table.intervals).sum() / table.intervals.sum()
    step = pd.DataFrame({"covered": covered, "trials": int(table.intervals.sum())}, ["A transition's step"])
    rows = pd.concat([step, sensitivity_coverage(suite, count, workers)])
    return rows.assign(stated=0.9).reset_index(names="interval")[["interval", "stated", "covered", "trials"]]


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
    print(sensitivity_coverage(given.suite, 2 * given.curves, given.workers).round(3).to_string())


if __name__ == "__main__":
    main()
