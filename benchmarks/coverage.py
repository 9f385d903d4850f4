"""How often each kind of interval that folscope prints holds the true value, by simulation.

python benchmarks/coverage.py --trials 1000 --curves 100
"""

import argparse
from functools import partial

import detector
import numpy as np
import pandas as pd
from causes import made_up_grid
from scipy.special import expit

from folscope.analysis import evidence
from folscope.analysis.arrivals import Arrival
from folscope.analysis.explanations import delay
from folscope.analysis.generalisation import thresholds_of
from folscope.analysis.shares import counted_share, learning_step

SEEDS = 5
COUNTS = [30, 100, 300, 1000]


def holds(interval, truth):
    return bool(interval.low <= truth <= interval.high)


def mean(rng):
    return holds(evidence.of_mean(rng.normal(0, 1, SEEDS), 0), 0)


def mean_of_skewed_seeds(rng):
    return holds(evidence.of_mean(rng.lognormal(0, 0.5, SEEDS), 0), np.exp(0.5**2 / 2))


def mean_with_the_worst_seeds_lost(rng):
    """Of ten seeds, those in the population's lowest fifth diverge."""
    return holds(evidence.of_mean([value if value > -0.84 else None for value in rng.normal(0, 1, 10)], 0), 0)


def share(rng, lost=0.0):
    """A seed in which the claim fails gives no result, with the chance `lost`."""
    truth = rng.uniform()
    outcomes = [True if rng.uniform() < truth else None if rng.uniform() < lost else False for _ in range(SEEDS)]
    found = evidence.of_share(outcomes)
    return holds(found, truth) if found.seeds else None


def paired_difference(rng):
    of_seed = rng.normal(0, 2, SEEDS)
    these, those = (dict(enumerate(of_seed + rng.normal(0, 1, SEEDS))) for _ in range(2))
    return holds(evidence.of_difference(these, those), 0)


def unpaired_difference(rng):
    these, those = dict(enumerate(rng.normal(0, 1, SEEDS))), dict(enumerate(rng.normal(0, 2, 3), SEEDS))
    return holds(evidence.of_difference(these, those), 0)


def censored_ratio(rng):
    """As for a shift or a goal: log steps in two arms, of which a run that ends first gives only a bound."""
    truth, end = rng.uniform(-0.5, 0.5), rng.uniform(0.2, 1)
    here, there = rng.normal(0, 0.3, SEEDS), rng.normal(truth, 0.3, SEEDS)
    found = evidence.of_difference(*(dict(enumerate(side.clip(max=end))) for side in (there, here)))
    return holds(found.censored(below=(here > end).any(), above=(there > end).any()), truth)


def delays(rng, groups=4):
    """Whether the intervals of all groups hold together. Branches give up at step 600."""

    def arrivals(steps):
        return [Arrival(min(step, 600), step > 600) for step in steps]

    of_order = rng.normal(400, 30, SEEDS)
    covered = []
    for truth in rng.uniform(0, 150, groups):
        without, placebos = of_order + rng.normal(truth, 25, SEEDS), of_order + rng.normal(0, 25, SEEDS)
        covered.append(holds(delay(arrivals(without), arrivals(placebos), groups, spacing=8), truth))
    return all(covered)


def rules_step(rng, examples, points):
    """Each example is learned at a step of its own, and the same examples are tested at every step."""
    steps, truth = np.geomspace(20, 2800, points), np.exp(rng.uniform(5, 7))
    accuracy = (truth * rng.lognormal(0, 0.6, (examples, 1)) < steps).mean(0)
    learned = learning_step(pd.Series(accuracy, steps), examples)
    return holds(learned, truth) if learned else None


def share_of_examples(rng, seeds):
    """The seeds differ in their accuracy, and share one test set of 100 examples."""
    truth, difficulty = rng.uniform(0.1, 0.9), rng.uniform(size=100)
    hits = [(difficulty < accuracy).sum() for accuracy in rng.normal(truth, 0.04 if seeds > 1 else 0, seeds)]
    return holds(counted_share(hits, [100] * seeds), truth)


def share_over_rules(rng):
    """Of seven held-out rules, with 20 examples each. A model gets most of a rule, or little of it."""
    truth = rng.uniform(0.1, 0.9)
    hits = rng.binomial(20, rng.beta(0.3 * truth, 0.3 * (1 - truth), 7)).sum()
    return holds(counted_share([hits], [140], [20] * 7), truth)


