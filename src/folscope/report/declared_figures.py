"""The figures that probes declare, and those of a probe that declares none, made from its curves alone."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import LOGGED, part_name
from folscope.report.figure import Figure, Heat, Lines, baselines_of, grid, named_line, transition_steps, unit_of
from folscope.store.declarations import FigureSpec, PanelSpec

LEAST_SHARE = 0.1  # the span of an axis of shares
_MOST_PANELS = 60
_MOST_LINES = 8  # of a curve's parts. More become a heat map


def declared_figure(arm: Arm, spec: FigureSpec) -> Figure:
    """Fill a probe's declared figure with an arm's curves."""
    panels: Sequence[Lines | Heat]
    if spec.heat:
        grids = [(panel.title, cells) for panel in spec.panels if (cells := _cells(arm, panel)).size]
        every_row = list(dict.fromkeys(row for _, cells in grids for row in cells.index))  # only the first is labelled
        limits = spec.limits or _range_of([cells for _, cells in grids])
        diverging = bool(spec.limits and spec.limits[0] < 0)
        panels = [Heat(title, cells.reindex(every_row), limits, diverging) for title, cells in grids]
    else:
        panels = [_lines(arm, panel) for panel in spec.panels]
    return Figure(spec.name, spec.title, spec.caption, panels, _unit(arm, spec), spec.columns)


def _unit(arm: Arm, spec: FigureSpec) -> str:
    """Return a figure's declared unit, or else those of its curves."""
    if spec.unit != FigureSpec.unit:
        return spec.unit
    names = (name for panel in spec.panels for name in (*panel.curves.values(), *panel.parts_of))
    return ", ".join(dict.fromkeys(unit_of(curve) for name in names if (curve := arm.first.find(name))))


def _lines(arm: Arm, panel: PanelSpec) -> Lines:
    run, curves = arm.first, dict(panel.curves)
    first = next(filter(run.find, curves.values()), None)
    for whole in panel.parts_of:
        curves |= {label.replace("_", " "): name for label, name in run.parts(whole, panel.by).items()}
    marked = panel.marks or ([first] if first and run.catalogue[first].analysed else [])
    lines = {label: named_line(arm, name) for label, name in curves.items()}
    if first and panel.reliable_if:
        label = next(label for label, name in curves.items() if name == first)
        lines = _split_by_reliability(lines.pop(label), named_line(arm, panel.reliable_if).value) | lines
    return Lines(
        panel.title,
        lines,
        baselines_of([arm], first) if first else {},
        [mark for name in marked for mark in transition_steps(arm, name)],
        unit=panel.unit,
        least_span=LEAST_SHARE if first and run.curve(first).unit == "share" else 0,
        fewest_points=1 if panel.reliable_if else 2,
    )


def _split_by_reliability(band: pd.DataFrame, flags: pd.Series) -> dict[str, pd.DataFrame]:
    """Split a line into stretches of points that every seed flags as reliable, and of the rest, flagged or not."""
    is_reliable = flags.reindex(band.index) == 1
    stretches = band.groupby((is_reliable != is_reliable.shift()).cumsum())
    lines = {}
    for _, stretch in stretches:
        start = stretch.index[0]
        name = "reliable" if is_reliable[start] else "unreliable"
        if len(stretches) > 1:
            name += f" from {start:,}"
        lines[name] = stretch
    return lines


def _cells(arm: Arm, panel: PanelSpec) -> pd.DataFrame:
    """Return a heat map's cells, [part, step]. Heads are of one seed, and at a single step are [layer, head]."""
    of_heads = panel.by == "head"
    arm = Arm(arm.name, arm.runs[:1]) if of_heads else arm
    grids = []
    for entry in (arm.first.catalogue[name] for name in panel.parts_of if arm.first.find(name)):
        wanted = {"probe": entry.probe, "metric": entry.spec.metric, "set": entry.spec.where.get("set"), panel.by: ...}
        grids.append(grid(arm, ["layer", "head"] if of_heads else panel.by, **wanted))
    cells = pd.concat(grids) if grids else pd.DataFrame()
    cells = cells[~cells.index.duplicated()]
    if not of_heads or not cells.size:
        is_by_tag = panel.by == "symbol" and all(" " in str(row) for row in cells.index)  # as in "length 5"
        return cells.set_axis(cells.index.astype(str)).rename_axis("tag and value" if is_by_tag else panel.by)
    if cells.shape[1] == 1:
        return cells.iloc[:, 0].unstack()
    cells = cells.sort_index()
    return cells.set_axis([part_name(layer, head) for layer, head in cells.index]).rename_axis("")


def _range_of(grids: Sequence[pd.DataFrame]) -> tuple[float, float]:
    values = [value for cells in grids for value in cells.to_numpy(float).flat if np.isfinite(value)]
    return (float(min(values)), float(max(values))) if values else (0.0, 1.0)


def heat_of(
    title: str, lines: Mapping[str, pd.DataFrame], rows: str, limits: tuple[float, float] | None = None
) -> Heat:
    cells = pd.DataFrame({name: band.value for name, band in lines.items()}).T.rename_axis(index=rows, columns="step")
    return Heat(title, cells, limits or _range_of([cells]))


def undeclared_figures(arms: Sequence[Arm]) -> Iterator[Figure]:
    main, run = arms[0], arms[0].first
    for probe in (probe for probe, declaration in run.declarations.items() if declaration.sections is None):
        entries = {name: entry for name, entry in run.catalogue.items() if entry.probe == probe and run.find(name)}
        panels, maps = [], []
        for name, entry in entries.items():
            if entry.part_of is None:
                unit = entry.metric.unit or entry.spec.metric.replace("_", " ")
                lines = {arm.name if arms[1:] else "overall": named_line(arm, name) for arm in arms}
                marks = transition_steps(main, name)
                panels.append(Lines(entry.spec.label, lines, baselines_of(arms, name), marks, unit=unit))
                parts = {part.removeprefix(f"{name}/"): named_line(main, part) for part in run.part_names(name)}
                title = name.removeprefix(f"{probe}/") + ", by part"
                if len(parts) <= _MOST_LINES:
                    panels.append(Lines(title, parts, unit=unit))
                else:
                    maps.append((heat_of(title, parts, "part"), unit))
        name, title = ("curves", "The log's curves") if probe == LOGGED else (f"probe-{probe}", f"The probe {probe}")
        caption = f"These are the first {_MOST_PANELS} of {len(panels):,} panels." if panels[_MOST_PANELS:] else ""
        yield Figure(name, title, caption, panels[:_MOST_PANELS], columns=3)
        for number, (heat, unit) in enumerate(maps, 1):
            caption = f"Each row is one part of what the probe {probe} recorded."
            yield Figure(f"probe-{probe}-parts-{number}", f"The probe {probe}: {heat.title}", caption, [heat], unit)
