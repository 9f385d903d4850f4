"""Plain matplotlib figures for a notebook or a paper: curves, and the heat map of activation patching."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import LogFormatter

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve
from folscope.errors import InputError
from folscope.report import drawing
from folscope.report.figure import (
    counter_of,
    is_drawn_by_part,
    label_with_unit,
    named_line,
    short,
    transition_steps,
)
from folscope.store.files import atomic
from folscope.store.sections import suggestion

COLUMN_WIDTH = 3.25  # inches
_NOTEBOOK_SIZE = (5.5, 3.2)  # inches
_DOTS_AN_INCH, _MOST_PIXELS = 300, 50_000_000
_CHARACTERS_AN_INCH = 12
_MOST_ENTRIES_INSIDE, _LONGEST_ENTRY_BESIDE = 3, 20  # of the legend; in characters
_SCALES = ("log", "linear")


class View(NamedTuple):
    """The options of `folscope plot`. `first` and `last` count what the curves are drawn `against`."""

    first: float | None = None
    last: float | None = None
    x: str = "log"
    y: str = "linear"
    y_label: str | None = None
    against: str = "step"
    arms: Sequence[str] = ()
    marks: bool = True
    labels: Sequence[str] = ()


class NotebookCanvas(Canvas):
    """A figure that shows itself in a notebook without pyplot, whose global state is left alone."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def save_plot(arms: Sequence[Arm], names: Sequence[str], view: View, size: tuple[float, float], out: Path) -> None:
    """Plot curves and save the figure. `size` is in inches."""
    save_drawing(lambda canvas: plot_curves(arms, names, canvas.subplots(), view), size, out)


def save_drawing(draw: Callable[[Canvas], object], size: tuple[float, float], out: Path) -> None:
    """Let a function draw on a new figure, and save that in the format that the file's name gives."""
    form = out.suffix.lower().removeprefix(".")
    if form not in drawing.UNDATED:
        raise InputError(f"{out}: name a .pdf, .svg or .png file.")
    if form == "png" and math.prod(size) * _DOTS_AN_INCH**2 > _MOST_PIXELS:
        raise InputError(
            f"{out}: {size[0]:g} by {size[1]:g} inches is too large for a PNG, which may have "
            f"{_MOST_PIXELS / _DOTS_AN_INCH**2:.0f} square inches. Make it smaller, or name a .pdf or .svg file."
        )
    with mpl.rc_context(drawing.STYLE | {"font.size": 8, "svg.fonttype": "none"}):
        canvas = Canvas(size, layout="constrained")
        draw(canvas)
        with atomic(out) as partial:
            canvas.savefig(partial, format=form, dpi=_DOTS_AN_INCH, metadata=drawing.UNDATED[form])


def plot_curves(arms: Sequence[Arm], names: Sequence[str], axes: Axes | None = None, view: View = View()) -> Any:  # noqa: B008
    """Plot curves, and return the figure. Seeds are bands, and the transitions that most have are dotted lines."""
    if not names:
        raise InputError("Name at least one curve to plot.")
    for option, allowed in {"x": _SCALES, "y": _SCALES, "against": ("step", "tokens")}.items():
        if getattr(view, option) not in allowed:
            raise InputError(f'{option} must be {" or ".join(allowed)}, not "{getattr(view, option)}".')
    arms = _chosen(arms, view.arms)
    named = [_first_with(arms, name) for name in names]
    curves = [part for curve in named for part in _parts(arms, curve)]
    if len(named) == 1 < len(curves):  # the axis names the measure, and the legend only its parts
        whole = replace(named[0], label=named[0].label.removeprefix("mean "))
        curves = [replace(part, label=part.name.removeprefix(f"{whole.name}/")) for part in curves]
        view = view._replace(y_label=view.y_label or label_with_unit(whole))
    axes = axes or NotebookCanvas(_NOTEBOOK_SIZE, layout="constrained").subplots()
    drawn = [(arm, curve) for curve in curves for arm in arms if arm.curves(curve.name)]
    labels = _legend(drawn, view.labels, names_curves=len(curves) > 1, names_arms=len(arms) > 1)
    bands, marks = [], []
    for (arm, curve), label, colour in zip(drawn, labels, drawing.palette(len(drawn)), strict=True):
        band, scale = named_line(arm, curve.name), _per_step(arm, view.against)
        bands.append(band.set_axis(band.index * scale).loc[view.first : view.last])
        drawing.draw_line(axes, bands[-1], label, colour.light, 1.2, view.x)
        for mark in transition_steps(arm, curve.name) if view.marks else ():
            marks.append((mark._replace(step=mark.step * scale), colour.light))
    steps = pd.concat(bands).index
    if steps.empty:
        raise InputError("No step in that range was measured.")
    if len(curves) == 1:
        drawing.draw_baselines(axes, curves[0].baselines, drawing.baseline_dashes(curves[0].baselines))
    _frame(axes, view, curves, steps)
    axes.set_xlabel("tokens" if view.against == "tokens" else counter_of(arms))
    drawing.mark_transitions(axes, marks)
    return axes.figure


