"""Probes applied to a model, and their results stored. What is already stored is not measured again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from folscope.analysis.curves import BASELINE
from folscope.data.corpus_kinds import exam_of
from folscope.data.tokenizer import Codec
from folscope.errors import InputError, NotApplicable
from folscope.experiments.runs.seen import batches_of, was_trained_in
from folscope.model import weights
from folscope.model.backends.products import CPU_HAS_BF16
from folscope.model.hooks import Hook
from folscope.probes.interface import Probe
from folscope.probes.isolation import measured
from folscope.probes.registry import FIRST_RELEASED
from folscope.probes.subject import ProbeInputs, Subject
from folscope.progress import say, say_once, track
from folscope.store import extensions
from folscope.store.corpus_folder import TOKENIZER, Corpus
from folscope.store.declarations import as_stored
from folscope.store.files import read_json
from folscope.store.records import Details, Record, as_table
from folscope.store.run_folder import TRAINED_TOKENS, RunFolder
from folscope.store.run_info import UserProbe


class Subjects(NamedTuple):
    """The models that a probe can be given, by step."""

    steps: Sequence[int]
    at: Callable[[int], Subject]


def model_at(run: RunFolder, step: int | None, device: torch.device | str = "cpu") -> nn.Module:
    """Load a run's snapshot, by default the last."""
    return weights.load(run.snapshot(step), run.code.model, device)


def snapshots_of(run: RunFolder, inputs: ProbeInputs, device: torch.device) -> Subjects:
    """Return a run's snapshots, to be loaded on demand."""
    return Subjects(run.snapshots(), lambda step: Subject(model_at(run, step, device), step, inputs))


def inputs_of(run: RunFolder, corpus: Corpus | None, tasks: Sequence[Any] = ()) -> ProbeInputs:
    """Return what probes need for a run and any corpus's test sets. `tasks` brings the judges that a user wrote."""
    cpu_bf16 = CPU_HAS_BF16 and run.trained.identity["probes"].get("precision") == "native"
    codec = Codec.load(run.path / TOKENIZER)
    trained_tokens = read_json(run.path / TRAINED_TOKENS)
    inputs = ProbeInputs(codec, corpus, trained_tokens=trained_tokens, cpu_bf16=cpu_bf16, tasks=tasks)
    inputs.final_step = run.trained.config.train.steps
    inputs.tries = run.trained.config.model_dump().get("probes", {}).get("tries", inputs.tries)
    inputs.backend_choice = "torch" if run.trained.config.train.backend == "torch" else "auto"
    inputs.final_model = partial(_model_if_kept, run, inputs.final_step)
    if corpus and run.trained_on(corpus):
        inputs.make_batches = lambda: batches_of(run, corpus)
        streams, sources = run.streams(corpus), run.trained.identity.get("sources", {})
        inputs.training = list(streams.values())
        inputs.shuffled = [streams[name] for name in streams if sources.get(name, {}).get("kind") == "shuffled"]
        inputs.make_exam = lambda: exam_of(corpus, tasks, was_trained_in(run, corpus))
    return inputs


def _model_if_kept(run: RunFolder, step: int) -> nn.Module | None:
    return model_at(run, step) if step in run.snapshots() else None


def measure(folder: RunFolder, probe: Probe, subject: Subject, again: bool = False) -> None:
    """Measure a probe and store its results, unless they are there. One that does not apply stores none."""
    results = []
    try:
        if probe.baseline and not folder.has(probe.name + BASELINE, 0):
            folder.record(probe.name + BASELINE, 0, measured(probe.baseline, subject))
        if folder.has(probe.name, subject.step) and not again:
            return
        results = results_of(probe, subject)
    except NotApplicable as cause:
        say_once(f'The probe "{probe.name}" does not apply, as {cause}.')
    for details in results:
        if isinstance(details, Details):
            folder.store_details(subject.step, details)
    folder.record(probe.name, subject.step, [record for record in results if isinstance(record, Record)])


def results_of(probe: Probe, subject: Subject, hooks: Mapping[str, Hook] | None = None) -> list[Record | Details]:
    """Measure a probe on a copy of the model. The records of a user's probe are checked."""
    if probe.origin is None:
        return measured(probe.measure, subject, probe.gradients, probe.plain, hooks)
    with extensions.wrap_user_errors(f'The probe "{probe.name}" failed at step {subject.step:,}'):
        return _checked(measured(probe.measure, subject, probe.gradients, plain=True, hooks=hooks))


