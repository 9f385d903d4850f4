"""The data that the page's script draws: figures, every curve for the explorer, and samples of the model's work."""

import base64
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, to_hex

from folscope.analysis.arms import Arm, counter_of
from folscope.analysis.curves import CurveEntry
from folscope.analysis.history import History, Measurements
from folscope.analysis.seeds import reported_curves
from folscope.report import drawing
from folscope.report.chapters import Additions, Table
from folscope.report.figure import (
    Figure,
    Heat,
    Intervals,
    Lines,
    Mark,
    band_of,
    baselines_of,
    bounds,
    number,
    outline,
    transition_steps,
)
from folscope.report.transcripts import Attempt, attempt

_BAND = ("value", "low", "high")
_MOST_STEPS, _MOST_HEADS, _MOST_COMPLETIONS = 16, 12, 3000
_MOST_CHARACTERS = 1_000_000  # of the completions
_MOST_SAMPLE_LINES, _MOST_SAMPLE_CHARACTERS, _WIDEST_SAMPLE = 10, 600, 46
_MOST_POINTS = 5000  # of one line. A longer one is thinned
_MOST_NUMBERS = 1_000_000  # in all: about 3 MB of the page
_RAMP_COLOURS = 64


def chart(figure: Figure) -> list[dict[str, Any]]:
    maps = [panel for panel in figure.panels if isinstance(panel, Heat)]
    styles, charts = drawing.styles_of(figure.panels), []
    for panel in figure.panels:
        if isinstance(panel, Lines):
            charts.append(_lines(panel, figure.unit, *styles))
        else:
            charts.append(_heat(panel, maps, figure.unit) if isinstance(panel, Heat) else _intervals(panel))
    return charts


def _rounded(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.4g}") if math.isfinite(value) else None for value in values]


def _as_marks(marks: Iterable[Mark]) -> list[dict[str, Any]]:
    return [{"step": mark.step, "underWay": mark.under_way} for mark in marks]


def _lines(panel: Lines, unit: str, colours: dict[str, drawing.Colour], dashes: drawing.Dashes) -> dict[str, Any]:
    first = drawing.first_step_shown(panel)
    steps = sorted({float(step) for band in panel.lines.values() for step in outline(band).index if step >= first})
    series = []
    for (name, band), width in zip(panel.lines.items(), drawing.line_widths(len(panel.lines)), strict=True):
        aligned = band.set_axis(band.index.astype(float)).reindex(steps).astype(float)
        style = {"name": name, "colour": colours[name], "width": width, "follows": panel.followers.get(name)}
        series.append(style | {key: _rounded(aligned[key]) for key in _BAND})
    return {
        "title": panel.title,
        "x": panel.x,
        "xScale": "linear" if panel.is_linear else "log",
        "yScale": panel.y,
        "ticks": panel.spaced_ticks(),
        "dashed": panel.dashed,
        "hasBars": panel.has_bars,
        "unit": panel.unit or unit,
        "steps": steps,
        "series": series,
        "limits": panel.limits(),
        "baselines": [
            {"name": name, "level": _rounded([level])[0], "dash": dashes[name]}
            for name, level in panel.baselines.items()
        ],
        "transitions": _as_marks(panel.transitions),
        "stage": panel.shading._asdict() if panel.shading and panel.shading.end > first else None,
    }


def _intervals(panel: Intervals) -> dict[str, Any]:
    """Return each row's name, its numbers in words, and where along the axis its dot and its ends are, in per cent."""
    limits = panel.limits()
    places = np.interp(panel.rows[["value", "low", "high"]], limits, (0, 100))
    rows = []
    for (name, row), its_places in zip(panel.rows.iterrows(), places, strict=True):
        interval = "" if math.isnan(row.low) else f"({bounds(row.low, row.high, panel.form)})"
        rows.append([str(name), number(row.value, panel.form), interval, *_rounded(its_places)])
    return {"title": panel.title, "unit": panel.unit, "intervals": rows, "zero": np.interp(0, limits, (0, 100))}


def _heat(panel: Heat, maps: list[Heat], unit: str) -> dict[str, Any]:
    scale = drawing.scale_of(maps)
    return {
        "title": panel.title,
        "x": panel.cells.columns.name,
        "unit": unit,
        "rows": list(map(str, panel.cells.index)),
        "columns": [f"{column:,.0f}" for column in panel.cells.columns],
        "ticks": drawing.heat_ticks(panel),
        "cells": list(map(_rounded, panel.cells.to_numpy(float))),
        "limits": _rounded([scale.vmin or 0, scale.vmax or 0]),
        "log": isinstance(scale, LogNorm),
        "ramp": [to_hex(colour) for colour in drawing.ramp_of(panel)(np.linspace(0, 1, 32))],
    }


def _some_steps(steps: pd.Series) -> list[int]:
    distinct = np.unique(steps)
    return np.unique(distinct[np.linspace(0, len(distinct) - 1, _MOST_STEPS).round().astype(int)]).tolist()


def statements(run: History) -> dict[str, Any] | None:
    """Return each sample statement as pieces of text, with their losses at each step."""
    if run.folder is None or (tokens := run.folder.details("tokens", "samples")).empty:
        return None
    steps, shown = _some_steps(tokens.step), []
    for example in run.folder.details("examples", "samples").drop_duplicates("example").itertuples():
        losses = []
        for step in steps:
            of_example = tokens[(tokens.step == step) & (tokens.example == example.example)]
            starts_character = of_example.start >= of_example.end.shift().fillna(0)  # its other bytes are joined to it
            pieces = of_example.groupby(starts_character.cumsum()).agg({"end": "max", "loss": "sum"})
            losses.append(_rounded(pieces.loss))
        texts = [str(example.text)[start:end] for start, end in zip([0, *pieces.end], pieces.end, strict=False)]
        shown.append({"rule": example.rule if pd.notna(example.rule) else "", "pieces": texts, "losses": losses})
    return {"steps": steps, "examples": shown}


