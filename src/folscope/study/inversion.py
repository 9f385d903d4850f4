"""Where shallow Dyck strings cost more than deep ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from folscope.analysis.history import History
from folscope.errors import Untestable
from folscope.probes.declared import dyck_sets
from folscope.study import standing

IN_A_ROW = 3
STANDARD_ERRORS = 2


class Sets(NamedTuple):
    """Which Dyck sets, and which loss on them."""

    several_types: bool = False
    variant: str = "bare"
    metric: str = "loss"


def gap(run: History, sets: Sets) -> pd.DataFrame:
    """By step: the loss at depths 1 and 2 less that at the two greatest depths, and that difference's variance."""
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


def starts(run: History, sets: Sets, shuffled: Sequence[History] = ()) -> list[int]:
    """The first step of each stretch, after the early ones, in which the gap is clearly above zero, and clearly above
    the mean gap of the `shuffled` runs."""
    late = gap(run, sets)
    late = late[late.index > standing.early_step(run)]
    if len(late) < IN_A_ROW:
        standing.require_step(run)
        raise Untestable("Dyck loss has too few points after the first tenth of the warm-up.")
    inverted = late.value > STANDARD_ERRORS * np.sqrt(late.variance)
    if shuffled:
        control = pd.concat(gap(other, sets) for other in shuffled).groupby(level=0).mean().reindex(late.index)
        if control.value.isna().any():
            raise Untestable("The shuffled arm was not measured at the same steps.")
        inverted &= late.value - control.value > STANDARD_ERRORS * np.sqrt(late.variance + control.variance)
    flags = inverted.to_numpy()
    lasting = [place for place in range(len(flags) - IN_A_ROW + 1) if flags[place : place + IN_A_ROW].all()]
    return [int(late.index[place]) for place in lasting if place - 1 not in lasting]


def require_power(run: History, sets: Sets) -> None:
    """A gap of a fifth of the loss's range must be one that would have been seen."""
    names = list(dyck_sets(run.sets, sets.several_types, sets.variant))
    loss_range = np.ptp(run.series(set=names, metric=sets.metric))
    if STANDARD_ERRORS * np.sqrt(gap(run, sets).variance.median()) > standing.CLAIMED_SIZE * loss_range:
        raise Untestable("The Dyck sets are too small to show an inversion.")
