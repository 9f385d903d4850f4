"""A map of generalisation: accuracy on trained and new problems, over a grid of the number of training problems."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import arrival_table
from folscope.analysis.evidence import CONFIDENCE, Evidence, of_mean
from folscope.analysis.history import History
from folscope.errors import InputError

COUNT = "problems.count"
NEW, TRAINED = "test/accuracy", "seen/accuracy"
MEMORISED = 0.9  # an accuracy on trained problems
GROKKING_DELAY = 3  # a factor in step


@dataclass(frozen=True, eq=False)
class GeneralisationMap:
    """Accuracy on new and trained problems over a grid, and the number of problems that generalising takes.

    A run has generalised above `level`, which is half-way from `baseline` to 100%. The tables are DataFrames, whose
    column `setting` has the value of the grid's other key, named in `setting`.

    `runs` has each run's last accuracies, the steps at which it `memorised` and `generalised`, and whether it `groks`.
    `thresholds` has the number of problems at which new ones pass the level, with a 90% interval. `curves` has the mean
    accuracies by step. `exponent` is that of the threshold as a power of the setting. `out_of` is all the problems.
    """

    setting: str | None
    baseline: float
    level: float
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
    """Return whether a sweep's grid varies the number of training problems."""
    return len({cell.get(COUNT) for cell in grid.values()} - {None}) > 1


def map_of(arms: Sequence[Arm], grid: Mapping[str, Mapping[str, Any]], out_of: int | None = None) -> GeneralisationMap:
    """Map a sweep over `problems.count`. `grid` has each arm's settings."""
    arms = [arm for arm in arms if arm.name in grid]
    if not is_map(grid) or not arms:
        raise InputError(f"A map needs a sweep with several values of {COUNT} in its [grid], such as diversity.")
    others = [key for key in grid[arms[0].name] if key != COUNT and len({str(cell[key]) for cell in grid.values()}) > 1]
    fewest = min(grid[arm.name][COUNT] for arm in arms)
    baseline = _baseline([run for arm in arms if grid[arm.name][COUNT] == fewest for run in arm.all_runs])
    level = (1 + baseline) / 2
    rows, curves = [], []
    for arm in arms:
        values = [grid[arm.name][key] for key in others]
        value = values[0] if len(values) == 1 else ", ".join(map(str, values))
        cell = {"count": grid[arm.name][COUNT], "setting": value}
        rows += [{"arm": arm.name} | cell | _of_run(run) for run in arm.all_runs]
        means = {"new": _mean_curve(arm, NEW), "trained": _mean_curve(arm, TRAINED)}
        curves.append(pd.DataFrame(means).rename_axis("step").reset_index().assign(**cell))
    runs = pd.DataFrame(rows)
    for column, name, its_level in [("memorised", TRAINED, MEMORISED), ("generalised", NEW, level)]:
        timed = arrival_table(arms, name, its_level, sign=1)
        runs[column] = timed.step.mask(timed.is_bound).astype(float)
    runs["groks"] = (runs.memorised > 0) & (runs.generalised >= GROKKING_DELAY * runs.memorised)
    counts = sorted({cell[COUNT] for cell in grid.values()})
    thresholds, exponent = thresholds_of(runs, counts, level)
    setting = ", ".join(others) or None
    return GeneralisationMap(setting, baseline, level, runs, thresholds, pd.concat(curves), exponent, out_of)


def _baseline(runs: Sequence[History]) -> float:
    """Return the mean of the runs' best baselines. With the fewest problems, that is what guessing scores."""
    return statistics.fmean(max([_commonest_share(run), *run.curve(NEW).baselines.values()]) for run in runs)


def _commonest_share(run: History) -> float:
    """Return the share of test problems that have the commonest answer, or 0 if the run has kept no completions."""
    completions = run.folder.details("completions", "test") if run.folder else pd.DataFrame()
    if "reference" not in completions:
        return 0.0
    return float(completions.reference.value_counts(normalize=True).max())  # every step has the same problems


def _mean_curve(arm: Arm, name: str) -> pd.Series:
    return pd.concat([run.curve(name).values for run in arm.runs], axis=1).mean(axis=1)


def _of_run(run: History) -> dict[str, Any]:
    """Return a run's row of the map. A run that diverged or is unfinished has no last accuracy."""
    new, trained = run.curve(NEW).values, run.curve(TRAINED).values
    tests = run.rows(metric="accuracy", set="test").n.max()
    return {
        "seed": run.seed,
        "new": new.iloc[-1] if run.finished else math.nan,
        "trained": trained.iloc[-1] if run.finished else math.nan,
        "tests": int(tests),
        "problems_seed": run.info.identity["problems"]["seed"],
        "steps": int(new.index[-1]),
    }


