"""Figures drawn by matplotlib and saved as SVG, PDF and CSV, in the colours and line styles that the page shares."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LogNorm, Normalize, to_hex
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FixedLocator, FuncFormatter, LogFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from folscope.report.figure import Figure, Heat, Intervals, Lines, Panel, changes_of_runs, outline, short
from folscope.store.files import atomic
from folscope.store.records import save_csv

STYLE: Any = {"font.size": 8.5, "axes.titlesize": 9.5, "text.parse_math": False, "svg.hashsalt": "folscope"}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "pdf.fonttype": 42, "axes.titley": 1.0}
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}  # each format's metadata
_LEFT, _RIGHT, _TOP, _BOTTOM, _ACROSS, _DOWN, _LINE = 0.75, 0.25, 0.55, 0.5, 0.62, 0.95, 0.17  # inches
_CHARACTERS_AN_INCH = 13
_MOST_LABELS, _LONGEST_LABEL = 80, 50  # of the rows of a panel
_MARK_SIZE = 7  # points
_LATE_START = 5  # if nothing is measured before such a step, the axis begins there and leaves out step 0
# After Okabe and Ito's colour-blind-safe palette. Each colour has a contrast of at least 3 to 1 against its theme's
# background (WCAG 2.1, criterion 1.4.11).
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#B87F00", "#6F4C9B", "#3D95C7"]
_ON_DARK = ["#56B4E9", "#F07830", "#00B888", "#CC79A7", "#E8E8E8", "#F0E442", "#A98BDB", "#2A80C0"]
DASHES = [(6, 4), (8, 3, 2, 3), (14, 3), (3, 3)]  # in line widths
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


def save(figure: Figure, folder: Path) -> Path:
    """Save a figure as SVG, PDF and CSV in a folder, and return the SVG file."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas = draw(figure, Canvas())
        for form in ("svg", "pdf"):
            with atomic(folder / f"{figure.name}.{form}") as partial:
                canvas.savefig(partial, format=form, metadata=UNDATED[form])
    save_csv(figure.table(), folder / f"{figure.name}.csv")
    return folder / f"{figure.name}.svg"


def draw(figure: Figure, canvas: Canvas, width: float | None = None, height: float | None = None) -> Canvas:
    """Draw a figure's panels in a grid, with one legend below them. Sizes are in inches.

    The margins are fixed where the labels allow it, since matplotlib's own layout draws everything twice more.
    """
    panels, columns = figure.panels, min(figure.columns, len(figure.panels))
    rows, names = math.ceil(len(panels) / columns), _row_names(panels[0])
    needs_layout = bool(width) or any(isinstance(panel, Intervals) for panel in panels)
    width = width or (10.5 if columns > 2 else 8.0)
    margin = max([_LEFT, *(0.4 + 0.065 * len(name) for name in names)])
    across = 0.2 if names and rows == 1 else _ACROSS
    wide = max(0.5, (width - margin - _RIGHT - (columns - 1) * across) / columns)
    tall = max(min(1.9 if panels[1:] else 2.6, 0.9 + 0.4 * wide), min(_MOST_LABELS, len(names)) * 0.125)
    canvas.set_size_inches(width, 1)
    canvas.subplots_adjust(left=margin / width, right=1 - _RIGHT / width, wspace=across / wide, hspace=_DOWN / tall)

    maps = [panel for panel in panels if isinstance(panel, Heat)]
    colours, dashes = styles_of(panels)
    for place, panel in enumerate(panels):
        axes, is_first, mark_rows = canvas.add_subplot(rows, columns, place + 1), place % columns == 0, 0
        if isinstance(panel, Lines):
            mark_rows = draw_lines(axes, panel, colours, dashes)
            axes.set_ylabel(wrapped(panel.unit or (figure.unit if is_first else ""), tall), parse_math=False)
        elif isinstance(panel, Heat):
            image = _heat(axes, panel, scale_of(maps))
        else:
            _intervals(axes, panel)
        if not isinstance(panel, Lines):
            _name_rows(axes, panel, is_first or _row_names(panel) != names)
        axes.set_title(wrapped(panel.title, wide), pad=5 + mark_rows * _MARK_SIZE, parse_math=False)
        extra_lines = axes.get_title().count("\n") // 2 + axes.get_ylabel().count("\n") + mark_rows // 3
        needs_layout |= extra_lines > 0 and not maps

    key = 0.7 if maps else _legend(canvas, figure.bands, width)
    top, bottom = (_TOP if panels[0].title else _LINE), _BOTTOM + key
    height = height or top + rows * tall + (rows - 1) * _DOWN + bottom
    canvas.set_size_inches(width, height)
    if needs_layout:
        canvas.set_layout_engine("constrained")
    else:
        canvas.subplots_adjust(top=1 - top / height, bottom=bottom / height)
    if maps:
        bar = canvas.colorbar(image, canvas.add_axes((0.3, 0.48 / height, 0.4, 0.1 / height)), orientation="horizontal")
        bar.set_ticks(LogLocator(subs=(1, 2, 5)) if isinstance(bar.norm, LogNorm) else MaxNLocator(5))
        bar.ax.xaxis.set(major_formatter="{x:g}", minor_locator=NullLocator(), label_text=figure.unit)
    return canvas


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, max(8, int(inches * _CHARACTERS_AN_INCH)))


