"""A grid's law, in words and as a figure."""

import math
from functools import partial

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

from folscope.analysis.laws import OUTCOMES, Law, is_magnitude
from folscope.report.figure import Sketch

_MOST_IN_KEY = 8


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
    return Sketch("law", "When the transition comes", caption, size, partial(_draw, law), law.runs)


def _draw(law: Law, canvas: Canvas) -> None:
    settings = law.settings or ["arm"]
    panels = canvas.subplots(len(OUTCOMES), len(settings), squeeze=False, sharey="row")
    for row, outcome in zip(panels, OUTCOMES, strict=True):
        for axes, setting in zip(row, settings, strict=True):
            _panel(axes, law.runs, setting, [other for other in settings if other != setting], outcome)
        row[0].set_ylabel(f"{outcome} at the transition")
    for axes in panels[0]:
        if 0 < len(axes.get_legend_handles_labels()[0]) <= _MOST_IN_KEY:
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False, ncols=2, fontsize=7.5)


def _panel(axes: Axes, runs: pd.DataFrame, setting: str, others: list[str], outcome: str) -> None:
    """With a line for each combination of the other settings."""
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
