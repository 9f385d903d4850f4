"""Probes on models that are already trained."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from folscope.analysis.curves import BASELINE
from folscope.data.corpus_kinds import kind_of_corpus
from folscope.data.exam import Exam
from folscope.data.lookup import require_same_tasks
from folscope.errors import InputError
from folscope.experiments.runs import measuring
from folscope.experiments.runs.edits import set_aside_misjudged
from folscope.experiments.runs.model_series import ModelSeries, Revisions, Snapshots
from folscope.experiments.runs.preparation import require_test_sets
from folscope.experiments.runs.repair import making_again, measure_misjudged
from folscope.experiments.runs.replay import training_of
from folscope.model import hf
from folscope.probes import accuracy, registry, samples
from folscope.probes.heads import LLAMA_FAMILY, has_heads
from folscope.probes.interface import Probe
from folscope.probes.isolation import measured
from folscope.probes.subject import Subject
from folscope.progress import say, track
from folscope.store import migrations
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import EvalSet
from folscope.store.files import claim, refuse_if_occupied
from folscope.store.run_folder import RUN, RunFolder
from folscope.store.run_info import Scored, read_run_info
from folscope.store.sections import differences
from folscope.training.world import World, device_for

_USUAL = ("loss", "dyck", "pairs", "circuits", "samples")
_USUAL_ON_STATEMENTS = ("loss", "samples")
_ADVICE = {"statements": "--corpus DIR or --statements FILE", "corpus": "--corpus DIR"}


class Statements(NamedTuple):
    """A user's statements: as a test set, with notes on what was left out, and a way to add them to an exam."""

    test_set: EvalSet
    notes: list[str]
    add_to: Callable[[Exam | None], Exam]


class _Available(NamedTuple):
    corpus: Corpus | None
    statements: EvalSet | None

    def meets(self, need: str) -> bool:
        has = {"statements": self.corpus or self.statements, "corpus": self.corpus}
        return need == "nothing" or bool(has[need])

    def require(self, need: str, by: str) -> None:
        if not self.meets(need):
            raise InputError(f"{by} needs {_ADVICE[need]}.")


def score(
    models: ModelSeries,
    out: Path,
    probes: Sequence[Any],
    corpus: Path | None,
    statements: Statements | None,
    per_token: bool,
    device: str,
    tasks: Sequence[Any],
) -> None:
    """Measure a series of models into a folder. `tasks` are a user's, given again."""
    refuse_if_occupied(out, RUN)
    user_statements, notes, add_statements = statements or (None, [], None)
    available = _available(models, corpus, user_statements)
    if tasks:
        available.require("corpus", "task")
    if available.corpus:
        require_same_tasks(available.corpus, tasks)
    chosen = _chosen(probes, available, tasks)
    if isinstance(models, Revisions):
        chosen = _measurable(chosen, models, required=bool(probes))
    if per_token:
        available.require("statements", "--per-token")
    for note in notes:
        say(note)

    with claim(out, RUN), ExitStack() as stack:
        folder = _opened(out, _described(models, available, notes))
        if isinstance(models, Revisions) and isinstance(folder.info, Scored):
            _note_revisions(folder.info, models, out)
            _require_distinct_weights(folder.info, models)
        inputs = cache(partial(models.inputs, available.corpus, tasks))  # once a model has been loaded

        def subject_at(step: int) -> Subject:
            loaded = models.load(step).to(device_for(device))
            inputs().statements, inputs().add_statements = user_statements, add_statements
            return Subject(loaded, step, inputs())

        subjects = measuring.Subjects(models.all_steps(), subject_at)
        if available.corpus and kind_of_corpus(available.corpus).has_prompts and accuracy.PROBE in chosen:
            _score_misjudged(folder, subjects, models.steps[0])
        again = {int(path.stem) for path in stack.enter_context(making_again(folder))}
        for probe in chosen:
            measuring.register(folder, probe, subjects)
        for step in track(models.steps, "Scoring", len(models.steps)):
            due = [probe for probe in chosen if step in again or not folder.has(probe.name, step)]
            if not due and not per_token:
                say(f"Step {step:,} is already scored.")
                continue
            if isinstance(models, Revisions):
                say(f"Loading {models.name}, {models.revisions[step] or 'as it stands'}.")
            subject = subject_at(step)
            folder.save_info()
            for probe in due:
                if isinstance(models, Revisions):
                    say(f"Measuring {probe.name}.")
                measuring.measure(folder, probe, subject, step in again)
            for details in measured(samples.of_every_set, subject) if per_token else ():
                folder.store_details(step, details)
            folder.save_info()


def _score_misjudged(folder: RunFolder, subjects: measuring.Subjects, any_step: int) -> None:
    """Score accuracy again wherever the judge now rules otherwise, even at steps that were not asked for."""
    if not folder.has("accuracy" + BASELINE, 0):
        return
    subject = subjects.at(any_step)
    outdated = set_aside_misjudged(folder, subject.inputs.exam)
    folder.remove(outdated)
    folder.record("accuracy" + BASELINE, 0, accuracy.baseline(subject))  # its answers are not stored
    steps = {int(path.stem) for path in outdated}.intersection(subjects.steps)
    measuring.measure_snapshots(folder, accuracy.PROBE, subjects, sorted(steps))


