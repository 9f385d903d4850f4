"""A map of generalisation, in words and as a figure."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import NullLocator, PercentFormatter

from folscope.analysis.generalisation import GROKKING_DELAY, MEMORISED, GeneralisationMap, counts_around
from folscope.report.figure import Sketch, short

MAP_SIZE = (6.75, 4.8)  # inches: the width of a page
_CENSORED = {"below_grid": "below the grid", "above_grid": "above the grid", "unfinished": "unfinished"}
_MOST_PANELS = 4  # of curves over training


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
    final, *by_setting = top.subplots(1, 1 + (len(settings) > 1), squeeze=False, width_ratios=[2, 1][: len(settings)])[
        0
    ]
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
