"""The study says that skills arrive as a staircase by complexity. This puts that claim to a ladder.

The measure is the first word of each problem's first step, which names the main connective. Whole proofs and steps
would come in order of size even if all were learned at once, since larger ones have more words to get right.
"""

import math
from itertools import pairwise

import folscope

RUNGS = (4, 8, 16)  # connectives
BEGUN, HALF_WAY, LEARNED = 0.6, 0.75, 0.9  # accuracies. Guessing gives about a third
CONTROL = "equal"


def passes(run, rung, level):
    """The step at which the rung's accuracy passes the level for good, between two measurements."""
    accuracy = run.curve(f"ladder/first_word_accuracy/connectives {rung}").values
    if accuracy.iloc[-1] <= level:
        return math.inf
    before = accuracy.index[accuracy <= level][-1]
    after = accuracy.index[accuracy.index > before][0]
    return before + (after - before) * (level - accuracy[before]) / (accuracy[after] - accuracy[before])


def has_stairs(run):
    """None if the run ends before it can tell."""
    pairs = [(passes(run, lower, LEARNED), passes(run, higher, BEGUN)) for lower, higher in pairwise(RUNGS)]
    if any(begun < learned for learned, begun in pairs):
        return False
    return all(learned < math.inf for learned, _ in pairs) or None


def delay(run):
    """In doublings of the step, from the lowest rung to the highest. If that is never reached, it is a lower bound."""
    highest = min(passes(run, RUNGS[-1], HALF_WAY), run.last_step)
    lowest = passes(run, RUNGS[0], HALF_WAY)
    return math.log2(highest / lowest) if lowest < math.inf else None


def staircase_by_complexity(experiment):
    """Skills arrive as a staircase by complexity: each rung is learned before the next begins.

    A seed has stairs if each rung passes 90% before the next passes 60%. The weaker reading is that rungs only come in
    order. In the control, formulas of the three sizes are equally frequent.
    """
    control = folscope.Experiment.of(next(arm for arm in experiment.controls if arm.name == CONTROL))
    yield "separate stairs", experiment.share(has_stairs)
    yield "separate stairs, in the control", control.share(has_stairs)
    yield "in order", experiment.mean(delay)
    yield "in order, in the control", control.mean(delay)
    yield "the control's delay is longer", experiment.difference(delay, CONTROL)
