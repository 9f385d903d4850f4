"""What one run recorded, as named curves."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import ValidationError

from folscope.analysis.curves import BASELINE, LOGGED, PARTS, Curve, CurveEntry, Event, catalogue_of, changes_of_rate
from folscope.errors import InputError
from folscope.store.declarations import DECLARATIONS, Declaration, released
from folscope.store.evalset import STANDARD_SETS, SetDescription
from folscope.store.records import SCHEMA, TRAINING
from folscope.store.run_folder import RunFolder
from folscope.store.run_info import Lineage, RunInfo, StoredConfig, Trained
from folscope.store.sections import suggestion

LABELS = ["probe", "set", "rule", "metric", "symbol"]
_KIND = ["probe", "set", "metric", *PARTS]
LEARNING_RATE = re.compile(r"(^|[/_ -])(lr|learning[_ ]rate)($|-)", re.IGNORECASE)
POOLED_STEPS = 9  # one step's estimate is too rough


class Measurements(NamedTuple):
    """A curve as arrays, in the order of its steps. A standard error that is not known is NaN."""

    steps: np.ndarray
    values: np.ndarray
    errors: np.ndarray

    def series(self, column: np.ndarray, name: str) -> pd.Series:
        return pd.Series(column, pd.Index(self.steps, name="step"), name=name)


def _rows_of_each_kind(frame: pd.DataFrame) -> list[np.ndarray]:
    """Group row numbers by their labels, in order of first appearance.

    `why` does this for a few rows at every step of every trial, where `groupby` would take longer than a tiny step.
    """
    kind_of_row = np.zeros(len(frame), int)
    for column in _KIND:
        codes, labels = pd.factorize(frame[column], use_na_sentinel=False)
        kind_of_row, _ = pd.factorize(kind_of_row * len(labels) + codes)
    ends = np.bincount(kind_of_row).cumsum()
    return np.split(np.argsort(kind_of_row, kind="stable"), ends)[:-1]


class RecordIndex:
    """Records grouped by kind, which is their combination of labels. A report selects from them thousands of times.

    A label that is selected by may be a value, a list of values, None for an empty cell, or ... for a filled one.
    `rule` and `symbol` are None unless they are given.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._rows = _rows_of_each_kind(frame)
        firsts = [rows[0] for rows in self._rows]
        labels = np.stack([frame[column].array[firsts].astype(object) for column in _KIND], 1)  # [kind, column]
        labels[pd.isna(labels)] = None
        self.kinds = [dict(zip(_KIND, of_kind, strict=True)) for of_kind in labels]
        self._kinds_with: dict[Any, dict[Any, set[int]]] = {column: defaultdict(set) for column in _KIND}
        for number, kind in enumerate(self.kinds):
            for column, label in kind.items():
                self._kinds_with[column][label].add(number)
                if label is not None:
                    self._kinds_with[column][...].add(number)
        self._steps = frame.step.to_numpy()
        self._values, self._errors = frame.value.to_numpy(float), frame.stderr.to_numpy(float)

    def select(self, **wanted: Any) -> np.ndarray:
        """Return the positions of the records that have these labels, in order."""
        wanted = {"rule": None, "symbol": None, **wanted}
        matching = []
        for column, label in wanted.items():
            kinds_with = self._kinds_with[column]
            if pd.api.types.is_list_like(label):
                matching.append({number for one in label for number in kinds_with[one]})
            else:
                matching.append(kinds_with[label])
        numbers = set.intersection(*sorted(matching, key=len))
        return np.sort(np.concatenate([np.arange(0), *(self._rows[number] for number in numbers)]))

    def measurements(self, combine: str = "mean", **wanted: Any) -> Measurements:
        """Return the records that have these labels as a curve. Several at one step are combined, and have no error."""
        rows = self.select(**wanted)
        rows = rows[np.argsort(self._steps[rows], kind="stable")]
        if np.diff(self._steps[rows]).all():
            return Measurements(self._steps[rows], self._values[rows], self._errors[rows])
        combined = pd.Series(self._values[rows]).groupby(self._steps[rows]).agg(combine)
        return Measurements(combined.index.to_numpy(), combined.to_numpy(), np.full(len(combined), np.nan))

    def read(self, entry: CurveEntry | None) -> Measurements:
        """Return the measurements of a catalogue's entry. A heading has none."""
        if entry is None or entry.is_heading:
            return self.measurements(probe=[])
        return self.measurements(entry.metric.combine, **entry.labels)


