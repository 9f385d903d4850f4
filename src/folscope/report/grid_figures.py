"""What a sweep's grid shows, in words and as a figure: its map of generalisation, and its scaling law."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator, PercentFormatter

from folscope.analysis.generalisation import GROKKING_DELAY, MEMORISED, GeneralisationMap, counts_around
from folscope.analysis.laws import OUTCOMES, Law, is_magnitude
from folscope.report.figure import Sketch, short

MAP_SIZE = (6.75, 4.8)  # inches: the width of a page
_CENSORED = {"below_grid": "below the grid", "above_grid": "above the grid", "unfinished": "unfinished"}
_MOST_PANELS = 4  # of curves over training
_MOST_IN_KEY = 8


def map_in_words(found: GeneralisationMap) -> list[str]:
    """Describe a map's level, thresholds, exponent and grokking runs, in a few sentences."""
    level = f"A run generalises above {found.level:.0%}, half-way from the baseline of {found.baseline:.0%} to 100%."
    return [*_thresholds_in_words(found), level, *_exponent_in_words(found), _grokking_in_words(found)]


def _amount(found: GeneralisationMap, count: float) -> str:
    return f"{count / found.out_of:.0%}" if found.out_of else f"{count:,.0f}"


def _thresholds_in_words(found: GeneralisationMap) -> Iterator[str]:
    for row in found.thresholds.to_dict("records"):
        start = f"With {found.setting} = {row['setting']}, accuracy" if found.setting else "Accuracy"
        censored = [f"{row[column]} {words}" for column, words in _CENSORED.items() if row[column]]
        of_seeds = f" Of {row['seeds']} seeds' thresholds: {', '.join(censored)}." if censored else ""
        yield f"{start} on new problems {_crossing(found, row)}.{of_seeds}"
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


def _exponent_in_words(found: GeneralisationMap) -> Iterator[str]:
    if found.exponent and math.isfinite(found.exponent.high - found.exponent.low):
        factor, low, high = (2**value for value in found.exponent[:3])
        yield f"Doubling {found.setting} multiplies that threshold by {factor:.2f} (90% CI {low:.2f} to {high:.2f})."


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


def map_figure(found: GeneralisationMap) -> Sketch:
    """Return the map's figure for the page."""
    caption = (
        "Solid lines are new problems, and dashed lines trained ones. Top: accuracy at the last step, as the mean and "
        "range over seeds, and the threshold with its 90% CI, which is rounded outwards to the grid, and dotted if "
        "unbounded. Bottom: the mean over seeds, during training. The grey line is half-way from the baseline to 100%."
    )
    return Sketch("map", "From memorising to generalising", caption, MAP_SIZE, partial(draw_map, found), found.runs)