def _checked(results: Iterable[object]) -> list[Record | Details]:
    records: list[Record | Details] = []
    for record in results:
        if not isinstance(record, Record):
            raise InputError(f"it must yield folscope.Record objects, not {type(record).__name__}")
        for field in ("metric", "set", "rule", "symbol"):
            if not isinstance(getattr(record, field), str if field == "metric" else str | None):
                raise InputError(f"a record's {field} must be text, not {getattr(record, field)!r}")
        for field in ("layer", "head", "n"):
            if not isinstance(getattr(record, field), Integral | None):
                raise InputError(f"a record's {field} must be a whole number, not {getattr(record, field)!r}")
        stderr = None if record.stderr is None else _number(record.stderr)
        records.append(record._replace(value=_number(record.value), stderr=stderr))
    return records


def _number(value: float | torch.Tensor) -> float:
    return float(value.detach() if isinstance(value, torch.Tensor) else value)


def register(folder: RunFolder, probe: Probe, subjects: Subjects) -> bool:
    """Store a probe's declaration, and set aside what an earlier version recorded. Return whether it is new."""
    info, name = folder.info, probe.name
    has_records = any(folder.path.glob(f"records/{name}/*.parquet"))
    of_built_in = name in FIRST_RELEASED or name in info.built_in_probes
    if has_records and of_built_in == bool(probe.code):
        raise InputError(f'{folder.path}: a built-in probe and one of yours are both named "{name}". Rename yours.')
    info.declarations |= as_stored({name: probe.declaration})
    _measure_outdated(folder, probe, subjects)
    if not probe.code:
        if not of_built_in:
            info.built_in_probes.append(name)
        folder.save_info()
        return False

    known = info.user_probes.get(name)
    changed = known is not None and not extensions.may_be_same(known.code, probe.code)
    if known and changed:
        if has_records:
            kept = folder.set_aside(name, known.code)
            say(f'The probe "{name}" has changed, so its curve starts again. The earlier records are in {kept}.')
        folder.take_back(name, probe.code)
    if not repeats_its_records(folder, probe, subjects):
        kept = folder.set_aside(name, f"{probe.code}-{len(list(folder.path.glob('superseded/*')))}")
        say(f'What the probe "{name}" calls or reads has changed, so its curve starts again. See {kept}.')
        changed = True
    info.user_probes[name] = UserProbe(code=probe.code)
    folder.save_info()
    return changed or not has_records


def is_outdated(folder: RunFolder, probe: Probe) -> bool:
    """Say whether the folder has records from another version of a probe."""
    has_records = any(folder.path.glob(f"records/{probe.name}/*.parquet"))
    return has_records and folder.info.probe_versions.get(probe.name, 1) != probe.version


def _measure_outdated(folder: RunFolder, probe: Probe, subjects: Subjects) -> None:
    """Set aside another version's records, and measure again those of their steps that still have a model."""
    steps = []
    if is_outdated(folder, probe):
        steps = [step for step in subjects.steps if folder.has(probe.name, step)]
        label = f"version-{folder.info.probe_versions.get(probe.name, 1)}"
        if probe.baseline:
            folder.set_aside(probe.name + BASELINE, label)
        kept = folder.set_aside(probe.name, label)
        say(f'Another version of the probe "{probe.name}" made its curve, which starts again. See {kept}.')
    if folder.info.probe_versions.get(probe.name, 1) != probe.version:
        folder.info.probe_versions[probe.name] = probe.version
        folder.save_info()
    measure_snapshots(folder, probe, subjects, steps)


def repeats_its_records(folder: RunFolder, probe: Probe, subjects: Subjects) -> bool:
    """Measure a user's probe again at its latest snapshot, and say whether it gives what it stored.

    A probe that gives other values at each call cannot be checked so, and passes.
    """
    step = max((step for step in subjects.steps if folder.has(probe.name, step)), default=None)
    if step is None or not probe.code:
        return True
    subject = subjects.at(step)

    def table() -> pd.DataFrame:
        records = [(step, record) for record in results_of(probe, subject) if isinstance(record, Record)]
        return as_table(probe.name, records, folder.info.tokens_per_step).to_pandas()

    now = table()
    return _are_close(now, folder.records(probe.name, step).to_pandas()) or not _are_close(now, table())


def _are_close(records: pd.DataFrame, others: pd.DataFrame) -> bool:
    labels = ["metric", "set", "rule", "symbol", "layer", "head"]
    one, other = (table.sort_values(labels, ignore_index=True) for table in (records, others))
    return one[labels].equals(other[labels]) and np.allclose(one.value, other.value, 1e-3, 1e-5, equal_nan=True)


def measure_snapshots(run: RunFolder, probe: Probe, subjects: Subjects, steps: Iterable[int]) -> None:
    """Measure a probe at those of the steps that lack its records."""
    waiting = [step for step in steps if not run.has(probe.name, step)]
    for step in track(waiting, f"Measuring {probe.name}", len(waiting)):
        measure(run, probe, subjects.at(step))