class History:
    """One run's records. A claim reads them through `curve`."""

    def __init__(self, name: str, info: RunInfo, frame: pd.DataFrame, folder: RunFolder | None = None) -> None:
        self.name = name
        self.info = info
        self.folder = folder
        self.frame = frame.astype(dict.fromkeys(LABELS, "category"))
        self._curves: dict[str, Curve | None] = {}
        self.asked_for: dict[str, None] = {}  # the names of curves, in order. A claim's row links to them
        self._beginnings: dict[int, History] = {}

    @classmethod
    def read(cls, path: Path) -> "History":
        folder = RunFolder(path)
        return cls(folder.name, folder.info, folder.metrics(), folder)

    def until(self, step: int) -> "History":
        """Return the history as if the run had stopped at this step."""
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
        """The parent and forks of a branch, or None for any other run."""
        return self.info.lineage if isinstance(self.info, Trained) else None

    @property
    def seed(self) -> int | None:
        """The run's seed. Runs of different arms that share it are a pair."""
        return self.info.identity.get("seed")

    @cached_property
    def last_step(self) -> int:
        """The last whole step. A step's training record is written after those of its probes."""
        steps = self.frame.step[self.frame.probe == TRAINING] if self.is_trained else self.frame.step
        return int(steps.max()) if len(steps) else 0

    @property
    def finished(self) -> bool:
        return self.is_trained and self.last_step >= self.config.train.last_step

    @cached_property
    def sets(self) -> dict[str, SetDescription]:
        """The test sets that the run has records of."""
        described = STANDARD_SETS | self.info.sets
        return {name: described[name] for name in self.frame["set"].dropna().unique() if name in described}

    @cached_property
    def events(self) -> list[Event]:
        """The changes of learning rate and of data."""
        names = [name for name in self.frame.metric.cat.categories if LEARNING_RATE.search(name)]
        events = changes_of_rate(self.series(probe=[TRAINING, LOGGED], metric=names[:1]))
        if isinstance(self.info, Trained):
            ends = list(accumulate(steps for steps, _ in self.info.curriculum[:-1]))
            first = (self.lineage.first_training if self.lineage else self.info.config.train).model_dump()
            if step := int(first.get("prompt_share", 0) * first["steps"]):
                events.append(Event(step, f"the end of the loss on prompts at step {step:,}"))
        else:  # of a curriculum, a long table keeps only where the main stage starts
            ends = [self.info.origin] if self.info.origin else []
        if self.lineage:
            events += [Event(fork.step, f"the branching at step {fork.step:,}") for fork in self.lineage.forks]
        return events + [Event(step, "a change of data") for step in ends]

    @cached_property
    def index(self) -> RecordIndex:
        return RecordIndex(self.frame)

    def sampled_tokens(self, step: float) -> float:
        """Count the tokens that the model read and wrote for its own attempts, up to a step."""
        by_round = self.series(set="attempts", metric="tokens")
        return float(by_round[by_round.index <= step].sum())

    def rows(self, **wanted: Any) -> pd.DataFrame:
        """Select records by their labels, as `RecordIndex` does, and perhaps by one `step`."""
        step = wanted.pop("step", None)
        rows = self.frame.iloc[self.index.select(**wanted)]
        return rows if step is None else rows[rows.step == step]

    def series(self, **wanted: Any) -> pd.Series:
        """Return the mean of the matching records at each step."""
        measured = self.index.measurements(**wanted)
        return measured.series(measured.values, "value")

    @cached_property
    def declarations(self) -> dict[str, Declaration]:
        """Each probe's declaration, with the user's last. Records of an earlier release go by that release's."""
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
    def catalogue(self) -> dict[str, CurveEntry]:
        """Every curve that the run may have, by name.

        Two probes may claim a name, as a retired one and its successor do. A user's never gets it. Of others, the one
        that measured last does, and then the one that measured most often.
        """
        steps = self.frame.groupby("probe", observed=True).step
        last, points = steps.max().to_dict(), steps.nunique().to_dict()
        is_users = self.info.user_probes.__contains__
        order = sorted(
            self.declarations, key=lambda probe: (is_users(probe), -last.get(probe, 0), -points.get(probe, 0))
        )
        return catalogue_of(self.index.kinds, {probe: self.declarations[probe] for probe in order}, self.sets)

    def part_names(self, name: str) -> list[str]:
        return [part for part, entry in self.catalogue.items() if entry.part_of == name]

    def parts(self, name: str, by: str) -> dict[str, str]:
        """Return the names of a curve's parts by "rule", "symbol", "layer" or "head" alone, under their labels."""
        fields = {"head", "layer"} if by == "head" else {by}
        parts = {}
        for part in self.part_names(name):
            given = {field for field in PARTS if self.catalogue[part].spec.where.get(field) is not None}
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
            part = self.part_names(name)[0]
            raise InputError(f'{self.name}: the parts of "{name}" are not averaged. Name one, such as "{part}".')
        raise InputError(f'{self.name}: the curve "{name}" was not measured.')

    def get(self, name: str) -> Curve | None:
        """Return the curve of this name, or None if it has no values. An unknown name is an error."""
        if name not in self.catalogue:
            names = [name for name, entry in self.catalogue.items() if entry.analysed or not entry.part_of]
            raise InputError(
                f'{self.name}: there is no curve "{name}". {suggestion(name, self.catalogue, shown=names)}'
            )
        self.asked_for[name] = None
        return None if self.catalogue[name].is_heading else self.find(name)

    def find(self, name: str) -> Curve | None:
        """Return what was recorded under a name, or None. A heading over unlike parts has a label, but no values."""
        if name in self.catalogue and name not in self._curves:
            self._curves[name] = self._built(self.catalogue[name])
        return self._curves.get(name)

    def _built(self, entry: CurveEntry) -> Curve | None:
        if not len(self.index.select(**entry.labels)):
            return None
        spec, metric, measured = entry.spec, entry.metric, self.index.read(entry)
        baselines = {}
        for label, level in metric.baselines.items():
            if isinstance(level, str):
                level = self.rows(probe=entry.probe + BASELINE, metric=level, **spec.where).value.mean()
            if np.isfinite(level):
                baselines[label] = float(level)
        values = measured.series(measured.values, spec.name)
        errors = None if np.isnan(measured.errors).any() else measured.series(measured.errors, "stderr")
        events = [] if LEARNING_RATE.search(spec.metric) else self.events
        curve = Curve(spec.name, spec.label, values, metric.unit, metric.better, baselines, errors)
        return replace(curve, origin=self.info.origin, events=events, least_change=spec.least_change)


def values_by_step(catalogue: Mapping[str, CurveEntry], records: list[dict[str, Any]]) -> dict[int, dict[str, float]]:
    """Return the value of every curve at each step that these rows of the long table have, in order."""
    index = RecordIndex(pd.DataFrame(records, columns=SCHEMA.names).dropna(subset="value"))
    by_step: dict[int, dict[str, float]] = defaultdict(dict)
    for name, entry in catalogue.items():
        steps, values, _ = index.read(entry)
        for step, value in zip(steps.tolist(), values.tolist(), strict=True):
            by_step[step][name] = value
    return dict(sorted(by_step.items()))


def noise_scale(run: History) -> pd.Series:
    """Return the gradient's noise scale by step: the batch, in tokens, at which noise is as large as signal.

    It is infinite where no signal is seen, and empty unless train.gradient_noise was set (McCandlish et al. 2018).
    """
    signal, noise = (
        run.series(probe="train", metric=metric).rolling(POOLED_STEPS, min_periods=1, center=True).mean()
        for metric in ("gradient_signal", "gradient_noise")
    )
    return ((run.info.tokens_per_step or 0) * noise / signal).where(signal > 0, np.inf)
