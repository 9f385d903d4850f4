"""When a transition comes in each run of a grid, and the power law of the settings that this follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis import power_law
from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import Arrival, Target, arrival, candidates, nearest
from folscope.analysis.curves import Curve
from folscope.errors import InputError
from folscope.store.sweep_folder import LawChoice

OUTCOMES = ("step", "tokens")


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


def law_of(arms: Sequence[Arm], grid: dict[str, dict[str, Any]], choice: LawChoice) -> Law:
    """`grid` has each arm's settings. A run that diverged or is unfinished counts as far as it goes."""
    arms = [arm for arm in arms if arm.name in grid]
    if not arms:
        raise InputError("A law needs a sweep with a [grid], and a run of it that has started.")
    curves = [(arm, run, run.curve(choice.curve)) for arm in arms for run in arm.all_runs]
    level, sign = _level([curve for _, _, curve in curves], choice)
    rows = []
    for arm, run, curve in curves:
        when = arrival(curve.values, level, sign, end_counts=True)
        if when is None:
            raise InputError(f'{run.name}: "{curve.name}" is beyond {level:.3g} from the start. Set law.level.')
        step, is_bound = Arrival(max(1.0, when.step), when.is_bound)
        outcome = {"step": step, "tokens": step * (run.info.tokens_per_step or 1), "is_bound": is_bound}
        rows.append({"arm": arm.name, "seed": run.seed} | grid[arm.name] | outcome)
    runs = pd.DataFrame(rows)
    settings = [key for key in grid[arms[0].name] if runs[key].astype(str).nunique() > 1]
    runs = with_fitted(runs, settings)
    label = curves[0][2].label
    return Law(choice.curve, label, level, settings, runs, exponents(runs, settings), left_out(runs, settings))


def _level(curves: list[Curve], choice: LawChoice) -> tuple[float, int]:
    """One level for all runs: the median of those that their transitions pass half-way. Returns it and its side."""
    targets: list[Target] = [target for curve in curves if (target := nearest(candidates(curve), choice.near))]
    targets = [target for target in targets if target.detected] or targets
    if choice.level is not None:
        return choice.level, 1 if choice.level > median(curve.values.iloc[0] for curve in curves) else -1
    if not targets:
        place = "" if choice.near is None else f" near step {choice.near:,.0f}"
        raise InputError(f'No run has a transition of "{choice.curve}"{place}. To time a level, set law.level.')
    sign = 1 if sum(target.sign for target in targets) > 0 else -1
    return median(target.level for target in targets if target.sign == sign), sign


def is_magnitude(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values) and values.min() > 0


def _design(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    """A column for the log of each setting. One that has no log gets a column for each of its values but the first."""
    columns = {"constant": pd.Series(1.0, runs.index)}
    for key in settings:
        if is_magnitude(runs[key]):
            logs = np.log(runs[key].astype(float))
            columns[key] = logs - logs.mean()
        else:
            names = runs[key].astype(str)
            columns |= {f"{key} = {name}": (names == name).astype(float) for name in names.unique()[1:]}
    return pd.DataFrame(columns)


def _fit(runs: pd.DataFrame, design: pd.DataFrame, outcome: str) -> power_law.Fit | None:
    return power_law.fit(design.to_numpy(), np.log(runs[outcome].to_numpy(float)), runs.is_bound.to_numpy(bool))


def with_fitted(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    design = _design(runs, settings)
    fits = {outcome: _fit(runs, design, outcome) for outcome in OUTCOMES}
    return runs.assign(
        **{f"fitted_{name}": np.exp(design @ fit.coefficients) if fit else math.nan for name, fit in fits.items()}
    )


def exponents(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    """For a value of a setting that has no log, `kind` is "factor", and the figures are that factor."""
    design, rows = _design(runs, settings), []
    for outcome in OUTCOMES:
        fit = _fit(runs, design, outcome)
        for name, *figures in list(zip(design.columns, *fit, strict=True))[1:] if fit else ():
            kind = "exponent" if name in settings else "factor"
            rows.append([outcome, name, kind, *(figures if kind == "exponent" else np.exp(figures))])
    return pd.DataFrame(rows, columns=["outcome", "setting", "kind", "value", "low", "high"])


def left_out(runs: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    """A setting's step is the geometric mean of its seeds', and a bound if any of them is."""
    design, rows = _design(runs, settings), []
    for arm, its_runs in runs.groupby("arm", sort=False):
        others = runs.arm != arm
        if fit := _fit(runs[others], design[others], "step"):
            predicted = math.exp(design[~others].iloc[0] @ fit.coefficients)
            step = math.exp(np.log(its_runs.step).mean())
            rows.append([arm, step, its_runs.is_bound.any(), predicted, predicted / step])
    return pd.DataFrame(rows, columns=["arm", "step", "is_bound", "predicted", "ratio"])