def _legend(drawn: list[tuple[Arm, Curve]], labels: Sequence[str], names_curves: bool, names_arms: bool) -> list[str]:
    if labels and len(labels) != len(drawn):
        lines = ", ".join(f"{curve.name} of {arm.name}" for arm, curve in drawn)
        raise InputError(f"Give one label for each line, not {len(labels)} for {len(drawn)}. In order: {lines}.")
    parts = ([curve.label if names_curves else "", arm.name if names_arms else ""] for arm, curve in drawn)
    return list(labels) or [": ".join(filter(None, its_parts)) for its_parts in parts]


def _chosen(arms: Sequence[Arm], names: Sequence[str]) -> Sequence[Arm]:
    by_name = {arm.name: arm for arm in arms}
    for name in names:
        if name not in by_name:
            raise InputError(f'There is no arm "{name}". {suggestion(name, by_name)}')
    return [by_name[name] for name in names] or arms


def _per_step(arm: Arm, against: str) -> int:
    if against == "step":
        return 1
    if not arm.first.info.tokens_per_step:
        raise InputError(f"{arm.name}: its tokens per step are not recorded, so plot it against the step.")
    return arm.first.info.tokens_per_step


def _first_with(arms: Sequence[Arm], name: str) -> Curve:
    return next((curve for arm in arms for curve in arm.curves(name)), None) or arms[0].first.curve(name)


def _parts(arms: Sequence[Arm], curve: Curve) -> list[Curve]:
    run = next(run for arm in arms for run in arm.runs if run.find(curve.name))
    if not is_drawn_by_part(run.catalogue[curve.name]):
        return [curve]
    return [run.curve(name) for name in sorted(run.part_names(curve.name), key=_with_numbers_in_order)]


def _with_numbers_in_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def _frame(axes: Axes, view: View, curves: list[Curve], steps: pd.Index) -> None:
    if view.x == "log":
        drawing.log_step_axis(axes, drawing.axis_start(steps), steps.max())
    elif steps.min() < steps.max():
        axes.set_xlim(steps.min(), steps.max())
        axes.xaxis.set_major_formatter(lambda step, _: short(step))
    if view.y == "log":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    units = ", ".join(dict.fromkeys(curve.unit for curve in curves if curve.unit))
    if len(curves) == 1:
        units = label_with_unit(curves[0])
    characters = int(axes.figure.bbox.height / axes.figure.dpi * _CHARACTERS_AN_INCH)
    y_label = view.y_label or units or ", ".join(curve.label for curve in curves)
    axes.set_ylabel(textwrap.fill(y_label, characters), parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if entries := axes.get_legend_handles_labels()[1]:
        place: dict[str, Any] = {}
        if len(entries) > _MOST_ENTRIES_INSIDE and max(map(len, entries)) <= _LONGEST_ENTRY_BESIDE:
            place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        elif len(entries) > _MOST_ENTRIES_INSIDE:
            place = {"fontsize": "x-small"}
        for text in axes.legend(edgecolor="none", framealpha=0.85, **place).get_texts():
            text.set_parse_math(False)


def patching_map(table: pd.DataFrame) -> Canvas:
    """Draw the effect of patching each part of the model at each position, as a heat map."""
    cells = table.pivot_table("effect", "part", "position", sort=False)
    figure = NotebookCanvas((3.6 + 0.3 * cells.shape[1], 1.7 + 0.2 * cells.shape[0]), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(cells, cmap="RdBu_r", norm=CenteredNorm(), aspect="auto")
    axes.set_xticks(range(cells.shape[1]), cells.columns, rotation=90, parse_math=False)
    axes.set_yticks(range(cells.shape[0]), cells.index)
    axes.set_xlabel("positions patched")
    axes.set_title(f"The clean prompt gives {table.gap.iloc[0]:+.2f}", fontsize="medium")
    figure.colorbar(image, label="rise in the logit difference")
    return figure