def thresholds_of(runs: pd.DataFrame, counts: Sequence[int], level: float) -> tuple[pd.DataFrame, Evidence | None]:
    """Return each setting's threshold with its interval, and the threshold's exponent in the setting.

    Accuracy may rise anywhere between two counts of the grid, so both intervals allow for the whole of that gap.
    """

    def of_seed(its_runs: pd.DataFrame) -> float:
        accuracy = its_runs.set_index("count").new.reindex(counts)
        return math.nan if accuracy.isna().any() else _log_threshold(accuracy, level)

    by_seed = runs.groupby(["seed", "setting"])[["count", "new"]].apply(of_seed).unstack()  # [seed, setting]
    rows = [
        {"setting": setting} | _threshold(by_seed[setting], its_runs, counts, level)
        for setting, its_runs in runs.groupby("setting")
    ]
    return pd.DataFrame(rows), _exponent(by_seed, counts)


def _log_threshold(accuracy: pd.Series, level: float) -> float:
    """Return the log count at which the best rising fit passes the level. It is infinite outside the grid."""
    rising = optimize.isotonic_regression(accuracy.to_numpy(float)).x
    if rising[0] > level or rising[-1] <= level:
        return -math.inf if rising[0] > level else math.inf
    above = int(np.argmax(rising > level))
    around = slice(above - 1, above + 1)
    return float(np.interp(level, rising[around], np.log(accuracy.index.to_numpy(float))[around]))


def _known(values: pd.Series) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values]


def _threshold(logs: pd.Series, runs: pd.DataFrame, counts: Sequence[int], level: float) -> dict[str, Any]:
    """Pool the seeds' log thresholds. With a censored seed it is their median, which may be 0 or infinite."""
    censored = {"below_grid": np.isneginf(logs), "above_grid": np.isposinf(logs), "unfinished": logs.isna()}
    row = {"seeds": len(logs)} | {name: int(flags.sum()) for name, flags in censored.items()}
    over_seeds = of_mean(_known(logs), 0)
    middle, low, high = over_seeds[:3]
    if over_seeds.silent:
        middle = statistics.median(logs.dropna()) if logs.notna().any() else math.nan
    if over_seeds.seeds and runs.problems_seed.nunique() == 1:
        below, above = _sampling_margins(runs, level)
        low, high = middle - math.hypot(middle - low, below), middle + math.hypot(high - middle, above)
    threshold, low, high = np.exp([middle, low, high])
    return row | {"threshold": threshold, "low": counts_around(low, counts)[0], "high": counts_around(high, counts)[1]}


def counts_around(count: float, counts: Sequence[int]) -> tuple[float, float]:
    """Return the grid's nearest counts below and above this one. Where the grid has none, it stands for itself."""
    below = max((one for one in counts if one <= count), default=count)
    above = min((one for one in counts if one >= count), default=count)
    return float(below), float(above)


def _sampling_margins(runs: pd.DataFrame, level: float) -> tuple[float, float]:
    """Return the log threshold's margins from a test set that all seeds share."""
    accuracy = runs.groupby("count").new.mean().dropna()
    error = stats.norm.ppf((1 + CONFIDENCE) / 2) * math.sqrt(level * (1 - level) / runs.tests.min())
    lower, middle, upper = (_log_threshold(accuracy, level + shift) for shift in (-error, 0, error))
    return middle - lower, upper - middle


def _exponent(by_seed: pd.DataFrame, counts: Sequence[int]) -> Evidence | None:
    """Pool each seed's slope of log threshold on log setting. A seed with a censored threshold gives none."""
    settings = by_seed.columns
    if len(settings) < 2 or not pd.api.types.is_any_real_numeric_dtype(settings) or settings.min() <= 0:
        return None
    centred = np.log(settings.to_numpy(float)) - np.log(settings.to_numpy(float)).mean()
    weights = centred / (centred @ centred)  # [setting]
    logs = by_seed.where(np.isfinite(by_seed))
    slopes = logs @ weights  # [seed]
    over_seeds = of_mean(_known(slopes), 0)

    # How much less and more each slope could be, were its thresholds at the ends of their gaps.
    gaps = np.log([[counts_around(count, counts) for count in seed] for seed in np.exp(logs.to_numpy())])
    ends = gaps * weights[:, None]  # [seed, setting, end]
    less, more = slopes - ends.min(2).sum(1), ends.max(2).sum(1) - slopes
    if slopes.isna().all():
        return over_seeds
    return over_seeds._replace(low=over_seeds.low - less.mean(), high=over_seeds.high + more.mean())
