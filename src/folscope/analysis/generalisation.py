"""A map of generalisation: accuracy on trained and new problems, over a grid of the number of training problems."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import CONFIDENCE, Evidence, of_mean
from folscope.analysis.history import History
from folscope.analysis.learning_steps import passing_step
from folscope.errors import InputError

COUNT = "problems.count"
NEW, TRAINED = "test/accuracy", "seen/accuracy"
GENERALISED, MEMORISED = 0.5, 0.9  # accuracies, on new and on trained problems
GROKKING_DELAY = 3  # a factor in step


@dataclass(frozen=True, eq=False)
class GeneralisationMap:
    """The tables are DataFrames, whose column `setting` has the value of the grid's other key, named in `setting`.

    `runs` has each run's last accuracies, the steps at which it `memorised` and `generalised`, and whether it `groks`.
    `thresholds` has the number of problems at which new ones pass 50%, with a 90% interval. `curves` has the mean
    accuracies by step. `exponent` is that of the threshold as a power of the setting. `out_of` is all the problems.
    """

    setting: str | None
    runs: pd.DataFrame = field(repr=False)
    thresholds: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)
    exponent: Evidence | None
    out_of: int | None = None

    @property
    def shares_problems(self) -> bool:
        """Whether all seeds have one draw of the problems, so that no interval covers that draw."""
        return self.runs.problems_seed.nunique() == 1


def is_map(grid: Mapping[str, Mapping[str, Any]]) -> bool:
    return len({cell.get(COUNT) for cell in grid.values()} - {None}) > 1


def map_of(arms: Sequence[Arm], grid: Mapping[str, Mapping[str, Any]], out_of: int | None = None) -> GeneralisationMap:
    arms = [arm for arm in arms if arm.name in grid]
    if not is_map(grid) or not arms:
        raise InputError(f"A map needs a sweep with several values of {COUNT} in its [grid], such as diversity.")
    others = [key for key in grid[arms[0].name] if key != COUNT and len({str(cell[key]) for cell in grid.values()}) > 1]
    rows, curves = [], []
    for arm in arms:
        values = [grid[arm.name][key] for key in others]
        cell = {
            "count": grid[arm.name][COUNT],
            "setting": values[0] if len(values) == 1 else ", ".join(map(str, values)),
        }
        rows += [{"arm": arm.name} | cell | _of_run(run) for run in arm.all_runs]
        means = {"new": _mean_curve(arm, NEW), "trained": _mean_curve(arm, TRAINED)}
        curves.append(pd.DataFrame(means).rename_axis("step").reset_index().assign(**cell))
    runs = pd.DataFrame(rows)
    counts = sorted({cell[COUNT] for cell in grid.values()})
    by_seed = _log_thresholds(runs, counts)
    thresholds = pd.DataFrame(list(_thresholds(runs, by_seed)))
    return GeneralisationMap(", ".join(others) or None, runs, thresholds, pd.concat(curves), _exponent(by_seed), out_of)


def _mean_curve(arm: Arm, name: str) -> pd.Series:
    return pd.concat([run.curve(name).values for run in arm.runs], axis=1).mean(axis=1)


def _of_run(run: History) -> dict[str, Any]:
    """A run that diverged or is unfinished has no last accuracy."""
    new, trained = run.curve(NEW).values, run.curve(TRAINED).values
    memorised, generalised = passing_step(trained, MEMORISED), passing_step(new, GENERALISED)
    tests = run.rows(metric="accuracy", set="test").n.max()
    return {
        "seed": run.seed,
        "new": new.iloc[-1] if run.finished else math.nan,
        "trained": trained.iloc[-1] if run.finished else math.nan,
        "tests": int(tests),
        "problems_seed": run.info.identity["problems"]["seed"],
        "steps": int(new.index[-1]),
        "memorised": math.nan if memorised is None else memorised,
        "generalised": math.nan if generalised is None else generalised,
        "groks": bool(memorised and generalised and generalised >= GROKKING_DELAY * memorised),
    }


def log_threshold(accuracy: pd.Series, level: float = GENERALISED) -> float:
    """Where the best rising fit to accuracy by count passes the level. It is infinite outside the grid."""
    rising = optimize.isotonic_regression(accuracy.to_numpy(float)).x
    if rising[0] > level or rising[-1] <= level:
        return -math.inf if rising[0] > level else math.inf
    above = int(np.argmax(rising > level))
    around = slice(above - 1, above + 1)
    return float(np.interp(level, rising[around], np.log(accuracy.index.to_numpy(float))[around]))


def _log_thresholds(runs: pd.DataFrame, counts: Sequence[int]) -> pd.DataFrame:
    """[seed, setting]. It is NaN for a seed that lacks one of the runs."""

    def of_seed(its_runs: pd.DataFrame) -> float:
        accuracy = its_runs.set_index("count").new.reindex(counts)
        return math.nan if accuracy.isna().any() else log_threshold(accuracy)

    return runs.groupby(["seed", "setting"])[["count", "new"]].apply(of_seed).unstack()


def _known(values: pd.Series) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values]


def _thresholds(runs: pd.DataFrame, by_seed: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """With a censored seed there is no mean, so it is the median, which may lie outside the grid: 0 or infinite."""
    for setting, its_runs in runs.groupby("setting"):
        logs = by_seed[setting]
        censored = {"below_grid": np.isneginf(logs), "above_grid": np.isposinf(logs), "unfinished": logs.isna()}
        row = {"setting": setting, "seeds": len(logs)} | {name: int(flags.sum()) for name, flags in censored.items()}
        over_seeds = of_mean(_known(logs), 0)
        middle, low, high = over_seeds[:3]
        if over_seeds.silent:
            middle = statistics.median(logs.dropna()) if logs.notna().any() else math.nan
        if over_seeds.seeds and its_runs.problems_seed.nunique() == 1:
            below, above = _sampling_margins(its_runs)
            low, high = middle - math.hypot(middle - low, below), middle + math.hypot(high - middle, above)
        yield row | {"threshold": math.exp(middle), "low": math.exp(low), "high": math.exp(high)}


def _sampling_margins(runs: pd.DataFrame) -> tuple[float, float]:
    """Of the log threshold, from a test set that all seeds share."""
    accuracy = runs.groupby("count").new.mean().dropna()
    error = stats.norm.ppf((1 + CONFIDENCE) / 2) * math.sqrt(GENERALISED * (1 - GENERALISED) / runs.tests.min())
    lower, middle, upper = (log_threshold(accuracy, GENERALISED + shift) for shift in (-error, 0, error))
    return middle - lower, upper - middle


def _exponent(by_seed: pd.DataFrame) -> Evidence | None:
    """Each seed gives one slope. One whose threshold lies outside the grid at some setting gives none."""
    settings = by_seed.columns
    if len(settings) < 2 or not pd.api.types.is_any_real_numeric_dtype(settings) or settings.min() <= 0:
        return None
    centred = np.log(settings.to_numpy(float)) - np.log(settings.to_numpy(float)).mean()
    slopes = by_seed.where(np.isfinite(by_seed)) @ centred / (centred @ centred)
    return of_mean(_known(slopes), 0)
