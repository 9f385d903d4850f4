"""Every curve of every arm, as the data of the page's explorer. It draws what `folscope plot` would."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import PARTS, Entry
from folscope.analysis.findings import reported_curves
from folscope.analysis.history import History
from folscope.report.exploring import as_baselines, as_marks, rounded
from folscope.report.figure import counter_of, is_drawn_by_part, mean_and_range, outline, transition_steps
from folscope.report.palette import COLOURS, palette

_KEY = ["probe", "metric", "set", *PARTS]
_MOST_POINTS = 5000  # of one line. A longer one is thinned
_MOST_NUMBERS = 1_000_000  # in all: about 3 MB of the page
_RAMP_COLOURS = 64
Points = tuple[np.ndarray, np.ndarray, np.ndarray]  # steps, values and standard errors


class _CurveReader:
    """`History.find` takes milliseconds, and a run has thousands of curves. This groups the records once."""

    def __init__(self, run: History) -> None:
        frame = run.frame.sort_values("step", kind="stable")
        groups = frame.groupby(_KEY, dropna=False, observed=True).ngroup().to_numpy()
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        keys = frame[_KEY].iloc[order[starts]].astype(object)
        keys = keys.where(keys.notna(), None)
        self._run = run
        self._columns = [frame[column].to_numpy(float) for column in ("step", "value", "stderr")]
        self._rows = dict(zip(keys.itertuples(index=False, name=None), np.split(order, starts[1:]), strict=False))

    def points(self, name: str) -> Points | None:
        if (entry := self._run.catalogue.get(name)) is None:
            return None
        wanted = [entry.spec.where.get(field, ...) for field in _KEY[2:]]
        key = (entry.probe, entry.spec.metric, *(... if isinstance(value, list) else value for value in wanted))
        if key in self._rows:
            steps, values, errors = (column[self._rows[key]] for column in self._columns)
            if np.diff(steps).all():
                return steps, values, errors
        if curve := self._run.find(name):  # it combines several records at each step
            errors = np.full(len(curve.values), np.nan) if curve.errors is None else curve.errors.to_numpy(float)
            return curve.values.index.to_numpy(float), curve.values.to_numpy(float), errors
        return None


def library(arms: Sequence[Arm], marked: Collection[str], plot_arguments: Sequence[str]) -> dict[str, Any]:
    """Transitions are given for the curves that the page has searched: the main ones, and those in `marked`."""
    readers = [[_CurveReader(run) for run in arm.runs] for arm in arms]
    searched = [{*reported_curves(arm), *(marked if arm is arms[0] else ())} for arm in arms]
    entries: dict[str, tuple[History, Entry]] = {}
    for run in (run for arm in arms for run in arm.runs):
        entries = entries | {name: (run, entry) for name, entry in run.catalogue.items() if name not in entries}
    names = [name for name, (_, entry) in entries.items() if not is_drawn_by_part(entry)]
    rank = {name: place for place, name in enumerate(reported_curves(arms[0]))}
    names.sort(key=lambda name: (rank.get(name, len(rank)), entries[name][1].part_of is not None, name.count("/")))

    curves, room, left_out = [], _MOST_NUMBERS, 0
    for name in names:
        if room < 0:
            left_out += 1
            continue
        run, entry = entries[name]
        lines = [_line([points for reader in of_arm if (points := reader.points(name))]) for of_arm in readers]
        for arm, line, its_searched in zip(arms, lines, searched, strict=True):
            if line:
                room -= len(line["steps"]) * (3 if "low" in line else 1)
                line["transitions"] = as_marks(transition_steps(arm, name)) if name in its_searched else []
        if any(lines):
            whole = run.find(name) if entry.part_of is None else None
            baselines = as_baselines(whole.baselines if whole else {})
            about = {"name": name, "label": entry.spec.label, "unit": entry.metric.unit}
            curves.append(about | {"baselines": baselines, "lines": lines})
    return {
        "arms": [{"name": arm.name, "tokensPerStep": arm.first.info.tokens_per_step} for arm in arms],
        "counter": counter_of(arms),
        "curves": curves,
        "leftOut": left_out,
        "plotArguments": list(plot_arguments),
        "colours": palette(len(COLOURS)),
        "ramp": palette(_RAMP_COLOURS),
    }


def _line(seeds: Sequence[Points]) -> dict[str, Any] | None:
    """The mean and range of several seeds, or one seed with its standard errors."""
    if not seeds:
        return None
    steps, values, errors = seeds[0]
    band = {"value": values}
    if seeds[1:]:
        steps, band = mean_and_range([points[:2] for points in seeds])
        del band["runs"]
    elif np.isfinite(errors).all():
        band |= {"low": values - errors, "high": values + errors}
    kept = np.flatnonzero(np.isfinite(band["value"]))
    if is_thinned := len(kept) > _MOST_POINTS:
        whole = pd.DataFrame({"low": 0, "high": 0, "row": range(len(steps))} | band, index=steps).iloc[kept]
        kept = np.union1d(outline(whole, "log").row, outline(whole, "linear").row)
    line = {"steps": [int(step) if step.is_integer() else step for step in steps[kept].tolist()]}
    line |= {key: rounded(column[kept].tolist()) for key, column in band.items()}
    return line | {"thinned": is_thinned} if len(kept) else None
