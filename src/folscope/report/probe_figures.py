"""Figures of any probe that has none of its own, made from its curves alone."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import BASELINE, LOGGED, Entry
from folscope.report.figure import Figure, Heat, Lines, named_line, panel_of
from folscope.store.records import ORIGIN_PROBE

# These have figures or tables of their own.
_PRESENTED = [
    "train",
    "loss",
    "roles",
    "conclusions",
    "completions",
    "contrasts",
    "nesting",
    "dyck",
    "dyck-controls",
    "pairs",
    "generation",
    "circuits",
    "knockout",
    "ablation",
    "samples",
    ORIGIN_PROBE,
]
_MOST_PANELS = 60
_MOST_LINES = 8  # of a curve's parts. More become a heat map


def other_probes(arm: Arm) -> list[str]:
    recorded = [probe for probe in arm.first.frame.probe.unique() if not probe.endswith(BASELINE)]
    return [probe for probe in recorded if probe not in _PRESENTED or probe in arm.first.info.user_probes]


def entries_of(arm: Arm, probe: str) -> dict[str, Entry]:
    return {name: entry for name, entry in arm.first.catalogue.items() if entry.probe == probe and arm.first.find(name)}


def figures(arms: Sequence[Arm]) -> Iterator[Figure]:
    main = arms[0]
    for probe in other_probes(main):
        entries = entries_of(main, probe)
        panels, maps = [], []
        for name, entry in entries.items():
            if entry.part_of is None:
                panels.append(_overall(arms, name, entry))
                parts = {
                    part.removeprefix(f"{name}/"): named_line(main, part)
                    for part in entries
                    if entries[part].part_of == name
                }
                title = name.removeprefix(f"{probe}/") + ", by part"
                if len(parts) <= _MOST_LINES:
                    panels.append(Lines(title, parts, unit=_unit(entry)))
                else:
                    maps.append((title, parts, _unit(entry)))
        caption = f"What the probe {probe} recorded."
        if probe == LOGGED:
            caption = "Each curve of the log."
            yield Figure("curves", "The log's curves", caption, panels[:_MOST_PANELS], "value", columns=3)
        else:
            yield Figure(f"probe-{probe}", f"The probe {probe}", caption, panels[:_MOST_PANELS], "value", columns=3)
        for number, (title, parts, unit) in enumerate(maps, 1):
            caption = f"Each row is one part of what the probe {probe} recorded."
            yield Figure(
                f"probe-{probe}-parts-{number}", f"The probe {probe}: {title}", caption, [_map(title, parts)], unit
            )


def _unit(entry: Entry) -> str:
    return entry.metric.unit or entry.spec.metric.replace("_", " ")


def _overall(arms: Sequence[Arm], name: str, entry: Entry) -> Lines:
    panel = panel_of(arms[0], name, entry.spec.label, "overall" if len(arms) == 1 else arms[0].name)
    lines = panel.lines | {arm.name: named_line(arm, name) for arm in arms[1:]}
    return Lines(panel.title, lines, panel.baselines, panel.transitions, unit=_unit(entry))


def _map(title: str, parts: dict[str, pd.DataFrame]) -> Heat:
    cells = pd.DataFrame({name: band.value for name, band in parts.items()}).T.rename_axis(index="part", columns="step")
    values = cells.to_numpy(float)
    finite = values[np.isfinite(values)]
    limits = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    return Heat(title, cells, limits, diverging=False)
