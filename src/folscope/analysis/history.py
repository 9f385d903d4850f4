"""What one run recorded, as named curves."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from folscope.analysis.curves import BASELINE, LOGGED, PARTS, Curve, Entry, Event, catalogue_of, changes_of_rate
from folscope.errors import InputError
from folscope.store.declarations import DECLARATIONS, Declaration, released
from folscope.store.evalset import STANDARD_SETS, SetDescription
from folscope.store.records import TRAINING
from folscope.store.run_folder import RunFolder
from folscope.store.run_info import Lineage, RunInfo, StoredConfig, Trained
from folscope.store.sections import suggestion

LABELS = ["probe", "set", "rule", "metric", "symbol"]
LEARNING_RATE = re.compile(r"(^|[/_ -])(lr|learning[_ ]rate)($|-)", re.IGNORECASE)
POOLED_STEPS = 9  # one step's estimate is too rough


class History:
    """One run's records. A claim reads them through `curve`."""

    def __init__(self, name: str, info: RunInfo, frame: pd.DataFrame, folder: RunFolder | None = None) -> None:
        self.name = name
        self.info = info
        self.folder = folder
        self.frame = frame.astype(dict.fromkeys(LABELS, "category"))
        self._curves: dict[str, Curve | None] = {}
        self._beginnings: dict[int, History] = {}
        self._factors: dict[str, tuple[np.ndarray, pd.Index]] = {}

    @classmethod
    def read(cls, path: Path) -> "History":
        folder = RunFolder(path)
        return cls(folder.name, folder.info, folder.metrics(), folder)

    def until(self, step: int) -> "History":
        """As if the run had stopped there."""
        if step < self.last_step and step not in self._beginnings:
            frame = self.frame[self.frame.step <= step]
            self._beginnings[step] = History(self.name, self.info, frame, self.folder)
        return self._beginnings.get(step, self)

    @property
    def is_trained(self) -> bool:
        return isinstance(self.info, Trained)

    @property
    def config(self) -> StoredConfig:
        if not isinstance(self.info, Trained):
            raise InputError(f"{self.name}: holds scores, and so has no config.")
        return self.info.config

    @property
    def lineage(self) -> Lineage | None:
        """Of a branch."""
        return self.info.lineage if isinstance(self.info, Trained) else None

    @property
    def seed(self) -> int | None:
        """Runs of different arms that share it are a pair."""
        return self.info.identity.get("seed")

    @cached_property
    def last_step(self) -> int:
        """A step's training record is written after its probes', so that step is whole."""
        steps = self.frame.step[self.frame.probe == TRAINING] if self.is_trained else self.frame.step
        return int(steps.max()) if len(steps) else 0

    @property
    def planned_step(self) -> int:
        return self.config.train.last_step

    @property
    def finished(self) -> bool:
        return self.is_trained and self.last_step >= self.planned_step

    @cached_property
    def sets(self) -> dict[str, SetDescription]:
        """Those that it has records of."""
        described = STANDARD_SETS | self.info.sets
        return {name: described[name] for name in self.frame["set"].dropna().unique() if name in described}

    @cached_property
    def events(self) -> list[Event]:
        """The changes of learning rate and of data."""
        names = [name for name in self.frame.metric.cat.categories if LEARNING_RATE.search(name)]
        events = changes_of_rate(self.series(probe=[TRAINING, LOGGED], metric=names[:1]))
        if isinstance(self.info, Trained):
            ends = list(accumulate(steps for steps, _ in self.info.curriculum[:-1]))
        else:  # of a curriculum, a long table keeps only where the main stage starts
            ends = [self.info.origin] if self.info.origin else []
        if self.lineage:
            events += [Event(fork.step, f"the branching at step {fork.step:,}") for fork in self.lineage.forks]
        return events + [Event(step, "a change of data") for step in ends]

    def rows(self, **wanted: Any) -> pd.DataFrame:
        """Select records by their columns. A value may be a list, None for an empty cell, or ... for a filled one.

        `rule` and `symbol` are None unless they are given.
        """
        metric = wanted.get("metric")
        kept = (
            self._places_of_metric.get(metric, np.arange(0)) if isinstance(metric, str) else np.arange(len(self.frame))
        )
        for column, value in (wanted | {key: wanted.get(key) for key in ("rule", "symbol")}).items():
            codes, distinct = self._factorized(column)
            if value is None or value is ...:
                matches = distinct.isna() if value is None else distinct.notna()
            else:
                matches = distinct.isin([value] if isinstance(value, str | int | np.number) else value)
            kept = kept[matches[codes[kept]]]
        return self.frame.iloc[kept]

    @cached_property
    def _places_of_metric(self) -> dict[str, np.ndarray]:
        return self.frame.groupby("metric", observed=True).indices

    def _factorized(self, column: str) -> tuple[np.ndarray, pd.Index]:
        """Each row's index into the column's distinct values. A report filters the records thousands of times."""
        if column not in self._factors:
            codes, distinct = self.frame[column].factorize(use_na_sentinel=False)
            self._factors[column] = codes.astype(np.min_scalar_type(len(distinct))), distinct.astype(object)
        return self._factors[column]

    def series(self, **wanted: Any) -> pd.Series:
        """The mean of the matching records at each step."""
        return self.rows(**wanted).groupby("step").value.mean()

    @cached_property
    def declarations(self) -> dict[str, Declaration]:
        """By probe, with the user's last. Records that an earlier release made go by that release's."""
        recorded = [probe for probe in self.frame.probe.unique() if not probe.endswith(BASELINE)]
        declarations = {} if LOGGED in recorded else dict(released())  # a log's names are its own
        for probe, about in self.info.user_probes.items():
            declarations.pop(probe, None)
            declarations[probe] = Declaration(about.metrics)
        try:
            stored = DECLARATIONS.validate_python(self.info.declarations)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{self.name}: run.json is damaged at declarations.{key}. Restore it.") from None
        for probe, declaration in stored.items():
            earlier = declarations[probe].metrics if probe in declarations else {}
            declarations[probe] = replace(declaration, metrics={**earlier, **declaration.metrics})
        return declarations | {probe: Declaration() for probe in recorded if probe not in declarations}

    @cached_property
    def catalogue(self) -> dict[str, Entry]:
        """Two probes may claim a name, as a retired one and its successor do. A user's never gets it. Of others, the
        one that measured last does, and then the one that measured most often."""
        steps = self.frame.groupby("probe", observed=True).step
        last, points = steps.max().to_dict(), steps.nunique().to_dict()
        is_users = self.info.user_probes.__contains__
        order = sorted(
            self.declarations, key=lambda probe: (is_users(probe), -last.get(probe, 0), -points.get(probe, 0))
        )
        return catalogue_of(self.frame, {probe: self.declarations[probe] for probe in order}, self.sets)

    def parts(self, name: str, by: str) -> dict[str, str]:
        """The names of a curve's parts by "rule", "symbol", "layer" or "head" alone, under their labels."""
        fields = {"head", "layer"} if by == "head" else {by}
        parts = {}
        for part, entry in self.catalogue.items():
            given = (
                {field for field in PARTS if entry.spec.where.get(field) is not None} if entry.part_of == name else ()
            )
            if by in given and fields.issuperset(given):
                parts[part.removeprefix(f"{name}/")] = part
        return parts

    @property
    def analysed(self) -> list[Curve]:
        """The curves that are searched for transitions unasked."""
        curves = (self.get(name) for name, entry in self.catalogue.items() if entry.analysed)
        return [curve for curve in curves if curve]

    @property
    def listed(self) -> list[Curve]:
        """The analysed curves, then every other measure's own, with its parts if it has no overall record."""
        by_part = {name for name, entry in self.catalogue.items() if entry.by_part}
        curves = (
            self.get(name)
            for name, entry in self.catalogue.items()
            if not entry.analysed and (entry.part_of is None or entry.part_of in by_part)
        )
        return [*self.analysed, *filter(None, curves)]

    def curve(self, name: str) -> Curve:
        """Return the curve of this name. It is an error if there is none."""
        if curve := self.get(name):
            return curve
        if self.catalogue[name].is_heading:
            part = next(part for part, entry in self.catalogue.items() if entry.part_of == name)
            raise InputError(f'{self.name}: the parts of "{name}" are not averaged. Name one, such as "{part}".')
        raise InputError(f'{self.name}: the curve "{name}" was not measured.')

    def get(self, name: str) -> Curve | None:
        """Return the curve of this name, or None if it has no values. An unknown name is an error."""
        if name not in self.catalogue:
            names = [name for name, entry in self.catalogue.items() if entry.analysed or not entry.part_of]
            raise InputError(
                f'{self.name}: there is no curve "{name}". {suggestion(name, self.catalogue, shown=names)}'
            )
        return None if self.catalogue[name].is_heading else self.find(name)

    def find(self, name: str) -> Curve | None:
        """Return what was recorded under a name, or None. A heading over unlike parts has a label, but no values."""
        if name in self.catalogue and name not in self._curves:
            self._curves[name] = self._built(self.catalogue[name])
        return self._curves.get(name)

    def _built(self, entry: Entry) -> Curve | None:
        spec, metric = entry.spec, entry.metric
        rows = self.rows(probe=entry.probe, metric=spec.metric, **spec.where)
        if rows.empty:
            return None
        if entry.is_heading:
            rows = rows.iloc[:0]
        by_step = rows.groupby("step")
        errors = None
        if rows.step.is_unique and rows.stderr.notna().all():
            errors = by_step.stderr.first()
        baselines = {}
        for label, level in metric.baselines.items():
            if isinstance(level, str):
                level = self.rows(probe=entry.probe + BASELINE, metric=level, **spec.where).value.mean()
            if np.isfinite(level):
                baselines[label] = float(level)
        events = [] if LEARNING_RATE.search(spec.metric) else self.events
        values = by_step.value.agg(metric.combine).rename(spec.name)
        return Curve(
            spec.name,
            spec.label,
            values,
            metric.unit,
            metric.better,
            baselines,
            errors,
            self.info.origin,
            events,
            spec.least_change,
        )


