"""When a transition comes in each run of a grid, and the power law of the settings that this follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import Target, arrival_table, candidates, nearest
from folscope.analysis.curves import Curve
from folscope.analysis.evidence import CONFIDENCE
from folscope.errors import InputError
from folscope.store.sweep_folder import LawChoice

OUTCOMES = ("step", "tokens")
_LEAST_DEVIATION = 1e-3  # of a log step. With none, the likelihood of exact data would have no maximum


@dataclass(frozen=True, eq=False)
class Law:
    """When `curve` passes `level`, against the settings of a grid. The three tables are DataFrames.

    `runs` has each run's settings, `step` and `tokens`; with `is_bound`, it had not arrived by then. `exponents` has
    each setting's exponent for each of the two outcomes, with a 90% interval; it is empty if too few runs arrive.
    `left_out` has each setting's step, and what the law predicts for it when fitted to the others.
    """

    curve: str
    label: str
    level: float
    settings: list[str]
    runs: pd.DataFrame = field(repr=False)
    exponents: pd.DataFrame = field(repr=False)
    left_out: pd.DataFrame = field(repr=False)


class Fit(NamedTuple):
    """The coefficient of each column of a design, with its 90% interval from `low` to `high`."""

    coefficients: np.ndarray
    low: np.ndarray
    high: np.ndarray


def law_of(arms: Sequence[Arm], grid: dict[str, dict[str, Any]], choice: LawChoice) -> Law:
    """Fit a law to a sweep whose `grid` has each arm's settings. A run that stopped short counts as far as it goes."""
    arms = [arm for arm in arms if arm.name in grid]
    if not arms:
        raise InputError("A law needs a sweep with a [grid], and a run of it that has started.")
    curves = [run.curve(choice.curve) for arm in arms for run in arm.all_runs]
    level, sign = _level(curves, choice)
    timed = arrival_table(arms, choice.curve, level, sign)
    if early := [run.name for run in timed.run[timed.from_start]]:
        raise InputError(f'{early[0]}: "{choice.curve}" is beyond {level:.3g} from the start. Set law.level.')
    runs = pd.DataFrame({"arm": arm, "seed": seed} | grid[arm] for arm, seed in timed[["arm", "seed"]].to_numpy())
    runs["step"] = timed.step.clip(lower=1)
    runs["tokens"] = runs.step * [run.info.tokens_per_step or 1 for run in timed.run]
    runs["tokens"] += [run.sampled_tokens(step) for run, step in zip(timed.run, runs.step, strict=True)]
    runs["is_bound"] = timed.is_bound
    settings = [key for key in grid[arms[0].name] if runs[key].astype(str).nunique() > 1]
    runs = _with_fitted(runs, settings)
    label = curves[0].label
    return Law(choice.curve, label, level, settings, runs, exponents(runs, settings), left_out(runs, settings))


def _level(curves: list[Curve], choice: LawChoice) -> tuple[float, int]:
    """Return one level for all runs, and its side. By default it is the median of their transitions' levels."""
    targets: list[Target] = [target for curve in curves if (target := nearest(candidates(curve), choice.near))]
    targets = [target for target in targets if target.detected] or targets
    if choice.level is not None:
        start = pd.Series([curve.values.iloc[0] for curve in curves]).median()  # leaves out NaN
        return choice.level, 1 if choice.level > start else -1
    if not targets:
        place = "" if choice.near is None else f" near step {choice.near:,.0f}"
        raise InputError(f'No run has a transition of "{choice.curve}"{place}. To time a level, set law.level.')
    sign = 1 if sum(target.sign for target in targets) > 0 else -1
    return median(target.level for target in targets if target.sign == sign), sign


def is_magnitude(values: pd.Series) -> bool:
    """Say whether a setting's values are positive numbers, and so have logarithms."""
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values) and values.min() > 0


def _design(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    """Make a column of each setting's log. A setting that has no log gets a column for each value but its first."""
    columns = {"constant": pd.Series(1.0, runs.index)}
    for key in settings:
        if is_magnitude(runs[key]):
            logs = np.log(runs[key].astype(float))
            columns[key] = logs - logs.mean()
        else:
            names = runs[key].astype(str)
            columns |= {f"{key} = {name}": (names == name).astype(float) for name in names.unique()[1:]}
    return pd.DataFrame(columns)


def _fit(runs: pd.DataFrame, design: pd.DataFrame, outcome: str) -> Fit | None:
    return tobit_fit(design.to_numpy(), np.log(runs[outcome].to_numpy(float)), runs.is_bound.to_numpy(bool))


def _with_fitted(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    design = _design(runs, settings)
    fits = {outcome: _fit(runs, design, outcome) for outcome in OUTCOMES}
    return runs.assign(
        **{f"fitted_{name}": np.exp(design @ fit.coefficients) if fit else math.nan for name, fit in fits.items()}
    )


def exponents(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    """Tabulate each setting's exponent. A value of a setting that has no log gets a "factor" instead."""
    design, rows = _design(runs, settings), []
    for outcome in OUTCOMES:
        fit = _fit(runs, design, outcome)
        for name, *figures in list(zip(design.columns, *fit, strict=True))[1:] if fit else ():
            kind = "exponent" if name in settings else "factor"
            rows.append([outcome, name, kind, *(figures if kind == "exponent" else np.exp(figures))])
    return pd.DataFrame(rows, columns=["outcome", "setting", "kind", "value", "low", "high"])


def left_out(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    """Predict each setting's step from the others. It is its seeds' geometric mean, and a bound if any seed's is."""
    design, rows = _design(runs, settings), []
    for arm, its_runs in runs.groupby("arm", sort=False):
        others = runs.arm != arm
        if fit := _fit(runs[others], design[others], "step"):
            predicted = math.exp(design[~others].iloc[0] @ fit.coefficients)
            step = math.exp(np.log(its_runs.step).mean())
            rows.append([arm, step, its_runs.is_bound.any(), predicted, predicted / step])
    return pd.DataFrame(rows, columns=["arm", "step", "is_bound", "predicted", "ratio"])


def tobit_fit(design: np.ndarray, log_steps: np.ndarray, is_bound: np.ndarray) -> Fit | None:
    """Fit log steps that are normal around a linear function of `design`, [run, coefficient]. Some are lower bounds.

    Return None if the runs that arrive do not decide every coefficient.
    """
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
    """Return each run's expected residual, in deviations: its own, or for a bound the mean of those beyond it."""
    beyond = math.sqrt(2 / math.pi) / special.erfcx(z / math.sqrt(2))
    return np.where(is_bound, beyond, z)


def _margins(design: np.ndarray, z: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """Return the half-width of each coefficient's interval, in deviations.

    The noise is estimated twice, and the wider interval is given: from how far the runs lie off the law, and from how
    far whole settings do. More seeds do not make up for a law that misses a setting, and settings that happen to lie on
    the law do not make up for noisy seeds.
    """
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
