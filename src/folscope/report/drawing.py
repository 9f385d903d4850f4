"""Figures drawn by matplotlib and saved as SVG, PDF and CSV, in the colours and line styles that the page shares."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LogNorm, Normalize, to_hex
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from folscope.report.figure import Figure, Heat, Lines, Mark, Sketch, changes_of_runs, outline, short
from folscope.store.files import atomic
from folscope.store.records import save_csv

STYLE: Any = {"font.size": 8.5, "axes.titlesize": 9.5, "text.parse_math": False, "svg.hashsalt": "folscope"}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "pdf.fonttype": 42, "axes.titley": 1.0}
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}  # each format's metadata
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _ACROSS, _DOWN = 10.5, 0.75, 0.15, 0.55, 0.5, 0.62, 0.95  # inches
_MOST_LABELS = 80
_MARK_SIZE = 7  # points
_LATE_START = 5  # if nothing is measured before such a step, the axis begins there and leaves out step 0
# After Okabe and Ito's colour-blind-safe palette. Each colour has a contrast of at least 3 to 1 against its theme's
# background (WCAG 2.1, criterion 1.4.11).
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#B87F00", "#6F4C9B", "#3D95C7"]
_ON_DARK = ["#56B4E9", "#F07830", "#00B888", "#CC79A7", "#E8E8E8", "#F0E442", "#A98BDB", "#2A80C0"]
_DASHES = [(6, 4), (8, 3, 2, 3), (14, 3), (3, 3)]  # in line widths
TRANSITION_DASHES = (1, 2)
Dashes = dict[str, tuple[int, ...]]  # by the label of a baseline


class Colour(NamedTuple):
    light: str
    dark: str


def palette(count: int, ordered: bool = False) -> list[Colour]:
    """Return a colour for each line. Many lines, or lines in an order, are coloured by a ramp."""
    if count > len(COLOURS) or (ordered and count > 2):
        ramp = mpl.colormaps["plasma"]
        return [Colour(to_hex(ramp(0.62 * at)), to_hex(ramp(0.45 + 0.55 * at))) for at in np.linspace(0, 1, count)]
    return list(map(Colour, COLOURS[:count], _ON_DARK))


def line_widths(count: int) -> list[float]:
    """Return each line's width in points. Later lines are thinner, so that none hides an earlier one."""
    return np.linspace(1.7, 1.0, count).round(2).tolist()


def baseline_dashes(labels: Iterable[str]) -> Dashes:
    return dict(zip(dict.fromkeys(labels), cycle(_DASHES)))


