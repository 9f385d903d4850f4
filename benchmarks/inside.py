"""Known answers for the errors of `hessian` and `llc`, and for the intervals of the shares in patching and `why`.

python benchmarks/inside.py [hessian] [llc] [patching] [why]
"""

import sys
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy import special

from folscope import SGLD
from folscope.experiments.causes.curve_probe import Estimate, lost_share_interval, unanimous_error
from folscope.probes import hessian
from folscope.probes.means import paired_ratio_interval


def sharpness(seed, rows, top, tail=0.0, width=50):
    """Measure least squares on inputs whose covariance, and so whose Hessian, has eigenvalues `top`, 1, 1, ….

    Each row is scaled by a log-normal factor of mean square 1. With a large `tail`, rare rows have most curvature.
    """
    rng = np.random.default_rng(seed)
    weight = torch.zeros(width, requires_grad=True)

    def loss_of(_):
        inputs = rng.standard_normal((rows, width)) * np.sqrt([top, *[1] * (width - 1)])
        inputs *= rng.lognormal(-(tail**2), tail, (rows, 1))
        return (torch.tensor(inputs).float() @ weight).square().mean() / 2

    return hessian.records([weight], loss_of)


def quadratic(sampler, curvature, width=1000):
    """Measure a quadratic loss, whose learning coefficient is half its width at any curvature."""
    weight = torch.zeros(width, requires_grad=True)
    return sampler.records([weight], lambda _: curvature * weight.square().sum() / 2)


def _summary(trials, truth):
    """Summarise lists of records that begin with the estimate and end with whether it is reliable."""
    values, errors, flags = np.array([(one[0].value, one[0].stderr, one[-1].value) for one in trials]).T
    return {
        "trials": len(values),
        "estimate / truth": np.mean(values / truth),
        "error / estimate": np.median(errors / values),
        "within two errors": np.mean(abs(values - truth) <= 2 * errors),
        "reliable": flags.mean(),
        "reliable but 20% off": np.mean(flags * (abs(values / truth - 1) > 0.2)),
    }


def hessian_rows() -> Iterator[dict]:
    for rows, top, tail in [(2048, 10, 0), (128, 10, 0), (32, 2, 0), (128, 10, 1), (128, 10, 1.5)]:
        trials = [sharpness(seed, rows, top, tail) for seed in range(100)]
        yield {"rows": rows, "top": top, "tail": tail} | _summary(trials, top)


def llc_rows() -> Iterator[dict]:
    """The chains' seeds are fixed, so each trial has another width, and with it other noise."""
    widths = np.arange(980, 1020, 2)
    small_steps = SGLD(step_size=1e-3, nbeta=100, localisation=1, steps=200)
    cases = [("default", SGLD(), 1), ("default", SGLD(), 0.1), ("default", SGLD(), 0.01)]
    cases += [("weakly localised", small_steps, 1), ("weakly localised", small_steps, 0.1)]
    for name, sampler, curvature in cases:
        trials = [quadratic(sampler, curvature, width) for width in widths]
        yield {"sampler": name, "curvature": curvature} | _summary(trials, widths / 2)
    grid = product((1e-4, 1e-3, 4e-3), (0.1, 1, 10, 100), (0.01, 0.1, 0.3, 1, 3))
    trials = [quadratic(SGLD(step, 100, localisation, 200), curvature) for step, localisation, curvature in grid]
    yield {"sampler": "a grid of settings"} | _summary(trials, 500)
    yield {"sampler": "those of it that are calibrated"} | _summary([one for one in trials if one[-1].value], 500)


def patching_coverage(pairs, carried, trials=1000):
    """A head restores the whole of a skewed gap in a share `carried` of pairs, and only noise in the rest."""
    rng, covered = np.random.default_rng(0), 0
    for _ in range(trials):
        gaps = rng.gamma(2, 3, pairs)
        effects = gaps * (rng.random(pairs) < carried) + rng.normal(0, 0.3, pairs)
        low, high = paired_ratio_interval(effects, gaps)
        covered += low <= carried <= high
    return covered / trials


def patching_rows() -> Iterator[dict]:
    for pairs, carried in product((16, 64), (0, 0.1, 0.5)):
        yield {"pairs": pairs, "share": carried, "covered": patching_coverage(pairs, carried)}


def why_coverage(tests, lost, correlation, trials=1000):
    """Accuracy rises from 10% to 95%. Three models answer the same problems, whose difficulty they partly share."""
    rng, covered, widths = np.random.default_rng(0), 0, []
    accuracies = np.array([0.1, 0.95, 0.95 - lost * 0.85])  # before, after, changed
    for _ in range(trials):
        shared, own = rng.standard_normal(tests), rng.standard_normal((3, tests))
        difficulty = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own  # [model, problem]
        is_right = difficulty < special.ndtri(accuracies)[:, None]
        errors = np.std(is_right, 1, ddof=1) / np.sqrt(tests)
        errors[errors == 0] = unanimous_error(tests)
        low, high = lost_share_interval(*map(Estimate, is_right.mean(1), errors))
        covered += low <= lost <= high
        widths.append(high - low)
    return {"covered": covered / trials, "width": np.median(widths)}


def why_rows() -> Iterator[dict]:
    for tests, lost, correlation in product((30, 200), (0, 0.5, 1), (0, 0.8)):
        yield {"tests": tests, "share": lost, "correlation": correlation} | why_coverage(tests, lost, correlation)


if __name__ == "__main__":
    tables = {"hessian": hessian_rows, "llc": llc_rows, "patching": patching_rows, "why": why_rows}
    for name in sys.argv[1:] or tables:
        print(name, pd.DataFrame(tables[name]()).round(3).to_string(index=False), sep="\n", end="\n\n", flush=True)
