"""Files that are missing or cut short, made again: from the config, from a snapshot, or by replaying the run."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import nn

from folscope.analysis.curves import BASELINE
from folscope.data.lookup import find
from folscope.errors import InputError
from folscope.experiments.runs import measuring, replay
from folscope.experiments.runs.edits import set_aside_misjudged
from folscope.experiments.runs.preparation import store_source, store_tokenizer
from folscope.experiments.runs.run_config import Config
from folscope.model import weights
from folscope.probes import accuracy, registry
from folscope.probes.interface import Probe
from folscope.probes.subject import ProbeInputs, Subject
from folscope.progress import say
from folscope.store.contents import SNAPSHOTS
from folscope.store.corpus_folder import Corpus
from folscope.store.extensions import may_be_same
from folscope.store.files import atomic
from folscope.store.records import TRAINING, Record
from folscope.store.run_folder import RunFolder
from folscope.training.hyperparameters import TrainConfig
from folscope.training.world import World

_NAMED = 10


@contextmanager
def making_again(folder: RunFolder, expected: Collection[Path] = ()) -> Iterator[list[Path]]:
    """Yield the lost records and snapshots to rebuild. What still lacks afterwards is named, and no longer listed."""
    folder.remove(folder.discarded_snapshots())
    lost = folder.lost_files()
    _announce([path for path in lost if path not in expected])
    for path in lost:
        path.unlink(missing_ok=True)
    yield lost
    gone = [path for path in lost if not path.exists()]
    for path in gone[:_NAMED]:
        say(f"Warning: {path} could not be rebuilt. Continuing without it.")
    folder.remove(gone)


def _announce(lost: list[Path]) -> None:
    for path in lost[:_NAMED]:
        say(f"{path}: missing or cut short. Rebuilding it.")


def repair_inputs(folder: RunFolder, config: Config, corpus: Corpus) -> None:
    """Rebuild lost sources and tokenizer files. A branch copies inherited sources, as their code is not given."""
    lost, lineage, parent = folder.lost_inputs(), folder.trained.lineage, folder.parent()
    _announce(lost)
    for path in (path for path in lost if path.parent == folder.path / "sources"):
        name, tokens = path.name, folder.trained.sources[path.name]
        if parent and name in parent.trained.sources:
            shutil.copytree(parent.source(name).folder, path, dirs_exist_ok=True)
        elif (lineage and not parent) or store_source(name, config, corpus, tokens, folder.path) != tokens:
            raise InputError(f"{path}: the rebuilt file differs from the original. Restore it from a copy.")
    if lost:
        store_tokenizer(folder, corpus)


def repair_records(
    folder: RunFolder, inputs: ProbeInputs, config: TrainConfig, probes: Iterable[Probe], world: World
) -> None:
    """Rebuild lost records and snapshots, and measure accuracy again if its judge has changed."""
    with making_again(folder) as lost:
        if lost or folder.unrecorded_steps():
            _make_again(folder, lost, inputs, config, probes, world)
    measure_misjudged(folder, inputs, config, world)


def measure_misjudged(folder: RunFolder, inputs: ProbeInputs, config: TrainConfig, world: World) -> None:
    """Measure accuracy again wherever the judge now rules otherwise, so that one curve never has two judges."""
    if "problems" not in folder.info.identity or not folder.has("accuracy" + BASELINE, 0):
        return
    if outdated := set_aside_misjudged(folder, inputs.exam):
        with making_again(folder, outdated) as lost:
            _make_again(folder, lost, inputs, config, (), world)
    if any(task.is_users for task in map(find, inputs.tasks)):  # the baseline's answers are not stored
        folder.record("accuracy" + BASELINE, 0, accuracy.baseline(Subject(None, 0, inputs)))


def _make_again(
    folder: RunFolder,
    lost: list[Path],
    inputs: ProbeInputs,
    config: TrainConfig,
    probes: Iterable[Probe],
    world: World,
) -> None:
    if not lost:
        _announce([folder.path / "records" / TRAINING])
    earliest = folder.trained.lineage.step if folder.trained.lineage else 0  # that can be replayed
    if (parent := folder.parent()) and any(int(path.stem) <= earliest for path in lost):
        folder.copy_past(parent, earliest, only=lost)
    untold = folder.unrecorded_steps()

    names = [name for name in registry.built_in() if name not in folder.info.user_probes]
    names = [name for name in names if not (inputs.kind.has_prompts and registry.reads_statements(name))]
    known = {name: registry.find(name) for name in names}
    known |= {probe.name: probe for probe in probes if _is_unchanged(probe, folder)}
    known = {name: probe for name, probe in known.items() if not measuring.is_outdated(folder, probe)}
    due: dict[int, list[Probe]] = {int(path.stem): [] for path in lost if path.parent.name == SNAPSHOTS}
    for path in (path for path in lost if not path.exists()):
        for probe in (probe for probe in known.values() if _has_written(probe, path, folder)):
            due.setdefault(int(path.stem), []).append(probe)
    snapshots = set(folder.snapshots())
    for step in due.keys() & snapshots:
        _measure(folder, due[step], measuring.model_at(folder, step, world.device), step, inputs)

    steps = {step for step in {*(due.keys() - snapshots), *untold, *(step - 1 for step in untold)} if step >= earliest}
    told: list[tuple[int, Record]] = []
    training = replay.training_of(folder, config.model_dump())
    for state in replay.replay(folder, folder.corpus(), steps, training, world, folder.info.notes) if steps else ():
        if folder.snapshot_file(state.step) in lost:
            with atomic(folder.snapshot_file(state.step)) as partial:
                weights.write(partial, state.model)
        _measure(folder, due.get(state.step, []), state.model, state.step, inputs)
        if state.step in untold:
            told += state.records
            if state.step + 1 not in untold or folder.records_file(TRAINING, state.step) in lost:
                folder.record_steps(TRAINING, state.step, told)
                told = []


def _is_unchanged(probe: Probe, folder: RunFolder) -> bool:
    known = folder.info.user_probes.get(probe.name)
    return known is None or may_be_same(known.code, probe.code or "")


def _has_written(probe: Probe, path: Path, folder: RunFolder) -> bool:
    kind, name = path.parent.parent.name, path.parent.name
    if kind == "records":
        return probe.name == name.removesuffix(BASELINE)
    return kind in probe.details and probe.name in {Path(listed).name for listed in folder.info.contents}


def _measure(folder: RunFolder, probes: list[Probe], model: nn.Module, step: int, inputs: ProbeInputs) -> None:
    for probe in {probe.name: probe for probe in probes}.values():
        measuring.measure(folder, probe, Subject(model, step, inputs), again=True)