def draw_map(found: GeneralisationMap, canvas: Canvas) -> None:
    """Draw final accuracy by count, the thresholds by setting, and accuracy during training."""
    settings = sorted(found.runs.setting.unique())
    top, bottom = canvas.subfigures(2, squeeze=False)[:, 0]
    widths = [2, 1] if len(settings) > 1 else [1]
    final, *by_setting = top.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
    _final_accuracy(final, found, settings)
    for axes in by_setting:
        _thresholds(axes, found)
    shown = [settings[round(place)] for place in np.linspace(0, len(settings) - 1, min(len(settings), _MOST_PANELS))]
    panels = bottom.subplots(1, len(shown), squeeze=False, sharey=True)[0]
    for axes, setting in zip(panels, shown, strict=True):
        _over_training(axes, found, setting)
    panels[0].set_ylabel("accuracy")
    panels[-1].legend(title=_count_label(found), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for axes in (final, *by_setting, *panels):
        axes.spines[["top", "right"]].set_visible(False)


def _count_label(found: GeneralisationMap) -> str:
    return "share trained on" if found.out_of else "training problems"


def _ramp(name: str, count: int) -> np.ndarray:
    return np.asarray(mpl.colormaps[name](np.linspace(0.1, 0.75, count)))


def _name(found: GeneralisationMap, setting: Any) -> str:
    return f"{found.setting.rpartition('.')[2]} {setting}" if found.setting else ""


def _accuracy_axis(axes: Axes, level: float) -> None:
    axes.axhline(level, color="0.6", lw=0.6, zorder=0)
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _final_accuracy(axes: Axes, found: GeneralisationMap, settings: list[Any]) -> None:
    thresholds = found.thresholds.set_index("setting").threshold.replace([0, math.inf], math.nan)
    for setting, colour in zip(settings, _ramp("plasma", len(settings)), strict=True):
        by_count = found.runs[found.runs.setting == setting].groupby("count")
        for column, style in [("new", "o-"), ("trained", "--")]:
            band = by_count[column].agg(["mean", "min", "max"])
            label = _name(found, setting) if column == "new" else ""
            axes.plot(band.index, band["mean"], style, color=colour, lw=1.2, ms=3, label=label)
            axes.fill_between(band.index, band["min"], band["max"], color=colour, alpha=0.15, lw=0)
        axes.plot(thresholds[setting], found.level, "|", color=colour, ms=9, mew=1.5)
    for label, style in [("new", "-"), ("trained", "--")]:
        axes.plot([], [], style, color="0.3", lw=1.2, label=f"{label} problems")
    counts = sorted(found.runs["count"].unique())
    axes.set(xscale="linear" if found.out_of else "log", xlabel=_count_label(found), ylabel="final accuracy")
    axes.set_xticks(counts, [_amount(found, count) for count in counts])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.legend(loc="best", edgecolor="none", framealpha=1, fontsize="small")
    _accuracy_axis(axes, found.level)


def _thresholds(axes: Axes, found: GeneralisationMap) -> None:
    rows = found.thresholds.replace({"threshold": [0, math.inf]}, math.nan)
    for place, (row, colour) in enumerate(zip(rows.to_dict("records"), _ramp("plasma", len(rows)), strict=True)):
        axes.plot(place, row["threshold"], "o", color=colour, ms=4)
        if row["low"] > 0 and math.isfinite(row["high"]):
            axes.vlines(place, row["low"], row["high"], color=colour, lw=1.2)
        else:
            axes.axvline(place, color=colour, lw=0.8, ls=":")
    axes.set_xticks(range(len(rows)), map(str, rows.setting))
    axes.set(xlim=(-0.5, len(rows) - 0.5), xlabel=(found.setting or "").rpartition(".")[2], ylabel="threshold")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(lambda count, _: _amount(found, count))


def _over_training(axes: Axes, found: GeneralisationMap, setting: Any) -> None:
    counts = sorted(found.runs["count"].unique())
    curves = found.curves[(found.curves.setting == setting) & (found.curves.step > 0)]
    for count, colour in zip(counts, _ramp("viridis", len(counts)), strict=True):
        curve = curves[curves["count"] == count]
        axes.plot(curve.step, curve.new, color=colour, lw=1.2, label=_amount(found, count))
        axes.plot(curve.step, curve.trained, "--", color=colour, lw=0.8)
    axes.set(xscale="log", xlabel="step")
    axes.set_title(_name(found, setting), fontsize="medium", parse_math=False)
    axes.xaxis.set_major_formatter(lambda step, _: short(step))
    _accuracy_axis(axes, found.level)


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
        bounds = f"{low:.2f} to {high:.2f}" if math.isfinite(high) else "too few runs for an interval"
        change = f"Doubling {row['setting']}" if is_exponent else str(row["setting"])
        sentences.append(f"{change} multiplies that step by {factor:.2f} ({bounds}).")
    if len(misses := abs(law.left_out.ratio[~law.left_out.is_bound] - 1)):
        sentences.append(
            f"In leave-one-out cross-validation over the settings, the median error is {misses.median():.0%}, "
            f"and the largest {misses.max():.0%}."
        )
    return sentences


def law_figure(law: Law) -> Sketch:
    caption = (
        "A dot is one run, and a line the fitted law. A triangle is a run that ended before reaching the level, and so "
        "is a lower bound. Both axes are logarithmic."
    )
    size = (1 + 3.6 * max(1, len(law.settings)), 5.2)
    return Sketch("law", "When the transition comes", caption, size, partial(_draw_law, law), law.runs)


def _draw_law(law: Law, canvas: Canvas) -> None:
    settings = law.settings or ["arm"]
    panels = canvas.subplots(len(OUTCOMES), len(settings), squeeze=False, sharey="row")
    for row, outcome in zip(panels, OUTCOMES, strict=True):
        for axes, setting in zip(row, settings, strict=True):
            _law_panel(axes, law.runs, setting, [other for other in settings if other != setting], outcome)
        row[0].set_ylabel(f"{outcome} at the transition")
    for axes in panels[0]:
        if 0 < len(axes.get_legend_handles_labels()[0]) <= _MOST_IN_KEY:
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False, ncols=2, fontsize=7.5)


def _law_panel(axes: Axes, runs: pd.DataFrame, setting: str, others: list[str], outcome: str) -> None:
    """Draw an outcome against one setting, with a line for each combination of the other settings."""
    names = runs[setting].astype(str)
    is_log = is_magnitude(runs[setting])
    x = runs[setting] if is_log else pd.Series(pd.factorize(names)[0], runs.index)
    labels = [", ".join(f"{other} = {run[other]}" for other in others) for run in runs.to_dict("records")]
    lines = runs.assign(x=x).groupby(np.array(labels), sort=False)
    for (label, line), colour in zip(lines, mpl.colormaps["viridis"](np.linspace(0, 0.85, len(lines))), strict=True):
        line = line.sort_values("x")
        axes.plot(line.x, line[f"fitted_{outcome}"], color=colour, lw=1.1, label=label and f" {label}")
        for is_bound, points in line.groupby("is_bound"):
            axes.plot(points.x, points[outcome], "^" if is_bound else "o", color=colour, ms=5 if is_bound else 3.5)
    axes.set(xscale="log" if is_log else "linear", yscale="log", xlabel=setting)
    axes.set_xticks(x.unique(), names.unique())
    spans_little = runs[outcome].max() < 6 * runs[outcome].min()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 5, 7) if spans_little else (1, 2, 5)))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
