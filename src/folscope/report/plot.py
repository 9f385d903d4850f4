"""Curves as one plain matplotlib figure, for a notebook or a paper."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import LogFormatter

from folscope.analysis.arms import Arm
from folscope.analysis.curves import ANY, Curve
from folscope.analysis.seeds import in_most_seeds
from folscope.errors import InputError
from folscope.report.drawing import COLOURS, STYLE, axis_start, baseline_dashes, log_step_axis, mark_changes_of_runs
from folscope.report.figure import counter_of, named_line, outline
from folscope.store.files import atomic

_NOTEBOOK_SIZE = (5.5, 3.2)  # inches
_FORMS = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_DOTS_AN_INCH, _MOST_PIXELS = 300, 50_000_000
_CHARACTERS_AN_INCH = 12
_LABEL_ROOM = 0.1  # of the axis: transitions that are closer have their steps on different lines


class View(NamedTuple):
    first: float | None = None
    last: float | None = None
    x: str = "log"
    y: str = "linear"
    y_label: str | None = None


class NotebookCanvas(Canvas):
    """It shows itself in a notebook without pyplot, whose global state is left alone."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def save_plot(arms: Sequence[Arm], names: Sequence[str], view: View, size: tuple[float, float], out: Path) -> None:
    form = out.suffix.lower().removeprefix(".")
    if form not in _FORMS:
        raise InputError(f"{out}: name a .pdf, .svg or .png file.")
    if form == "png" and math.prod(size) * _DOTS_AN_INCH**2 > _MOST_PIXELS:
        raise InputError(
            f"{out}: {size[0]:g} by {size[1]:g} inches is too large for a PNG, which may have "
            f"{_MOST_PIXELS / _DOTS_AN_INCH**2:.0f} square inches. Make it smaller, or name a .pdf or .svg file."
        )
    with mpl.rc_context(STYLE | {"font.size": 8, "svg.fonttype": "none"}):
        canvas = plot_curves(arms, names, Canvas(size, layout="constrained").subplots(), view)
        with atomic(out) as partial:
            canvas.savefig(partial, format=form, dpi=_DOTS_AN_INCH, metadata=_FORMS[form])


def plot_curves(arms: Sequence[Arm], names: Sequence[str], axes: Axes | None = None, view: View = View()) -> Any:  # noqa: B008
    """Seeds are bands, and each transition that most of them have is a dotted line with its step."""
    if not names:
        raise InputError("Name at least one curve to plot.")
    named = [_first_with(arms, name) for name in names]
    curves = [part for curve in named for part in _parts(arms, curve)]
    if len(named) == 1 < len(curves) and not named[0].unit:
        view = view._replace(y_label=view.y_label or named[0].label.removeprefix("mean "))
    axes = axes or NotebookCanvas(_NOTEBOOK_SIZE, layout="constrained").subplots()
    drawn = [(arm, curve) for curve in curves for arm in arms if arm.curves(curve.name)]
    bands = [named_line(arm, curve.name).loc[view.first : view.last] for arm, curve in drawn]
    steps = pd.concat(bands).index
    if steps.empty:
        raise InputError("No step in that range was measured.")

    marks = []
    for number, ((arm, curve), whole) in enumerate(zip(drawn, bands, strict=True)):
        band = outline(whole, view.x)
        colour = COLOURS[number] if len(drawn) <= len(COLOURS) else to_hex(mpl.colormaps["turbo"](number / len(drawn)))
        parts = [curve.label if len(curves) > 1 else "", arm.name if len(arms) > 1 else ""]
        label = ": ".join(filter(None, parts))
        # A leading space, since matplotlib hides a label that starts with an underscore.
        axes.plot(
            band.index,
            band.value,
            color=colour,
            lw=1.2,
            marker="." if len(band) < 15 else "",
            label=label and f" {label}",
        )
        axes.fill_between(band.index, band.low, band.high, color=colour, alpha=0.2, lw=0)
        mark_changes_of_runs(axes, whole)
        marks += [(step, opening, colour) for step, opening in _marks(arm, curve) if steps.min() <= step <= steps.max()]
    for label, value in curves[0].baselines.items() if len(curves) == 1 else ():
        axes.axhline(value, color="0.25", ls=baseline_dashes(label), lw=0.8, label=f" {label}")
    _frame(axes, view, curves, steps)
    axes.set_xlabel(counter_of(arms))
    _mark(axes, marks)
    return axes.figure


def _marks(arm: Arm, curve: Curve) -> Iterator[tuple[float, str]]:
    """A transition that is under way has no middle yet, so it is marked where it starts, as "from 470"."""
    for transition in in_most_seeds(arm, curve.name):
        yield (transition.mean("start"), "from ") if transition.under_way else (transition.step, "")


def _first_with(arms: Sequence[Arm], name: str) -> Curve:
    return next((curve for arm in arms for curve in arm.curves(name)), None) or arms[0].first.curve(name)


def _parts(arms: Sequence[Arm], curve: Curve) -> list[Curve]:
    """A measure that was recorded only by part, such as by depth, is drawn as a line for each, not as their mean."""
    run = next(run for arm in arms for run in arm.runs if run.find(curve.name))
    entry = run.catalogue[curve.name]
    if entry.metric.combine == "max" or ANY not in entry.spec.where.values():
        return [curve]
    names = [name for name, part in run.catalogue.items() if part.part_of == curve.name]
    return [run.curve(name) for name in sorted(names, key=_with_numbers_in_order)]


def _with_numbers_in_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def _frame(axes: Axes, view: View, curves: list[Curve], steps: pd.Index) -> None:
    if view.x == "log":
        log_step_axis(axes, axis_start(steps), steps.max())
    elif steps.min() < steps.max():
        axes.set_xlim(steps.min(), steps.max())
    if view.y == "log":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    units = ", ".join(dict.fromkeys(curve.unit for curve in curves if curve.unit))
    if len(curves) == 1:
        units = f"{curves[0].label} ({units})" if units else curves[0].label
    characters = int(axes.figure.bbox.height / axes.figure.dpi * _CHARACTERS_AN_INCH)
    axes.set_ylabel(textwrap.fill(view.y_label or units or "value", characters), parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(edgecolor="none", framealpha=0.85).get_texts():
            text.set_parse_math(False)


def _mark(axes: Axes, marks: list[tuple[float, str, str]]) -> None:
    last_on_line: list[float] = []
    for step, opening, colour in sorted(marks):
        place = (axes.transScale + axes.transLimits).transform((step, 1))[0]
        line = next((n for n, last in enumerate(last_on_line) if place - last > _LABEL_ROOM), len(last_on_line))
        last_on_line[line : line + 1] = [place]
        axes.axvline(step, color=colour, ls=":", lw=0.9)
        text = f"{step:,.0f}" if step >= 10 else f"{step:.2g}"
        offset = (0, 2 + line * math.ceil(mpl.rcParams["font.size"]))
        axes.annotate(
            opening + text, (step, 1), offset, ("data", "axes fraction"), "offset points", color=colour, ha="center"
        )
