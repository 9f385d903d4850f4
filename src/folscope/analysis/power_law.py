"""A power law fitted to a grid of runs, some of which give only a lower bound.

The log of each run's step is normal around a linear function of the settings' logs (a Tobit model).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from folscope.analysis.evidence import CONFIDENCE

_LEAST_DEVIATION = 1e-3  # of a log step. With none, the likelihood of exact data would have no maximum


class Fit(NamedTuple):
    """Each has an entry for each column of the design. `low` to `high` is a 90% interval."""

    coefficients: np.ndarray
    low: np.ndarray
    high: np.ndarray


def fit(design: np.ndarray, log_steps: np.ndarray, is_bound: np.ndarray) -> Fit | None:
    """`design` is [run, coefficient]. None if the runs that arrive do not decide every coefficient."""
    arrived, unknowns = ~is_bound, design.shape[1]
    if arrived.sum() < unknowns or np.linalg.matrix_rank(design[arrived]) < unknowns:
        return None

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log-likelihood, and its gradient."""
        log_deviation = parameters[-1]
        z = (log_steps - design @ parameters[:-1]) / math.exp(log_deviation)
        value = (z[arrived] ** 2 / 2 + log_deviation).sum() - special.log_ndtr(-z[is_bound]).sum()
        pull = _pulls(z, is_bound)
        return value, np.append(-design.T @ pull / math.exp(log_deviation), arrived.sum() - pull @ z)

    first = np.linalg.lstsq(design, log_steps)[0]
    spread = max(0.05, float(np.std(log_steps - design @ first)))
    limits = [(None, None)] * unknowns + [(math.log(_LEAST_DEVIATION), 3)]
    best = optimize.minimize(cost, np.append(first, math.log(spread)), jac=True, bounds=limits, tol=1e-12).x
    coefficients, deviation = best[:-1], math.exp(best[-1])
    margins = deviation * _margins(design, (log_steps - design @ coefficients) / deviation, is_bound)
    return Fit(coefficients, coefficients - margins, coefficients + margins)


def _pulls(z: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """Each run's expected residual, in deviations: its own, or for a bound the mean of those beyond it."""
    beyond = math.sqrt(2 / math.pi) / special.erfcx(z / math.sqrt(2))
    return np.where(is_bound, beyond, z)


def _margins(design: np.ndarray, z: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """In deviations. The noise is estimated twice, and the wider interval is given: from how far the runs lie off the
    law, and from how far whole settings do. More seeds do not make up for a law that misses a setting, and settings
    that happen to lie on the law do not make up for noisy seeds."""
    pull = _pulls(z, is_bound)
    weight = np.where(is_bound, pull * (pull - z), 1.0)  # how much each run says about its mean
    unknowns = design.shape[1]
    settings = np.unique(design, axis=0, return_inverse=True)[1].ravel()
    margins = []
    for unit in (np.arange(len(design)), settings):
        freedom = len(set(unit[~is_bound])) - unknowns
        if freedom >= 1:
            misfits = np.bincount(unit, pull) ** 2 / np.maximum(np.bincount(unit, weight), 1e-12)
            margins.append(stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * math.sqrt(misfits.sum() / freedom))
    variances = np.diag(np.linalg.inv(design.T @ (weight[:, None] * design)))
    return max(margins, default=math.inf) * np.sqrt(variances)