def save(figure: Figure | Sketch, folder: Path) -> Path:
    """Save a figure as SVG, PDF and CSV in a folder, and return the SVG file."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas = _drawn(figure) if isinstance(figure, Figure) else _sketched(figure)
        for form in ("svg", "pdf"):
            with atomic(folder / f"{figure.name}.{form}") as partial:
                canvas.savefig(partial, format=form, metadata=UNDATED[form])
    save_csv(figure.table(), folder / f"{figure.name}.csv")
    return folder / f"{figure.name}.svg"


def _sketched(sketch: Sketch) -> Canvas:
    canvas = Canvas(sketch.size, layout="constrained")
    sketch.draw(canvas)
    return canvas


def _drawn(figure: Figure) -> Canvas:
    """Draw a figure's panels at positions in inches. Matplotlib's own layout would draw everything twice more."""
    panels, first = figure.panels, figure.panels[0]
    columns = min(figure.columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    lines = [panel for panel in panels if isinstance(panel, Lines)]
    colours, dashes = styles_of(lines)
    entries = len(colours) + len(dashes) + 2
    key = 0.22 * math.ceil(entries / 6) + 0.2 if lines else 0.7
    tall = 1.9 if isinstance(first, Lines) else max(1.7, min(_MOST_LABELS, len(first.cells)) * 0.115)
    margin = _LEFT
    across = _ACROSS if lines or rows > 1 else 0.2
    width, height = _WIDTH if columns > 2 else 8.0, _TOP + rows * tall + (rows - 1) * _DOWN + _BOTTOM + key
    if isinstance(first, Heat):  # room for long names of rows
        margin = max(_LEFT, 0.35 + 0.06 * max(len(str(name)) for name in first.cells.index))
    wide = (width - margin - _RIGHT - (columns - 1) * across) / columns
    canvas = Canvas((width, height))
    scale = scale_of([panel for panel in panels if isinstance(panel, Heat)]) if not lines else None
    for number, panel in enumerate(panels):
        row, column = divmod(number, columns)
        left, top = margin + column * (wide + across), height - _TOP - row * (tall + _DOWN)
        axes = canvas.add_axes((left / width, (top - tall) / height, wide / width, tall / height))
        mark_rows = 0
        if isinstance(panel, Lines):
            _lines(axes, panel, colours, dashes)
            mark_rows = mark_transitions(axes, [(mark, "0.1") for mark in panel.transitions], " transition")
            axes.set_ylabel(panel.unit or (figure.unit if column == 0 else ""))
        else:
            image = _heat(axes, panel, scale, labelled=column == 0)
        axes.set_title(panel.title, pad=5 + mark_rows * _MARK_SIZE)
    if lines:
        canvas.text(0.995, 0.02 / height, figure.bands, ha="right", va="bottom", fontsize=7, color="0.4")
        pairs = (pair for axes in canvas.axes for pair in zip(*axes.get_legend_handles_labels(), strict=True))
        handles = {name[1:]: handle for handle, name in pairs}
        foot = (0.5, 0.1 / height)
        canvas.legend(handles.values(), list(handles), loc="lower center", bbox_to_anchor=foot, ncols=6, frameon=False)
    else:
        bar = canvas.colorbar(image, canvas.add_axes((0.3, 0.48 / height, 0.4, 0.1 / height)), orientation="horizontal")
        if isinstance(scale, LogNorm):
            bar.set_ticks(LogLocator(subs=(1, 2, 5)))
        bar.ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        bar.ax.xaxis.set_minor_locator(NullLocator())
        bar.set_label(figure.unit)
    return canvas


def styles_of(panels: list[Lines]) -> tuple[dict[str, Colour], Dashes]:
    """Return each line's colour and each baseline's dashes, which all the panels of a figure share."""
    names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
    colours = palette(len(names), any(panel.ordered for panel in panels))
    dashes = baseline_dashes(name for panel in panels for name in panel.baselines)
    return dict(zip(names, colours, strict=True)), dashes


def first_step_shown(panel: Lines) -> float:
    steps = pd.concat(list(panel.lines.values())).index
    return float(steps.min()) if panel.is_linear else axis_start(steps)


def axis_start(steps: pd.Index) -> float:
    first_measured = steps[steps > 0].min()
    if first_measured >= _LATE_START and steps.nunique() > 2:
        return float(first_measured)
    return float(steps.min())


def ramp_of(panel: Heat) -> Colormap:
    return mpl.colormaps["RdBu_r" if panel.diverging and panel.limits is not None else "viridis"]


def _lines(axes: Axes, panel: Lines, colours: dict[str, Colour], dashes: Dashes) -> None:
    low = first_step_shown(panel)
    high = max(band.index.max() for band in panel.lines.values())
    for (name, band), width in zip(panel.lines.items(), line_widths(len(panel.lines)), strict=True):
        draw_line(axes, band.loc[low:], name, colours[name].light, width, "linear" if panel.is_linear else "log")
    draw_baselines(axes, panel.baselines, dashes)
    if panel.shading and panel.shading.end > low:
        end, label, start = panel.shading
        axes.axvspan(start, end, color="#F0E442", alpha=0.3, lw=0, zorder=0, label=f" {label}")
    if panel.is_linear:
        axes.set_xlim(low - 0.5, high + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    else:
        log_step_axis(axes, low, high)
    if limits := panel.limits():
        axes.set_ylim(limits)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
    axes.set_xlabel(panel.x)


def draw_line(axes: Axes, band: pd.DataFrame, label: str, colour: str, width: float, scale: str) -> None:
    """Draw a line with its band, and a cross wherever the number of runs in its mean changes."""
    label = label and f" {label}"  # matplotlib hides a label that starts with an underscore
    shown = outline(band, scale)
    steps = shown.index.to_numpy(float)
    if len(shown) > 2:
        axes.plot(steps, shown.value, color=colour, lw=width, marker="." if len(shown) < 15 else "", label=label)
        axes.fill_between(steps, shown.low, shown.high, color=colour, alpha=0.18, lw=0)
    else:  # a line would suggest that something is known of the steps between
        axes.plot(steps, shown.value, "o", color=colour, ms=4, clip_on=False, label=label)
        axes.vlines(steps, shown.low, shown.high, color=colour, lw=1, clip_on=False)
    if changes := changes_of_runs(band):
        label = " a run starts or ends"
        label = "" if label in axes.get_legend_handles_labels()[1] else label
        axes.plot(changes, band.value[changes], "x", color="black", ms=5, zorder=3, label=label)


def draw_baselines(axes: Axes, levels: Mapping[str, float], dashes: Dashes) -> None:
    for label, level in levels.items():
        axes.axhline(level, color="0.25", dashes=dashes[label], lw=0.9, label=f" {label}")


def mark_transitions(axes: Axes, marks: Sequence[tuple[Mark, str]], label: str = "") -> int:
    """Mark each transition in its colour, with its step above the axes. Return how many rows the steps take."""
    low, high = axes.get_xlim()
    ends_of_rows: list[float] = []  # in points
    distinct = {(mark.text, colour): (mark, colour) for mark, colour in marks if low <= mark.step <= high}
    for mark, colour in sorted(distinct.values()):
        middle = axes.transData.transform((mark.step, 1))[0] * 72 / axes.figure.dpi
        half_width = 0.35 * _MARK_SIZE * len(mark.text)
        row = next((row for row, end in enumerate(ends_of_rows) if end < middle - half_width), len(ends_of_rows))
        ends_of_rows[row : row + 1] = [middle + half_width]
        axes.axvline(mark.step, color=colour, dashes=TRANSITION_DASHES, lw=0.9, label=label)
        place = (mark.step, 1), (0, 2 + row * _MARK_SIZE), ("data", "axes fraction"), "offset points"
        axes.annotate(mark.text, *place, color=colour, ha="center", fontsize=_MARK_SIZE)
    return len(ends_of_rows)


def log_step_axis(axes: Axes, low: float, high: float) -> None:
    """Make the horizontal axis logarithmic from step 1, with room for step 0."""
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    multiples = (1, 2, 5) if high <= 30 * max(1, low) else (1, 3) if high <= 300 * max(1, low) else (1,)
    ticks = [0, *(multiple * 10**power for power in range(15) for multiple in multiples)]
    is_narrow = sum(low <= tick <= high for tick in ticks) < 2
    axes.xaxis.set(major_locator=MaxNLocator(4) if is_narrow else FixedLocator(ticks), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: short(step)))
    if low < high:
        axes.set_xlim(low, high)


def scale_of(panels: list[Heat]) -> Normalize:
    if panels[0].limits:
        return Normalize(*panels[0].limits)
    top = max(0.1, *(float(np.nanmax(panel.cells.to_numpy(float))) for panel in panels))
    return LogNorm(max(0.03, min(top / 2, *(float(panel.cells.min().min()) for panel in panels))), top, clip=True)


def heat_ticks(panel: Heat) -> list[tuple[float, str]]:
    """Return each tick's position among the columns, and its label. Ticks are at round steps if there are several."""
    measured = panel.cells.columns.to_numpy(float)
    ticks = [10**power for power in range(12) if measured[min(1, len(measured) - 1)] <= 10**power <= measured[-1]]
    if panel.cells.columns.name == "step" and len(ticks) > 1:
        places = np.interp(np.log1p(ticks), np.log1p(measured), range(len(measured)))
        return list(zip(places.tolist(), map(short, ticks), strict=True))
    across = np.unique(np.linspace(0, len(measured) - 1, 4).round().astype(int)).tolist()
    return [(at, f"{measured[at]:,.0f}") for at in across]


def _heat(axes: Axes, panel: Heat, scale: Normalize | None, labelled: bool) -> Any:
    cells, colours = panel.cells, ramp_of(panel).with_extremes(bad="0.8")
    image = axes.imshow(cells.to_numpy(float), colours, scale, aspect="auto", interpolation="none")
    axes.set_xticks(*zip(*heat_ticks(panel), strict=True), fontsize=7)
    down = range(0, len(cells) if labelled else 0, math.ceil(len(cells) / _MOST_LABELS))
    axes.set_yticks(down, [str(cells.index[at]) for at in down], fontsize=7)
    axes.set(xlabel=cells.columns.name, ylabel=cells.index.name if labelled else "")
    return image
