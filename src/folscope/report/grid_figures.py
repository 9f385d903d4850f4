"""The chapters of a sweep's grid: its map of generalisation, and its scaling law."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.generalisation import GROKKING_DELAY, MEMORISED, GeneralisationMap, counts_around
from folscope.analysis.laws import OUTCOMES, Law, is_magnitude
from folscope.report.chapters import Chapter, Table
from folscope.report.figure import Figure, Intervals, Lines, Panel, bounds, number, over_seeds

_CENSORED = {"below_grid": "below the grid", "above_grid": "above the grid", "unfinished": "unfinished"}
_MOST_PANELS = 3  # of curves over training
_RANGE = "Bands: the range over seeds"


def map_chapter(found: GeneralisationMap) -> Chapter:
    *answer, level, grokking = map_in_words(found)
    caption = "The thresholds' intervals cover the seeds and the sample of test problems."
    table = Table("thresholds", "", caption, [], [], found.thresholds)
    title = "When does memorising turn into generalising?"
    return Chapter("the-map", title, answer, f"{level} {grokking}", [table], [map_figure(found)], compares=True)


def map_in_words(found: GeneralisationMap) -> list[str]:
    """Give the thresholds, whether the grid's other setting moves them, their level, and the runs that grok."""
    level = f"A run generalises above {found.level:.0%}, half-way from the baseline of {found.baseline:.0%} to 100%."
    return [*_thresholds_in_words(found), *_whether_it_matters(found), level, _grokking_in_words(found)]


def _amount(found: GeneralisationMap, count: float) -> str:
    return f"{count / found.out_of:.0%}" if found.out_of else f"{count:,.0f}"


def _thresholds_in_words(found: GeneralisationMap) -> Iterator[str]:
    for row in found.thresholds.to_dict("records"):
        start = f"With {found.setting} = {row['setting']}, accuracy" if found.setting else "Accuracy"
        censored = [f"{row[column]} {words}" for column, words in _CENSORED.items() if row[column]]
        of_seeds = f" Of {row['seeds']} seeds' thresholds: {', '.join(censored)}." if censored else ""
        yield f"{start} on new problems {_crossing(found, row)}.{of_seeds}"
    yield f"That is after at most {found.runs.steps.max():,} steps, and longer training may lower it."
    if found.shares_problems:
        yield 'That is for one draw of the problems; vary = "all" draws them anew for each seed.'


def _crossing(found: GeneralisationMap, row: Mapping[Any, Any]) -> str:
    if math.isnan(row["threshold"]):
        return "has no threshold yet"
    if not 0 < row["threshold"] < math.inf:
        return f"{'stays under' if row['threshold'] else 'is over'} {found.level:.0%} throughout the grid"
    amount = f"{_amount(found, row['threshold'])} {'of all' if found.out_of else 'training'} problems"
    if row["low"] > 0 and math.isfinite(row["high"]):
        interval = f"90% CI {_amount(found, row['low'])} to {_amount(found, row['high'])}"
    else:
        below, above = counts_around(row["threshold"], found.runs["count"].unique().tolist())
        interval = f"interpolated between {_amount(found, below)} and {_amount(found, above)}; no interval"
    return f"passes {found.level:.0%} at about {amount} ({interval})"


def _whether_it_matters(found: GeneralisationMap) -> Iterator[str]:
    rows, exponent = found.thresholds, found.exponent
    if len(rows) < 2:
        return
    seeds = "one seed" if rows.seeds.min() == 1 else f"{rows.seeds.min()} seeds"
    if exponent and math.isfinite(exponent.high - exponent.low):
        factor, low, high = (2**value for value in exponent[:3])
        matters = exponent.verdict in ("supported", "contradicted")
        reason = f"doubling it multiplies that threshold by {factor:.2f} (90% CI {low:.2f} to {high:.2f})"
    else:
        matters = rows.low.max() > rows.high.min()
        reason = f"the thresholds' 90% CIs {'lie apart' if matters else 'overlap, or are missing'}"
    if matters:
        yield f"The threshold depends on {found.setting}: {reason}."
    else:
        yield f"With {seeds}, this grid cannot tell whether {found.setting} matters: {reason}."


