"""What the page's script draws and lets the reader explore, as plain data."""

import base64
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, to_hex

from folscope.analysis.history import History
from folscope.report import drawing
from folscope.report.chapters import Transcriber
from folscope.report.figure import Figure, Heat, Lines, Mark, outline
from folscope.report.palette import Colour, baseline_dashes, line_widths

_BAND = ("value", "low", "high")
_MOST_STEPS, _MOST_HEADS, _MOST_COMPLETIONS = 16, 12, 3000
_MOST_CHARACTERS = 1_000_000  # of the completions
_MOST_SAMPLE_LINES, _MOST_SAMPLE_CHARACTERS = 9, 600
_Dashes = Mapping[str, tuple[int, ...]]


def chart(figure: Figure) -> list[dict[str, Any]]:
    lines = [panel for panel in figure.panels if isinstance(panel, Lines)]
    maps = [panel for panel in figure.panels if isinstance(panel, Heat)]
    colours, dashes = drawing.styles_of(lines)
    return [
        *(_lines(panel, figure.unit, colours, dashes) for panel in lines),
        *(_heat(panel, maps, figure.unit) for panel in maps),
    ]


def rounded(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.4g}") if math.isfinite(value) else None for value in values]


def as_marks(marks: Iterable[Mark]) -> list[dict[str, Any]]:
    return [{"step": mark.step, "underWay": mark.under_way} for mark in marks]


def as_baselines(levels: Mapping[str, float], dashes: _Dashes | None = None) -> list[dict[str, Any]]:
    dashes = dashes or baseline_dashes(levels)
    return [{"name": name, "level": rounded([level])[0], "dash": dashes[name]} for name, level in levels.items()]


def _lines(panel: Lines, unit: str, colours: dict[str, Colour], dashes: _Dashes) -> dict[str, Any]:
    first = drawing.first_step_shown(panel)
    steps = sorted({float(step) for band in panel.lines.values() for step in outline(band).index if step >= first})
    series = []
    for (name, band), width in zip(panel.lines.items(), line_widths(len(panel.lines)), strict=True):
        aligned = band.set_axis(band.index.astype(float)).reindex(steps).astype(float)
        style = {"name": name, "colour": colours[name], "width": width}
        series.append(style | {key: rounded(aligned[key]) for key in _BAND})
    return {
        "title": panel.title,
        "x": panel.x,
        "xScale": "category" if panel.is_linear else "log",
        "unit": panel.unit or unit,
        "steps": steps,
        "series": series,
        "limits": panel.limits(),
        "baselines": as_baselines(panel.baselines, dashes),
        "transitions": as_marks(panel.transitions),
        "stage": panel.first_stage._asdict() if panel.first_stage and panel.first_stage.end > first else None,
    }


def _heat(panel: Heat, maps: list[Heat], unit: str) -> dict[str, Any]:
    scale = drawing.scale_of(maps)
    return {
        "title": panel.title,
        "x": panel.cells.columns.name,
        "unit": unit,
        "rows": list(map(str, panel.cells.index)),
        "columns": [f"{column:,.0f}" for column in panel.cells.columns],
        "ticks": drawing.heat_ticks(panel),
        "cells": list(map(rounded, panel.cells.to_numpy(float))),
        "limits": rounded([scale.vmin or 0, scale.vmax or 0]),
        "log": isinstance(scale, LogNorm),
        "ramp": [to_hex(colour) for colour in drawing.ramp_of(panel)(np.linspace(0, 1, 32))],
    }


def _some_steps(steps: pd.Series) -> list[int]:
    distinct = np.unique(steps)
    return np.unique(distinct[np.linspace(0, len(distinct) - 1, _MOST_STEPS).round().astype(int)]).tolist()


def statements(run: History) -> dict[str, Any] | None:
    """Each sample statement as pieces of text, with their losses at each step."""
    if run.folder is None or (tokens := run.folder.details("tokens", "samples")).empty:
        return None
    steps, shown = _some_steps(tokens.step), []
    for example in run.folder.details("examples", "samples").drop_duplicates("example").itertuples():
        losses = []
        for step in steps:
            of_example = tokens[(tokens.step == step) & (tokens.example == example.example)]
            starts_character = of_example.start >= of_example.end.shift().fillna(0)  # its other bytes are joined to it
            pieces = of_example.groupby(starts_character.cumsum()).agg({"end": "max", "loss": "sum"})
            losses.append(rounded(pieces.loss))
        texts = [str(example.text)[start:end] for start, end in zip([0, *pieces.end], pieces.end, strict=False)]
        shown.append({"rule": example.rule if pd.notna(example.rule) else "", "pieces": texts, "losses": losses})
    return {"steps": steps, "examples": shown}


def attention(run: History) -> dict[str, Any] | None:
    """On one statement, for the heads whose attention changed most. A weight is a byte, in rows of queries."""
    if run.folder is None or (stored := run.folder.details("attention", "samples")).empty:
        return None
    steps, heads = _some_steps(stored.step), []
    for (layer, head), rows in stored.groupby(["layer", "head"]):
        weights = rows.set_index("step").weights[steps]
        first, last = (np.frombuffer(weights.iloc[end], np.uint8).astype(float) for end in (0, -1))
        encoded = [base64.b64encode(data).decode() for data in weights]
        heads.append({"name": f"head {layer}.{head}", "weights": encoded, "moved": abs(last - first).sum()})
    heads.sort(key=lambda head: -head["moved"])
    return {"steps": steps, "tokens": list(stored.tokens.iloc[0]), "heads": heads[:_MOST_HEADS]}


def completions(run: History, transcriber: Transcriber) -> dict[str, Any] | None:
    """Each set's last: its label, its task or rule, the kind, the prompt, the answer and notes.

    The groups take turns, so that each is shown before any is repeated. In each turn, mistakes come first.
    """
    if run.folder is None or (stored := run.folder.details("completions")).empty:
        return None
    last = stored[stored.step == stored.groupby("set").step.transform("max")]
    group = "task" if "task" in last and last.task.nunique() > 1 else "rule"
    last = last.reindex(columns=last.columns.union([group, "is_right"]))
    is_right = last.is_right.astype("boolean").fillna(last.completion == last.reference)  # earlier releases lack it
    last = last.astype(object).where(last.notna(), "").assign(is_right=is_right, is_seen=last["set"] == "seen")
    last["turn"] = last.groupby(["set", group, "kind"], sort=False).cumcount()
    rows, room, right = [], _MOST_CHARACTERS, []
    for row in (
        last.sort_values(["turn", "is_seen", "is_right"], kind="stable").head(_MOST_COMPLETIONS).to_dict("records")
    ):
        label = run.sets[row["set"]].label if row["set"] in run.sets else row["set"]
        rows.append([label, str(row[group]), row["kind"], *transcriber({str(key): cell for key, cell in row.items()})])
        if row["is_right"] and not row["is_seen"]:
            right.append(rows[-1])
        if (room := room - len(str(rows[-1]))) < 0:
            break
    sample = max(right, key=_fitness_as_sample) if right else rows[0]
    return {"rows": rows, "group": group.capitalize(), "sample": sample, "sample_is_right": bool(right)}


def _fitness_as_sample(row: list[Any]) -> tuple[bool, bool, int]:
    """The most varied answer that fits on the first screen. One with no notes is a proof, not a refutation."""
    *_, prompt, answer, notes = row
    lines = answer.strip().count("\n") + 1
    fits = lines <= _MOST_SAMPLE_LINES and len(prompt + answer) <= _MOST_SAMPLE_CHARACTERS
    return fits, not notes, lines * len(set(answer.split())) if fits else -lines