def attention(run: History) -> dict[str, Any] | None:
    """Return the attention on one statement of the heads that changed most, as bytes in rows of queries."""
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


def completions(run: History, tasks: Sequence[str]) -> dict[str, Any] | None:
    """Return each set's last completions, as rows of its label, task or rule, kind and attempt.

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
    in_turns = last.sort_values(["turn", "is_seen", "is_right"], kind="stable")
    for row in in_turns.head(_MOST_COMPLETIONS).to_dict("records"):
        label = run.sets[row["set"]].label if row["set"] in run.sets else row["set"]
        shown = attempt({str(key): cell for key, cell in row.items()}, tasks)
        rows.append((label, str(row[group]), row["kind"], shown))
        if row["is_right"] and not row["is_seen"]:
            right.append(rows[-1])
        if (room := room - len(str(rows[-1]))) < 0:
            break
    sample = max(right, key=lambda row: _fitness_as_sample(row[3])) if right else rows[0]
    return {"rows": rows, "group": group.capitalize(), "sample": sample}


def _fitness_as_sample(shown: Attempt) -> tuple[bool, bool, bool, int]:
    """Rank highest the most varied answer that fits on the first screen. One with notes is a refutation."""
    text, answer = shown.prompt + shown.answer[0], shown.answer[0]
    lines = text.split("\n")
    fits = len(lines) <= _MOST_SAMPLE_LINES and len(text) <= _MOST_SAMPLE_CHARACTERS
    is_narrow = len(lines) == 1 or max(map(len, lines)) <= _WIDEST_SAMPLE  # a lone line is wrapped
    variety = (answer.count("\n") + 1) * len(set(answer.split()))
    return fits, is_narrow, not shown.notes, variety if fits else -len(lines)


def library(
    arms: Sequence[Arm], marked: Collection[str], additions: Additions, tables: Sequence[Table] = ()
) -> dict[str, Any]:
    """Return every curve for the explorer. Only the main ones and those in `marked` get their transitions.

    A curve is also found by what the page's `tables` call it, and by the full name of its rule. Those that the tables
    link to come early, and so are the last to be left out.
    """
    called = {curve: str(row[0]) for table in tables for curve, row in zip(table.curves, table.rows, strict=False)}
    searched = [{*reported_curves(arm), *(marked if arm is arms[0] else ())} for arm in arms]
    entries: dict[str, CurveEntry] = {}
    for run in (run for arm in arms for run in arm.runs):
        entries |= {name: entry for name, entry in run.catalogue.items() if name not in entries}
    names = [name for name, entry in entries.items() if not entry.is_drawn_by_part]
    rank = {name: place for place, name in enumerate(dict.fromkeys([*reported_curves(arms[0]), *called]))}
    names.sort(key=lambda name: (rank.get(name, len(rank)), entries[name].part_of is not None, name.count("/")))

    curves, room, left_out = [], _MOST_NUMBERS, 0
    for name in names:
        if room < 0:
            left_out += 1
            continue
        entry = entries[name]
        lines = [_library_line(arm.measurements(name)) for arm in arms]
        for arm, line, its_searched in zip(arms, lines, searched, strict=True):
            if line:
                room -= len(line["steps"]) * (3 if "low" in line else 1)
                line["transitions"] = _as_marks(transition_steps(arm, name)) if name in its_searched else []
                line["baselines"] = baselines_of([arm], name) if entry.part_of is None else {}
        if any(lines):
            words = [called.get(name, ""), *(additions.titles.get(word, "") for word in re.split("[/ ]", name))]
            other_names = [word for word in dict.fromkeys(words) if word not in f"{name} {entry.spec.label}"]
            about = {"name": name, "label": entry.spec.label, "unit": entry.metric.unit}
            curves.append(about | {"words": "; ".join(other_names), "lines": lines})
    return {
        "arms": [{"name": arm.name, "tokensPerStep": arm.first.info.tokens_per_step} for arm in arms],
        "counter": counter_of(arms),
        "curves": curves,
        "leftOut": left_out,
        "plotArguments": list(additions.plot_arguments),
        "colours": drawing.palette(len(drawing.COLOURS)),
        "dashes": drawing.DASHES,
        "ramp": drawing.palette(_RAMP_COLOURS),
    }


def _library_line(seeds: Sequence[Measurements]) -> dict[str, Any] | None:
    """Return a line as plain data, thinned if it is long. One seed without standard errors has no band."""
    steps, band = band_of(seeds)
    has_band = len(seeds) > 1 or all(np.isfinite(seed.errors).all() for seed in seeds)
    band = {key: band[key] for key in (_BAND if has_band else ["value"])}
    kept = np.flatnonzero(np.isfinite(band["value"]))
    if is_thinned := len(kept) > _MOST_POINTS:
        whole = pd.DataFrame({"low": 0, "high": 0, "row": range(len(steps))} | band, index=steps).iloc[kept]
        kept = np.union1d(outline(whole, "log").row, outline(whole, "linear").row)
    line = {"steps": [int(step) if step % 1 == 0 else step for step in steps[kept].tolist()]}
    line |= {key: _rounded(column[kept].tolist()) for key, column in band.items()}
    return line | {"thinned": is_thinned} if len(kept) else None