def _grokking_in_words(found: GeneralisationMap) -> str:
    runs = found.runs
    meaning = (
        f"pass {found.level:.0%} on new problems at least {GROKKING_DELAY} times as late as they pass "
        f"{MEMORISED:.0%} on trained ones"
    )
    if not runs.groks.any():
        finished = runs[runs.new.notna()]
        stuck = int((finished.memorised.notna() & finished.generalised.isna()).sum())
        return (
            f"Within {runs.steps.max():,} steps no runs grok, that is, {meaning}. "
            f"Of {len(finished)} finished runs, {stuck} memorise without generalising."
        )
    delays = (runs.generalised / runs.memorised)[runs.groks]
    return f"Of {len(runs)} runs, {len(delays)} grok: they {meaning}. The longest delay is {delays.max():.1f} times."


def map_figure(found: GeneralisationMap) -> Figure:
    """Return a figure of final accuracy by count, the thresholds by setting, and accuracy during training."""
    settings = sorted(found.runs.setting.unique())
    key = (found.setting or "").rpartition(".")[2]
    names = {setting: f"{key} {setting}" if key else "all runs" for setting in settings}
    ticks = {count: _amount(found, count) for count in found.runs["count"].unique().tolist()}
    x, level = "share trained on" if found.out_of else "training problems", {"generalises": found.level}
    panels: list[Panel] = []
    for column in ("new", "trained"):
        by_count = {names[setting]: runs.groupby("count")[column] for setting, runs in found.runs.groupby("setting")}
        lines = {name: runs.agg(value="mean", low="min", high="max").dropna() for name, runs in by_count.items()}
        options: dict[str, Any] = {"x": x, "ticks": ticks, "is_linear": bool(found.out_of), "y": "percent"}
        panels.append(Lines(f"{column} problems, at the end", lines, level if column == "new" else {}, **options))
    rows = found.thresholds.set_index("setting").rename(index=names, columns={"threshold": "value"}).rename_axis("")
    rows = rows[["value", "low", "high"]].replace({"value": [0, math.inf]}, math.nan) / (found.out_of or 1)
    rows.loc[(rows.low == 0) | np.isinf(rows.high), ["low", "high"]] = math.nan
    panels.append(Intervals("threshold", rows, x, ".0%" if found.out_of else ",.0f"))
    for place in np.linspace(0, len(settings) - 1, min(len(settings), _MOST_PANELS)):
        panels.append(_over_training(found, settings[round(place)], names[settings[round(place)]]))
    caption = (
        "First the accuracy at the last step, and the threshold with its 90% CI, which is rounded outwards to the "
        "grid. A dot without a bar has no interval. Then the mean over seeds during training, with a line for each "
        "number of training problems."
    )
    title = "From memorising to generalising"
    return Figure("map", title, caption, list(filter(None, panels)), "accuracy", 3, _RANGE, found.runs)


def _over_training(found: GeneralisationMap, setting: Any, title: str) -> Lines:
    lines, followers = {}, {}
    for count, curves in found.curves[(found.curves.setting == setting) & (found.curves.step > 0)].groupby("count"):
        name = f"{_amount(found, count)} {'of all' if found.out_of else 'problems'}"
        followers[f"{name}, trained"] = name
        for label, column in [(name, "new"), (f"{name}, trained", "trained")]:
            lines[label] = over_seeds([curves.set_index("step")[column]])
    level = {"generalises": found.level}
    return Lines(title, lines, level, ordered=True, y="percent", followers=followers, dashed="on trained problems")