def measure_in_place(run: RunFolder, probes: Sequence[Any], steps: Sequence[int], tasks: Sequence[Any]) -> None:
    """Add probes' records to a run's own, at its snapshots."""
    snapshots = Snapshots(run, steps)
    available = _available(snapshots, None, None)
    require_same_tasks(run.corpus(), tasks)
    chosen = _chosen(probes, available, tasks)
    with claim(run.path, RUN):
        inputs = measuring.inputs_of(run, available.corpus, tasks)
        world = World(device_for("auto"))
        subjects = measuring.snapshots_of(run, inputs, world.device)
        if any(probe is accuracy.PROBE for probe in chosen):
            measure_misjudged(run, inputs, training_of(run, {"device": "auto"}), world)
        for probe in chosen:
            measuring.register(run, probe, subjects)
            measuring.measure_snapshots(run, probe, subjects, snapshots.steps)
        run.save_info()


def _available(models: ModelSeries, corpus_folder: Path | None, statements: EvalSet | None) -> _Available:
    corpus = Corpus(corpus_folder) if corpus_folder else None
    if isinstance(models, Snapshots) and corpus is None and statements is None:
        corpus = models.run.corpus()
    return _Available(corpus, statements)


def _chosen(references: Sequence[Any], available: _Available, tasks: Sequence[Any]) -> list[Probe]:
    if not references:
        names: Sequence[str] = _USUAL_ON_STATEMENTS if available.statements and not available.corpus else _USUAL
        if available.corpus and kind_of_corpus(available.corpus).has_prompts:
            names = ("accuracy", *(name for name in names if not registry.reads_statements(name)))
        return [probe for probe in map(registry.find, names) if available.meets(probe.needs)]
    probes = registry.distinct(map(registry.find, references))
    for probe in probes:
        available.require(probe.needs, probe.name)
    if available.corpus:
        require_test_sets(probes, available.corpus.identity)
    return [registry.for_tasks(probe, available.corpus, tasks) for probe in probes]


def _described(models: ModelSeries, available: _Available, notes: list[str]) -> Scored:
    corpus, statements = available.corpus, available.statements
    identity = {"model": models.identity, "corpus": corpus and corpus.fingerprint, "statements": None}
    sets = dict(corpus.sets) if corpus else {}
    if statements:
        identity["statements"] = migrations.statements_fingerprint(statements)
        sets[statements.name] = statements.description
    info = Scored(model=models.name, identity=identity, sets=sets, notes=notes)
    if isinstance(models, Snapshots):
        return info.model_copy(update=models.run.info.model_dump(include={"tokens_per_step", "origin", "parameters"}))
    return info


def _opened(out: Path, info: Scored) -> RunFolder:
    if not (out / RUN).exists():
        return RunFolder(out, info)
    stored = read_run_info(out / RUN)
    if not isinstance(stored, Scored) or differences(stored.identity, info.identity):
        raise InputError(
            f"{out}: holds a run, or scores of another model, corpus or statements. Choose another folder."
        )
    return RunFolder(out, stored)


def _measurable(probes: list[Probe], models: Revisions, required: bool) -> list[Probe]:
    """Keep the probes that a model allows, going by its config.json, and say which it does not."""
    config = models.config()
    if not any(probe.reads_heads for probe in probes) or hf.is_like_ours(config) or config.model_type in LLAMA_FAMILY:
        return probes
    kind = f'{models.name}: a model of type "{config.model_type}"'
    if has_heads(config):
        say(f"{kind} gets the measures of attention, but not those of weights: copying, OV and QK positivity.")
        return probes
    if required or all(probe.reads_heads for probe in probes):
        raise InputError(f"{kind} has layers with no attention heads, and so no circuits or knock-outs.")
    say(f"{kind} has layers with no attention heads, and so no circuit measures.")
    return [probe for probe in probes if not probe.reads_heads]


def _note_revisions(info: Scored, models: Revisions, out: Path) -> None:
    for step, revision in models.revisions.items():
        if revision and info.revisions.setdefault(step, revision) != revision:
            raise InputError(f"{out}: its step {step:,} is the revision {info.revisions[step]}. Choose another folder.")
    models.revisions = {**info.revisions, **models.revisions}  # so that earlier steps can be measured again


def _require_distinct_weights(info: Scored, models: Revisions) -> None:
    """Refuse revisions with equal weights. Some published ones serve another step's, and nothing says whose."""
    scored_steps = set().union(*info.contents.values())
    scored = {step: checksum for step, checksum in info.weights.items() if step in scored_steps}
    unscored = [step for step in models.steps if step not in scored]
    info.weights = scored | {step: models.checksum(step) for step in track(unscored, "Fetching", len(unscored))}
    steps_by_checksum = defaultdict(list)
    for step, checksum in sorted(info.weights.items()):
        steps_by_checksum[checksum].append(f"{step:,}")
    if twins := [" and ".join(steps) for steps in steps_by_checksum.values() if len(steps) > 1]:
        raise InputError(
            f"{models.name}: steps {'; '.join(twins)} have identical weights, so a curve through them would mislead. "
            "Name only the revision that the weights belong to, in a folder that holds none of the others."
        )