def _legend(canvas: Canvas, bands: str, width: float) -> float:
    """Put the legend below the panels, where it covers nothing, in as many columns as fit. Return its height."""
    pairs = (pair for axes in canvas.axes for pair in zip(*axes.get_legend_handles_labels(), strict=True))
    handles = {name: handle for handle, name in pairs}
    if not handles:
        return 0
    labels = [wrapped(name.strip(), width - 0.6) for name in handles]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    columns = max(1, min(6, int(width / (0.55 + longest / _CHARACTERS_AN_INCH))))
    title = wrapped(bands, width)
    options: dict[str, Any] = {"ncols": columns, "title": title, "title_fontsize": 7, "frameon": False}
    for text in canvas.legend(handles.values(), labels, loc="outside lower center", **options).get_texts():
        text.set_parse_math(False)
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + len(title.splitlines())
    return _LINE * (lines + 1)


def styles_of(panels: Sequence[Panel]) -> tuple[dict[str, Colour], Dashes]:
    """Return each line's colour and each baseline's dashes, which all the panels of a figure share."""
    lines = [panel for panel in panels if isinstance(panel, Lines)]
    colours: dict[str, Colour] = {}
    for ordered in (False, True):
        alike = [panel for panel in lines if panel.ordered == ordered]
        names = dict.fromkeys(panel.followers.get(name, name) for panel in alike for name in panel.lines)
        colours |= zip(names, palette(len(names), ordered), strict=True)
    for panel in lines:
        colours |= {name: colours[leader] for name, leader in panel.followers.items() if leader in colours}
    baselines = dict.fromkeys(name for panel in lines for name in panel.baselines)
    return colours, dict(zip(baselines, cycle(DASHES)))


def first_step_shown(panel: Lines) -> float:
    steps = pd.concat(list(panel.lines.values())).index
    first_measured = steps[steps > 0].min()
    is_late = not panel.is_linear and first_measured >= _LATE_START and steps.nunique() > 2
    return float(first_measured if is_late else steps.min())


def ramp_of(panel: Heat) -> Colormap:
    return mpl.colormaps["RdBu_r" if panel.diverging else "viridis"]


def draw_lines(axes: Axes, panel: Lines, colours: dict[str, Colour], dashes: Dashes) -> int:
    """Draw a panel of lines, and return how many rows the steps of its transitions take above it."""
    low = first_step_shown(panel)
    high = max(band.index.max() for band in panel.lines.values())
    for (name, band), width in zip(panel.lines.items(), line_widths(len(panel.lines)), strict=True):
        _line(axes, panel, name, band.loc[low:], colours[name].light, width)
    if panel.dashed:
        axes.plot([], [], "--", color="0.3", lw=1, label=f" {panel.dashed}")
    for label, level in panel.baselines.items():
        axes.axhline(level, color="0.25", dashes=dashes[label], lw=0.9, label=f" {label}")
    _step_axis(axes, panel, low, high)
    if panel.shading and panel.shading.end > low:
        (end, label, start), limits = panel.shading, axes.get_xlim()
        axes.axvspan(start, end, color="#F0E442", alpha=0.3, lw=0, zorder=0, label=f" {label}")
        axes.set_xlim(limits)
    if panel.y == "log":
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter("{x:.0%}" if panel.y == "percent" else lambda value, _: short(value))
    if y_limits := panel.limits():
        axes.set_ylim(y_limits)
    axes.spines[["top", "right"]].set_visible(False)
    return _mark_transitions(axes, panel, colours)


def _line(axes: Axes, panel: Lines, name: str, band: pd.DataFrame, colour: str, width: float) -> None:
    """Draw a line with its band, and a cross wherever the number of runs in its mean changes."""
    follows = name in panel.followers
    label = "" if follows or not name else f" {name}"  # matplotlib hides a label that starts with an underscore
    shown = outline(band, "linear" if panel.is_linear else "log")
    steps = shown.index.to_numpy(float)
    is_sparse = len(shown) <= (1 if panel.ticks else 2)  # a line would suggest that the steps between are known
    style = "o" if is_sparse else "--" if follows and panel.dashed else ".-" if len(shown) < 15 else "-"
    axes.plot(steps, shown.value, style, color=colour, lw=width, ms=5, clip_on=not is_sparse, label=label)
    if is_sparse or panel.has_bars:
        points = 2 * (list(panel.lines).index(name) - (len(panel.lines) - 1) / 2) if panel.has_bars else 0
        bars = axes.vlines(steps, shown.low, shown.high, color=colour, lw=0.8, alpha=0.6, clip_on=False)
        bars.set_transform(offset_copy(axes.transData, axes.get_figure(), points, units="points"))  # type: ignore[arg-type]
    else:
        axes.fill_between(steps, shown.low, shown.high, color=colour, alpha=0.18, lw=0)
    if changes := changes_of_runs(band):
        axes.plot(changes, band.value[changes], "x", color="black", ms=5, zorder=3, label=" a run starts or ends")