def law_chapter(law: Law) -> Chapter:
    exponents = [
        [row["outcome"], row["setting"], row["kind"], number(row["value"]), bounds(row["low"], row["high"])]
        for row in law.exponents.to_dict("records")
    ]
    predictions = []
    for row in law.left_out.to_dict("records"):
        over, under = ("over ", "under ") if row["is_bound"] else ("", "")
        step, predicted = number(row["step"], ",.0f"), number(row["predicted"], ",.0f")
        predictions.append([row["arm"], over + step, predicted, under + number(row["ratio"])])
    fit = (
        "A power-law fit of the step, or the tokens, to the settings. A categorical setting gets a factor relative to "
        "its first value. The intervals include the lack of fit between settings."
    )
    mean, header = "A setting's step is the geometric mean over its seeds.", ["Left out", "Step", "Predicted", "Ratio"]
    tables = [
        Table("exponents", "", fit, ["Outcome", "Setting", "Parameter", "Value", "90% CI"], exponents, law.exponents),
        Table("predictions", "Leave-one-out predictions", mean, header, predictions, law.left_out),
    ]
    caption = "A dot is the geometric mean of the runs. One that ended before reaching the level gives a lower bound."
    settings = law.settings or ["arm"]
    panels = [_law_panel(law.runs, setting, settings, outcome) for outcome in OUTCOMES for setting in settings]
    figure = Figure("law", "When the transition comes", caption, panels, "", max(2, len(settings)), _RANGE, law.runs)
    return Chapter("the-law", "What is the scaling law?", law_in_words(law), "", tables, [figure], compares=True)


def law_in_words(law: Law) -> list[str]:
    never = int(law.runs.is_bound.sum())
    sentences = [f"Each run is timed by the step at which {law.label} passes {law.level:.3g}."]
    if never:
        sentences.append(f"Of the {len(law.runs)} runs, {never} never did. Such a run gives a lower bound.")
    if law.exponents.empty:
        return [*sentences, "Too few settings have a run that reaches that level, so no law is fitted."]
    for row in law.exponents[law.exponents.outcome == "step"].to_dict("records"):
        is_exponent = row["kind"] == "exponent"
        factor, low, high = (2 ** row[key] if is_exponent else row[key] for key in ("value", "low", "high"))
        interval = bounds(low, high) if math.isfinite(high) else "too few runs for an interval"
        change = f"Doubling {row['setting']}" if is_exponent else str(row["setting"])
        sentences.append(f"{change} multiplies that step by {factor:.2f} ({interval}).")
    if len(misses := abs(law.left_out.ratio[~law.left_out.is_bound] - 1)):
        sentences.append(
            f"In leave-one-out cross-validation over the settings, the median error is {misses.median():.0%}, "
            f"and the largest {misses.max():.0%}."
        )
    return sentences


def _law_panel(runs: pd.DataFrame, setting: str, settings: list[str], outcome: str) -> Lines:
    """Return a panel of an outcome against one setting, with a line for each combination of the other settings."""
    names, is_log = runs[setting].astype(str), is_magnitude(runs[setting])
    x = runs[setting] if is_log else pd.Series(pd.factorize(names)[0], runs.index)
    labels = [", ".join(f"{key} = {run[key]}" for key in settings if key != setting) for run in runs.to_dict("records")]
    lines, followers = {}, {}
    for label, its_runs in runs.assign(x=x).groupby(np.array([label or "runs" for label in labels]), sort=False):
        followers[f"{label}, fitted"] = str(label)
        for name, rows, column in [
            (str(label), its_runs[~its_runs.is_bound], outcome),
            (f"{label}, lower bound", its_runs[its_runs.is_bound], outcome),
            (f"{label}, fitted", its_runs, f"fitted_{outcome}"),
        ]:
            logs = np.log(rows.set_index("x")[column].astype(float)).groupby("x")
            lines[name] = np.exp(logs.agg(value="mean", low="min", high="max").dropna())
    ticks = dict(zip(x, names, strict=True))
    options: dict[str, Any] = {"ticks": ticks, "followers": followers, "dashed": "fitted law"}
    return Lines("", lines, x=setting, unit=f"{outcome} at the transition", is_linear=not is_log, y="log", **options)