def values_by_step(catalogue: Mapping[str, Entry], records: Iterable[Mapping[str, Any]]) -> dict[int, dict[str, float]]:
    """In the order of the steps. `records` are rows of the long table."""
    index: dict[tuple[Any, ...], list[Mapping[str, Any]]] = defaultdict(list)
    for record in records:
        if not math.isnan(record["value"]):
            index[record["probe"], record["metric"]].append(record)
            index[record["probe"], record["metric"], record["rule"], record["symbol"]].append(record)

    values: dict[int, dict[str, float]] = defaultdict(dict)
    for name, entry in catalogue.items():
        if entry.is_heading:
            continue
        where = {"rule": None, "symbol": None, **entry.spec.where}
        key: tuple[Any, ...] = (entry.probe, entry.spec.metric)
        if isinstance(where["rule"], str | None) and isinstance(where["symbol"], str | None):
            key += (where["rule"], where["symbol"])
        by_step = defaultdict(list)
        for record in index.get(key, ()):
            if all(_matches(record[column], wanted) for column, wanted in where.items()):
                by_step[record["step"]].append(record["value"])
        combine = max if entry.metric.combine == "max" else fmean
        for step, matching in by_step.items():
            values[step][name] = combine(matching)
    return dict(sorted(values.items()))


def _matches(cell: object, wanted: Any) -> bool:
    """As `History.rows` selects."""
    if wanted is ...:
        return cell is not None
    return cell in wanted if isinstance(wanted, list | tuple | set) else bool(cell == wanted)


def noise_scale(run: History) -> pd.Series:
    """In tokens, by step. It is infinite where no signal is seen, and empty unless train.gradient_noise was set."""
    signal, noise = (
        run.series(probe="train", metric=metric).rolling(POOLED_STEPS, min_periods=1, center=True).mean()
        for metric in ("gradient_signal", "gradient_noise")
    )
    return ((run.info.tokens_per_step or 0) * noise / signal).where(signal > 0, np.inf)
