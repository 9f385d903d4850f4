"""Plain matplotlib figures for a notebook or a paper: curves, and the heat map of activation patching."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure as Canvas

from folscope.analysis.arms import Arm, counter_of
from folscope.analysis.curves import Curve
from folscope.errors import InputError
from folscope.report import drawing
from folscope.report.figure import Figure, Lines, baselines_of, label_with_unit, named_line, transition_steps
from folscope.store.files import atomic
from folscope.store.sections import suggestion

_COLUMN_WIDTH, _PAGE_WIDTH, _NOTEBOOK_WIDTH = 3.25, 6.75, 5.5  # inches
_DOTS_AN_INCH, _MOST_PIXELS = 300, 50_000_000
_SCALES = ("log", "linear")


class View(NamedTuple):
    """The options of `folscope plot`. `first` and `last` count what the curves are drawn `against`."""

    first: float | None = None
    last: float | None = None
    x: str = "log"
    y: Any = "linear"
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


def save_plot(figure: Figure, out: Path, width: float | None = None, height: float | None = None) -> None:
    """Save a figure in the format that the file's name gives. By default curves fill a column, and others a page."""
    form = out.suffix.lower().removeprefix(".")
    if form not in drawing.UNDATED:
        raise InputError(f"{out}: name a .pdf, .svg or .png file.")
    width = width or (_COLUMN_WIDTH if figure.name == "curves" else _PAGE_WIDTH)
    with mpl.rc_context(drawing.STYLE | {"font.size": 8, "svg.fonttype": "none"}):
        canvas = drawing.draw(figure, Canvas(), width, height)
        if form == "png" and math.prod(size := canvas.get_size_inches()) * _DOTS_AN_INCH**2 > _MOST_PIXELS:
            raise InputError(
                f"{out}: {size[0]:g} by {size[1]:g} inches is too large for a PNG, which may have "
                f"{_MOST_PIXELS / _DOTS_AN_INCH**2:.0f} square inches. Make it smaller, or name a .pdf or .svg file."
            )
        with atomic(out) as partial:
            canvas.savefig(partial, format=form, dpi=_DOTS_AN_INCH, metadata=drawing.UNDATED[form])


def plot_curves(arms: Sequence[Arm], names: Sequence[str], axes: Axes | None = None, view: View = View()) -> Any:  # noqa: B008
    """Plot curves, and return matplotlib's figure. Given `axes`, all go there, whatever their units."""
    figure = figure_of_curves(arms, names, view, by_unit=axes is None)
    if axes is None:
        with mpl.rc_context({"font.size": drawing.STYLE["font.size"]}):
            return drawing.draw(figure, NotebookCanvas(), _NOTEBOOK_WIDTH)
    (panel,) = figure.panels
    assert isinstance(panel, Lines)
    drawing.draw_lines(axes, panel, *drawing.styles_of([panel]))
    width, height = (pixels / axes.figure.dpi for pixels in axes.bbox.size)
    axes.set_ylabel(drawing.wrapped(panel.unit or "", height), parse_math=False)
    handles, labels = axes.get_legend_handles_labels()
    if labels:
        for text in axes.legend(handles, [drawing.wrapped(label, width - 1) for label in labels]).get_texts():
            text.set_parse_math(False)
    return axes.figure


def figure_of_curves(arms: Sequence[Arm], names: Sequence[str], view: View, by_unit: bool = True) -> Figure:
    """Return a figure with a panel for each unit. Seeds are bands, and the transitions that most have are marked."""
    if not names:
        raise InputError("Name at least one curve to plot.")
    for option, allowed in {"x": _SCALES, "y": _SCALES, "against": ("step", "tokens")}.items():
        if getattr(view, option) not in allowed:
            raise InputError(f'{option} must be {" or ".join(allowed)}, not "{getattr(view, option)}".')
    arms = chosen_arms(arms, view.arms)
    named = [_first_with(arms, name) for name in dict.fromkeys(names)]
    curves = [part for curve in named for part in _parts(arms, curve)]
    if len(named) == 1 < len(curves):  # the axis names the measure, and the legend only its parts
        whole = replace(named[0], label=named[0].label.removeprefix("mean "))
        curves = [replace(part, label=part.name.removeprefix(f"{whole.name}/")) for part in curves]
        view = view._replace(y_label=view.y_label or label_with_unit(whole))
    drawn = [(arm, curve) for curve in curves for arm in arms if arm.curves(curve.name)]
    labels = _legend(drawn, view.labels, names_curves=len(curves) > 1, names_arms=len(arms) > 1)
    groups: dict[str, dict[str, tuple[Arm, Curve]]] = {}
    for place, (label, (arm, curve)) in enumerate(zip(labels, drawn, strict=True)):
        distinct = label + " " * labels[:place].count(label)
        groups.setdefault(curve.unit if by_unit else "", {})[distinct] = arm, curve
    panels = [panel for lines in groups.values() if (panel := _panel(lines, view))]
    if not panels:
        raise InputError("No step in that range was measured.")
    return Figure("curves", "", "", panels, columns=1)


def _panel(drawn: dict[str, tuple[Arm, Curve]], view: View) -> Lines:
    lines, marks = {}, []
    for label, (arm, curve) in drawn.items():
        band, scale = named_line(arm, curve.name), _per_step(arm, view.against)
        lines[label] = band.set_axis(band.index * scale).loc[view.first : view.last]
        for mark in transition_steps(arm, curve.name) if view.marks and len(lines[label]) else ():
            marks.append(mark._replace(step=mark.step * scale, line=label))
    arms = [arm for arm, _ in drawn.values()]
    first, *others = curves = list({curve.name: curve for _, curve in drawn.values()}.values())
    units = ", ".join(dict.fromkeys(curve.unit for curve in curves if curve.unit)) if others else label_with_unit(first)
    return Lines(
        "",
        lines,
        {} if others else baselines_of(arms, first.name),
        marks,
        x="tokens" if view.against == "tokens" else counter_of(arms),
        unit=view.y_label or units or "value",
        is_linear=view.x == "linear",
        y=view.y,
        fewest_points=1,
    )


def _legend(drawn: list[tuple[Arm, Curve]], labels: Sequence[str], names_curves: bool, names_arms: bool) -> list[str]:
    if labels and len(labels) != len(drawn):
        lines = ", ".join(f"{curve.name} of {arm.name}" for arm, curve in drawn)
        raise InputError(f"Give one label for each line, not {len(labels)} for {len(drawn)}. In order: {lines}.")
    parts = ([curve.label if names_curves else "", arm.name if names_arms else ""] for arm, curve in drawn)
    return list(labels) or [": ".join(filter(None, its_parts)) for its_parts in parts]


def chosen_arms(arms: Sequence[Arm], names: Sequence[str]) -> Sequence[Arm]:
    """Return the arms of these names, or all if there are no names."""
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
    if not run.catalogue[curve.name].is_drawn_by_part:
        return [curve]
    return [run.curve(name) for name in sorted(run.part_names(curve.name), key=_with_numbers_in_order)]


def _with_numbers_in_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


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