def _mark_transitions(axes: Axes, panel: Lines, colours: dict[str, Colour]) -> int:
    low, high = axes.get_xlim()
    ends_of_rows: list[float] = []  # in points
    distinct = {(mark.text, mark.line): mark for mark in panel.transitions if low <= mark.step <= high}
    for mark in sorted(distinct.values(), key=lambda mark: mark.step):
        middle = axes.transData.transform((mark.step, 1))[0] * 72 / axes.figure.dpi
        half_width = 0.35 * _MARK_SIZE * len(mark.text)
        row = next((row for row, end in enumerate(ends_of_rows) if end < middle - half_width), len(ends_of_rows))
        ends_of_rows[row : row + 1] = [middle + half_width]
        colour, label = ("0.1", " transition") if mark.line is None else (colours[mark.line].light, "")
        axes.axvline(mark.step, color=colour, dashes=(1, 2), lw=0.9, label=label)
        place = (mark.step, 1), (0, 2 + row * _MARK_SIZE), ("data", "axes fraction"), "offset points"
        axes.annotate(mark.text, *place, color=colour, ha="center", fontsize=_MARK_SIZE)
    return len(ends_of_rows)


def _step_axis(axes: Axes, panel: Lines, low: float, high: float) -> None:
    """Set up the horizontal axis. One of steps is logarithmic from step 1, with room for step 0."""
    axes.set_xlabel(panel.x, parse_math=False)
    if panel.ticks:
        axes.set_xscale("linear" if panel.is_linear else "log")
        axes.set_xticks(*zip(*panel.spaced_ticks(), strict=True), fontsize="small")
    else:
        if not panel.is_linear:
            axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        multiples = (1, 2, 5) if high <= 30 * max(1, low) else (1, 3) if high <= 300 * max(1, low) else (1,)
        ticks = [0, *(multiple * 10**power for power in range(15) for multiple in multiples)]
        is_even = panel.is_linear or sum(low <= tick <= high for tick in ticks) < 2
        axes.xaxis.set_major_locator(MaxNLocator(4) if is_even else FixedLocator(ticks))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: short(step)))
        if low < high:
            axes.set_xlim(low, high)
    axes.xaxis.set_minor_locator(NullLocator())


def _intervals(axes: Axes, panel: Intervals) -> None:
    rows, (left, right) = panel.rows.reset_index(drop=True), panel.limits()
    axes.hlines(rows.index, rows.low.clip(left, right), rows.high.clip(left, right), color=COLOURS[0], lw=1.5)
    axes.plot(rows.value, rows.index, "o", color=COLOURS[0], ms=4)
    for ends, edge, marker in [(rows.low, left, "<"), (rows.high, right, ">")]:
        open_ends = rows.index[np.isinf(ends)]
        axes.plot([edge] * len(open_ends), open_ends, marker, color=COLOURS[0], ms=4)
    axes.axvline(0, color="0.25", ls=":", lw=0.9)
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5), xlabel=wrapped(panel.unit, 3))
    axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=f"{{x:{panel.form}}}")


def _row_names(panel: Panel) -> list[str]:
    """Name the rows of a heat map or of intervals. A long name loses its middle, as names tend to differ at an end."""
    rows = [] if isinstance(panel, Lines) else panel.cells.index if isinstance(panel, Heat) else panel.rows.index
    half = _LONGEST_LABEL // 2
    return [f"{name[:half]}…{name[-half:]}" if len(name) > _LONGEST_LABEL else name for name in map(str, rows)]


def _name_rows(axes: Axes, panel: Heat | Intervals, is_wanted: bool) -> None:
    names = _row_names(panel)
    shown = range(0, len(names) if is_wanted else 0, math.ceil(len(names) / _MOST_LABELS))
    axes.set_yticks(shown, [names[at] for at in shown], fontsize=7)
    axes.set_ylabel(str((panel.cells if isinstance(panel, Heat) else panel.rows).index.name or "") if is_wanted else "")


def scale_of(panels: Sequence[Heat]) -> Normalize:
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


def _heat(axes: Axes, panel: Heat, scale: Normalize) -> Any:
    cells, colours = panel.cells, ramp_of(panel).with_extremes(bad="0.8")
    image = axes.imshow(cells.to_numpy(float), colours, scale, aspect="auto", interpolation="none")
    axes.set_xticks(*zip(*heat_ticks(panel), strict=True), fontsize=7)
    axes.set_xlabel(str(cells.columns.name))
    return image
