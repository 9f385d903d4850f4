"""How far leaving out a group of data moves a transition, against a placebo in the same order of the data."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from folscope.analysis.arrivals import Arrival

CONFIDENCE = 0.95  # that the intervals of all the groups hold together


class Delay(NamedTuple):
    """In steps. A branch that never arrived counts at its last step, and leaves that end of the interval open."""

    steps: float
    low: float
    high: float
    never: int  # of the orders without the group
    never_in_placebo: int

    @property
    def verdict(self) -> Literal["later", "earlier", "unclear"]:
        return "later" if self.low > 0 else "earlier" if self.high < 0 else "unclear"


def delay(without: Sequence[Arrival], placebos: Sequence[Arrival], groups: int, spacing: int) -> Delay:
    """Student's interval on the pairs, with Bonferroni's correction. The curves were measured every `spacing` steps."""
    differences = np.array([one.step - other.step for one, other in zip(without, placebos, strict=True)])
    pairs = len(differences)
    rounding = spacing / math.sqrt(6)  # the deviation that this alone gives a difference, so none is taken for exact
    deviation = max(float(differences.std(ddof=1)), rounding)
    margin = float(stats.t.ppf(1 - (1 - CONFIDENCE) / (2 * groups), pairs - 1)) * deviation / math.sqrt(pairs)
    never, never_in_placebo = (sum(one.is_bound for one in arrivals) for arrivals in (without, placebos))
    mean = float(differences.mean())
    low = -math.inf if never_in_placebo else mean - margin
    high = math.inf if never else mean + margin
    return Delay(mean, low, high, never, never_in_placebo)
