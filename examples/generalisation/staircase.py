"""The study says that skills arrive as a staircase by complexity. This puts that claim to a ladder.

The measure is the first step of each problem. Whole proofs would come in order of size even if every step were learned
at once, since a larger proof has more steps to get right.
"""

import math
from itertools import pairwise

import folscope

RUNGS = (4, 8, 16)  # connectives
CONTROL = "equal"


def passes(run, rung, level):
    """The step at which the rung's accuracy passes the level for good, between two measurements."""
    accuracy = run.curve(f"ladder/first_step_accuracy/connectives {rung}").values
    if accuracy.iloc[-1] <= level:
        return math.inf
    before = accuracy.index[accuracy <= level][-1]
    after = accuracy.index[accuracy.index > before][0]
    return before + (after - before) * (level - accuracy[before]) / (accuracy[after] - accuracy[before])


def has_stairs(run):
    if passes(run, RUNGS[0], 0.75) == math.inf:
        raise folscope.Untestable("The lowest rung is not learned.")
    return all(passes(run, lower, 0.75) < passes(run, higher, 0.25) for lower, higher in pairwise(RUNGS))


def delay(run):
    """In doublings of the step, from the lowest rung to the highest."""
    return math.log2(passes(run, RUNGS[-1], 0.5) / passes(run, RUNGS[0], 0.5))


def staircase_by_complexity(experiment):
    """Skills arrive as a staircase by complexity: each rung is learned before the next begins.

    A seed has stairs if each rung passes 75% before the next passes 25%. The weaker reading is that rungs only come in
    order. In the control, formulas of the three sizes are equally frequent.
    """
    control = folscope.Experiment.of(next(arm for arm in experiment.controls if arm.name == CONTROL))
    yield "separate stairs", experiment.share(has_stairs)
    yield "separate stairs, in the control", control.share(has_stairs)
    yield "in order", experiment.mean(delay)
    yield "in order, in the control", control.mean(delay)
    yield "the control's delay is longer", experiment.difference(delay, CONTROL)
