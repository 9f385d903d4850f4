"""One curve of a run, measured on any model as cheaply as it can be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from folscope.analysis.history import History, RecordIndex
from folscope.data.exam import Exam
from folscope.data.lookup import require_same_tasks
from folscope.errors import InputError
from folscope.experiments.runs import measuring
from folscope.experiments.runs.edits import require_same_judge
from folscope.model.hooks import Hook
from folscope.probes import registry
from folscope.probes.interface import Probe
from folscope.probes.means import ratio_interval
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import SetDescription, TextExample
from folscope.store.extensions import UsersCode, may_be_same
from folscope.store.migrations import SUCCESSORS
from folscope.store.records import ORIGIN_PROBE, TRAINING, Record, as_table
from folscope.store.run_folder import RunFolder

_SEPARABLE = ("loss", "accuracy", "completions")  # the probes that measure each example on its own


class Estimate(NamedTuple):
    """A curve's value for one model. `stderr` is NaN if its probe gives none."""

    value: float
    stderr: float


def unanimous_error(count: Any) -> Any:
    """Return Agresti and Coull's standard error for a share of 0 or 1, where the sample's own would be zero."""
    share = 2 / (count + 4)
    return np.sqrt(share * (1 - share) / (count + 4))


def lost_share_interval(before: Estimate, after: Estimate, changed: Estimate) -> tuple[float, float] | None:
    """Return the 95% interval of (after − changed) / (after − before), or None if there is no bounded one.

    A probe reports only a mean and its error, so the three are taken as independent. They share their test examples,
    so the interval is wider than it need be when the same examples are hard for all three models.
    """
    if not np.isfinite([before, after, changed]).all():
        return None
    covariance = after.stderr**2 + np.diag([changed.stderr**2, before.stderr**2])  # of the loss and the gain
    low, high = ratio_interval(after.value - changed.value, after.value - before.value, covariance)
    return (low, high) if math.isfinite(low) else None


@dataclass
class _Narrowed(ProbeInputs):
    """A probe's inputs with only some test sets, and perhaps only one rule's examples."""

    only_sets: tuple[str, ...] = ()
    only_rule: str | None = None

    @property
    def sets(self) -> dict[str, SetDescription]:
        return {name: about for name, about in super().sets.items() if name in self.only_sets}

    @cached_property
    def exam(self) -> Exam:
        whole = super().exam
        sets = {
            name: [problem for problem in problems if self.only_rule in (None, problem.tags.get("rule"))]
            for name, problems in whole.sets.items()
            if name in self.only_sets
        }
        return replace(whole, sets=sets, frequent_sets=[name for name in whole.frequent_sets if name in sets])

    def examples(self, name: str) -> list[TextExample]:
        return [example for example in super().examples(name) if self.only_rule in (None, example.rule)]


class CurveProbe:
    """The probe behind one curve. A user's own is given as `users_probe`, since a folder's code is never run."""

    def __init__(
        self, run: History, corpus: Corpus, name: str, users_probe: Any = None, code: UsersCode | None = None
    ) -> None:
        assert run.folder is not None
        run.folder.code = code or UsersCode()
        tasks = run.folder.code.task
        self.curve = run.curve(name)
        self.entry = run.catalogue[name]
        self.probe = _probe_of(run, self.entry.probe, name, users_probe)
        self.whole_inputs = self.inputs = measuring.inputs_of(run.folder, corpus, tasks)
        _require_same_code(run.folder, corpus, self.probe, self.whole_inputs)
        where = self.entry.spec.where
        self.sets = (where["set"],) if isinstance(where.get("set"), str) else tuple(where.get("set") or ())
        self.rule = where["rule"] if isinstance(where.get("rule"), str) else None
        if self.sets and self.probe.name in _SEPARABLE and not self.probe.code:
            # Normalised loss is among the tokens of the whole set, so it needs every rule's examples.
            only_rule = None if self.entry.spec.metric == "normalised_loss" else self.rule
            self.inputs = _Narrowed(
                **vars(measuring.inputs_of(run.folder, corpus, tasks)), only_sets=self.sets, only_rule=only_rule
            )

    def __call__(self, model: nn.Module, step: int) -> float:
        """Return the curve's value for a model."""
        return self.estimate(model, step).value

    def estimate(self, model: nn.Module, step: int, hooks: Mapping[str, Hook] | None = None) -> Estimate:
        """Measure the curve on a model, with any `hooks`, and return its value and standard error."""
        results = measuring.results_of(self.probe, Subject(model, step, self.inputs), hooks)
        records = [(step, record) for record in results if isinstance(record, Record)]
        frame = as_table(self.probe.name, records, None).to_pandas()
        rows = frame.iloc[RecordIndex(frame).select(metric=self.entry.spec.metric, **self.entry.spec.where)]
        errors = rows.stderr
        if self.entry.metric.unit == "share":
            errors = errors.mask(errors == 0, unanimous_error(rows.n))
        combine = self.entry.metric.combine  # the mean of several errors is the most that their mean's can be
        return Estimate(float(rows.value.agg(combine)), float(errors.agg(combine, skipna=False)))


def _probe_of(run: History, name: str, curve: str, users_probe: Any) -> Probe:
    if name in (TRAINING, ORIGIN_PROBE):
        raise InputError(f'"{curve}" is measured on the training data, which each branch changes. Try validation/loss.')
    if name not in run.info.user_probes and (name in SUCCESSORS or curve.split("/")[1:2] == ["correct"]):
        raise InputError(
            f'"{curve}" was measured by an earlier release. Measure the run again, with '
            f"Run.measure({SUCCESSORS.get(name, 'accuracy')!r}), and ask about that probe's curve."
        )
    is_built_in = name in registry.built_in() and name not in run.info.user_probes
    if users_probe is None:
        if not is_built_in:
            raise InputError(f'"{curve}" comes from your probe {name}. Give it with --probe FILE.py:{name}.')
        return registry.find(name)
    probe = registry.find(users_probe)
    if probe.name != name:
        raise InputError(f'"{curve}" comes from the probe {name}, not from {probe.name}.')
    return probe


def _require_same_code(run: RunFolder, corpus: Corpus, probe: Probe, inputs: ProbeInputs) -> None:
    """Refuse a task, a judge or a probe that is not the one which measured the run."""
    require_same_tasks(corpus, inputs.tasks)
    if probe is registry.find("accuracy"):
        require_same_judge(run, inputs.exam)
    if measuring.is_outdated(run, probe):
        raise InputError(f"Another version of the probe {probe.name} measured the run. Measure it again first.")
    if probe.code and (known := run.info.user_probes.get(probe.name)):
        snapshots = measuring.snapshots_of(run, inputs, torch.device("cpu"))
        if not (may_be_same(known.code, probe.code) and measuring.repeats_its_records(run, probe, snapshots)):
            raise InputError(f"The probe {probe.name} has changed since it measured the run. Resume with it first.")