def made_up_map(rng, truths, softness, chance=0.0):
    """Three seeds at each setting, tested on 160 problems. Accuracy is a logistic in log count, from chance to 1."""
    runs = []
    for setting, truth in truths.items():
        for seed, threshold in enumerate(truth * rng.lognormal(0, 0.15, 3)):
            accuracies = chance + (1 - chance) * expit(np.log(np.divide(COUNTS, threshold)) / softness)
            for count, right in zip(COUNTS, rng.binomial(160, accuracies), strict=True):
                runs.append((setting, seed, seed, count, right / 160))
    runs = pd.DataFrame(runs, columns=["setting", "seed", "problems_seed", "count", "new"])
    return thresholds_of(runs, COUNTS, level=(1 + chance) / 2)


def maps_threshold(rng, softness, chance=0.0):
    truth = np.exp(rng.uniform(np.log(45), np.log(700)))
    (found,) = made_up_map(rng, {1: truth}, softness, chance)[0].itertuples()
    return holds(found, truth) if np.isfinite(found.high) else None


def maps_exponent(rng):
    middle, truth = rng.uniform(100, 300), rng.uniform(-1, 1)
    found = made_up_map(rng, {width: middle * (width / 64) ** truth for width in (32, 64, 128)}, softness=0.05)[1]
    return holds(found, truth) if np.isfinite(found.high) else None


SIMULATIONS = {
    "A mean over 5 seeds": (0.9, mean),
    "The same, if the seeds are skewed (log-normal)": (0.9, mean_of_skewed_seeds),
    "A median over 10 seeds, where the worst diverge": (0.9, mean_with_the_worst_seeds_lost),
    "A share of 5 seeds": (0.9, share),
    "The same, where half of the failures give no result": (0.9, partial(share, lost=0.5)),
    "A paired difference between arms": (0.9, paired_difference),
    "An unpaired difference, of 5 and 3 seeds": (0.9, unpaired_difference),
    "A shift or a goal's ratio, with censored runs": (0.9, censored_ratio),
    "The delays of 4 groups in `why`, together": (0.95, delays),
    "A rule's step: 10 examples, 26 points": (0.9, partial(rules_step, examples=10, points=26)),
    "A rule's step: 20 examples, 200 points": (0.9, partial(rules_step, examples=20, points=200)),
    "A share of 100 examples": (0.9, partial(share_of_examples, seeds=1)),
    "The same, over 3 seeds": (0.9, partial(share_of_examples, seeds=3)),
    "A share of 7 held-out rules' examples": (0.9, share_over_rules),
    "A map's threshold, for a sharp rise": (0.9, partial(maps_threshold, softness=0.05)),
    "The same, for a soft rise": (0.9, partial(maps_threshold, softness=0.7)),
    "The same, for a soft rise from a chance of one half": (0.9, partial(maps_threshold, softness=0.7, chance=0.5)),
    "A map's exponent, for sharp rises": (0.9, maps_exponent),
}


def row(label, stated, outcomes):
    """An outcome is None where no interval is printed."""
    printed = [outcome for outcome in outcomes if outcome is not None]
    return {"interval": label, "stated": stated, "covered": np.mean(printed), "trials": len(printed)}


def over_seeds(trials):
    for label, (stated, simulate) in SIMULATIONS.items():
        rng = np.random.default_rng(0)
        yield row(label, stated, [simulate(rng) for _ in range(trials)])


def of_laws(trials):
    grids = pd.DataFrame(map(made_up_grid, range(trials)))
    lucky = grids[grids.lucky]
    yield row("A law's exponent", 0.9, [*grids.width, *grids.batch])
    yield row("The same, where the settings happen to lie close to the law", 0.9, [*lucky.width, *lucky.batch])


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--trials", type=int, default=1000)
    options.add_argument("--curves", type=int, default=100, help="for each of the detector's rows; 0 leaves them out")
    asked = options.parse_args()
    rows = [*over_seeds(asked.trials), *of_laws(asked.trials)]
    if asked.curves:
        rows += detector.coverage(asked.curves).to_dict("records")
    print("| Interval | Stated | Covers | Trials |\n| --- | --- | --- | --- |")
    for line in rows:
        print("| {interval} | {stated:.0%} | {covered:.1%} | {trials:,} |".format(**line))


if __name__ == "__main__":
    main()
