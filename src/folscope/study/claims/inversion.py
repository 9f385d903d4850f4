"""Where shallow Dyck strings cost more than deep ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import Evidence, untestable
from folscope.analysis.history import History
from folscope.analysis.verdicts import Experiment, Refuted
from folscope.errors import Untestable
from folscope.store.evalset import dyck_sets
from folscope.study.claims import standing

IN_A_ROW = 3
STANDARD_ERRORS = 2


class Sets(NamedTuple):
    """A choice of Dyck sets, and of the loss to read on them."""

    several_types: bool = False
    variant: str = "bare"
    metric: str = "loss"


def gap(run: History, sets: Sets) -> pd.DataFrame:
    """Return, by step, the loss at depths 1 and 2 less that at the two greatest depths, with its variance."""
    depths = {name: about.depth or 0 for name, about in dyck_sets(run.sets, sets.several_types, sets.variant).items()}
    deepest = max(depths.values(), default=0)
    if deepest < 4:
        raise Untestable("Dyck loss was not measured at four depths or more.")
    sides = []
    for wanted in [(1, 2), (deepest - 1, deepest)]:
        rows = run.rows(set=[name for name, depth in depths.items() if depth in wanted], metric=sets.metric)
        by_step = rows.assign(variance=rows.stderr**2).groupby("step")
        sides.append(
            pd.DataFrame({"value": by_step.value.mean(), "variance": by_step.variance.mean() / by_step.size()})
        )
    shallow, deep = sides
    return pd.DataFrame({"value": shallow.value - deep.value, "variance": shallow.variance + deep.variance})


def _late_gap(run: History, sets: Sets) -> pd.DataFrame:
    late = gap(run, sets)
    late = late[late.index > standing.early_step(run)]
    if len(late) < IN_A_ROW:
        standing.require_step(run)
        raise Untestable("Dyck loss has too few points after the first tenth of the warm-up.")
    return late


def starts(run: History, sets: Sets) -> list[int]:
    """Return the first step of each stretch, after the early ones, in which the gap is clearly above zero.

    None at all refutes a claim, if one would have been seen.
    """
    late = _late_gap(run, sets)
    inverted = (late.value > STANDARD_ERRORS * np.sqrt(late.variance)).to_numpy()
    lasting = [place for place in range(len(inverted) - IN_A_ROW + 1) if inverted[place : place + IN_A_ROW].all()]
    if not lasting:
        standing.require_step(run)
        _require_power(run, sets)
        raise Refuted("there is no inversion, and one of the study's size would have been found.")
    return [int(late.index[place]) for place in lasting if place - 1 not in lasting]


def margin_over(experiment: Experiment, shuffled: Arm, sets: Sets) -> Evidence:
    """Weigh whether the main arm's greatest lasting gap is above that of the shuffled arm, on the same steps.

    Each run has its own best stretch. To read both arms on the main arm's would favour it.
    """
    if not experiment.runs:
        return untestable("There is an inversion, but no run has finished, to be compared with the shuffled arm.")
    last = min(map(standing.trusted_step, [*experiment.runs, *shuffled.finished_runs]))

    def greatest_lasting_gap(run: History) -> float:
        late = _late_gap(run.until(last), sets)
        if not late.index.equals(_late_gap(experiment.runs[0].until(last), sets).index):
            raise Untestable("The shuffled arm was not measured at the same steps.")
        return float(late.value.rolling(IN_A_ROW).min().max())

    # A difference is the other arm less the main one.
    margin = experiment.difference(lambda run: -greatest_lasting_gap(run), shuffled.name)
    if margin.verdict == "contradicted" and last < min(map(standing.trusted_step, experiment.runs)):
        return margin._replace(reason=f"The shuffled arm ends at step {last:,}, and the inversion may come later.")
    return margin


def _require_power(run: History, sets: Sets) -> None:
    """Raise `Untestable` unless a gap of a fifth of the loss's range would have been seen."""
    names = list(dyck_sets(run.sets, sets.several_types, sets.variant))
    loss_range = np.ptp(run.series(set=names, metric=sets.metric))
    if STANDARD_ERRORS * np.sqrt(gap(run, sets).variance.median()) > standing.CLAIMED_SIZE * loss_range:
        raise Untestable("The Dyck sets are too small to show an inversion.")
