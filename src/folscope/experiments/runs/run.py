"""One run, from a config to its records: its start or its resumption, the loop around training, and signals."""

import platform
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from folscope.deadline import can_raise_in
from folscope.errors import Diverged, InputError, Stopped
from folscope.experiments.runs.edits import require_same_model, require_same_sources, require_same_task
from folscope.experiments.runs.measuring import inputs_of
from folscope.experiments.runs.preparation import Preparation, require_resources, require_test_sets
from folscope.experiments.runs.record_writer import RecordWriter, ScheduledProbe, probes_of
from folscope.experiments.runs.repair import repair_inputs, repair_records
from folscope.experiments.runs.replay import first_model, start_of
from folscope.experiments.runs.run_config import Config
from folscope.experiments.runs.seen import batches_of, note_rules_seen
from folscope.experiments.runs.trackers import Callback, TrainingBar, tracking
from folscope.model.backends.products import CPU_HAS_BF16
from folscope.probes.registry import for_tasks
from folscope.progress import say
from folscope.store.corpus_folder import Corpus
from folscope.store.extensions import UsersCode, is_built_in
from folscope.store.files import claim, refuse_if_occupied
from folscope.store.run_folder import RUN, RunFolder
from folscope.store.run_info import Begun, CorpusLink, StoredConfig, read_run_info
from folscope.training import checkpoints, machine
from folscope.training.loop import TrainState, first_state, train
from folscope.training.world import World, joined

_LIBRARIES = ("folscope", "torch", "numpy", "tokenizers", "z3-solver")


class Abandoned(KeyboardInterrupt):
    """A signal came during a measurement, which is made again on resuming."""


@dataclass
class Signals:
    """Ctrl-C and SIGTERM during training. A step runs to its end so that it can be saved, but a probe is abandoned."""

    caught: list[int] = field(default_factory=list)
    _abandons: bool = False

    def note(self, number: int, frame: FrameType | None) -> None:
        self.caught.append(number)
        if self._abandons and can_raise_in(frame):
            self._abandons = False
            raise Abandoned

    @contextmanager
    def abandoning(self) -> Iterator[None]:
        """In this block a signal raises `Abandoned`, and so does one that came before."""
        if self.caught:
            raise Abandoned
        self._abandons = True
        try:
            yield
        finally:
            self._abandons = False


@contextmanager
def caught_signals() -> Iterator[Signals]:
    """Collect signals during the block, if this is the main thread."""
    signals = Signals()
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signals.note) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def run(
    config: Config,
    out: Path,
    corpus: Path | None = None,
    asked: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
) -> bool:
    """Begin a run or continue it, and return whether this process writes. `asked` is as in `Preparation`."""
    probes = probes_of(config)
    with joined(config.train.device) as world, ExitStack() as lock:
        machine.require_compiler(config.train, world.device)

        def prepare() -> None:
            refuse_if_occupied(out, RUN)
            preparation = Preparation(config, out, corpus, asked, world)
            require_test_sets([probe for probe, _ in probes], preparation.corpus_identity)
            lock.enter_context(claim(out, RUN))
            preparation.carry_out()
            if (folder := RunFolder(out)).info.contents:  # a new run's sources were stored just now
                require_same_sources(folder, config, folder.corpus(), config.used_sources)

        world.from_first(prepare)
        train_in(config, RunFolder(out), probes, world, config.task, callbacks)
        return world.rank == 0


def resume(
    config: Config, out: Path, moved_corpus: Path | None, asked: Mapping[str, Any], callbacks: Sequence[Callback] = ()
) -> bool:
    """Continue a run or a branch from what its folder holds. Return whether this process is the one that writes.

    `config` is the stored one with the settings in `asked`. Only the sources that those name are read again.
    """
    if isinstance(begun := read_run_info(out / RUN), Begun):
        shared = moved_corpus or (Path(begun.corpus) if begun.corpus else None)
        return run(config, out, shared, None, callbacks)
    probes = probes_of(config)
    with joined(config.train.device) as world, ExitStack() as lock:
        machine.require_compiler(config.train, world.device)

        def prepare() -> None:
            lock.enter_context(claim(out, RUN))
            folder = RunFolder(out)
            corpus = folder.corpus(moved_corpus)
            corpus.verify()
            folder.streams(corpus)  # refuses a lost source: only the run's own command can vouch for its input
            require_test_sets([probe for probe, _ in probes], corpus.identity)
            require_resources(config, corpus.manifest["vocabulary"], corpus.manifest["tokens"], out, world)
            require_same_task(folder, config, corpus)
            require_same_sources(folder, config, corpus, config.used_sources.keys() & asked.get("sources", {}))
            folder.trained.config = StoredConfig(**config.model_dump(mode="json"))
            folder.trained.corpus = CorpusLink.between(out, corpus)
            folder.trained.claim_sets = list(filter(is_built_in, config.claims))
            folder.save_info()

        world.from_first(prepare)
        train_in(config, RunFolder(out), probes, world, config.task, callbacks)
        return world.rank == 0


def train_in(
    config: Config,
    folder: RunFolder,
    probes: list[ScheduledProbe],
    world: World,
    tasks: Sequence[Any],
    callbacks: Sequence[Callback] = (),
) -> None:
    """Train in a folder that is prepared and locked. `tasks` are those that the user gave, whose code may be run."""
    corpus = folder.corpus()
    folder.code = UsersCode(task=tuple(tasks), model=config.model.code)
    require_same_model(folder, config)
    probes = [ScheduledProbe(for_tasks(probe, corpus, tasks), steps) for probe, steps in probes]
    world.from_first(lambda: repair_inputs(folder, config, corpus))
    inputs = inputs_of(folder, corpus, tasks)
    batches = batches_of(folder, corpus)
    if batches.rounds and any(task["users_judge"] for task in corpus.tasks.values()):
        world.from_first(batches.rounds.require_same_judge)
    world.from_first(
        lambda: repair_records(folder, inputs, config.train, [probe for probe, _ in probes], World(world.device))
    )
    if not config.kind.has_prompts:
        world.from_first(lambda: note_rules_seen(folder, corpus, batches))
    state = _starting_state(config, folder, corpus, world)
    writer = None
    if world.rank == 0:
        say(
            f"{folder.info.parameters:,} parameters on {world.device.type}, "
            f"from step {state.step:,} of {config.train.steps:,}."
        )
        if (made_with := provenance(config, world, state.backend.name)) not in folder.trained.provenance:
            folder.trained.provenance.append(made_with)
            folder.save_info()
        writer = RecordWriter(folder, config, probes, inputs, state)

    bar = TrainingBar(folder, {probe.name: steps for probe, steps in probes}, state.step, world.rank == 0)
    trackers = tracking(folder, callbacks, config.train.tensorboard) if writer else tracking(folder, (), False)
    with caught_signals() as signals, trackers as feed, bar:
        try:
            for state in train(state, batches, config.train, world, interrupted=lambda: bool(signals.caught)):  # noqa: B020
                abandonable = signals.abandoning if world.size == 1 else nullcontext  # others would wait for ever
                world.from_first(partial(_note, writer, state, abandonable))
                feed.poll()
                bar.step_done(state.step, state.measured)
                if state.interrupted:
                    break
        except Abandoned:
            assert writer is not None
            writer.save(state)
            raise _stopped(state, signals) from None
        except Diverged as error:
            if writer:
                writer.save(state)
            advice = "The records and the last good checkpoint are kept. Try a lower train.rate."
            raise Diverged(f"{error} {advice}") from None
        folder.trained.step = state.step
        world.from_first(folder.save_info)
    if state.step < config.train.last_step:
        raise _stopped(state, signals)
    is_measured = writer and config.kind.has_prompts and folder.has("accuracy", state.step)
    if is_measured and (accuracy := folder.latest_accuracy()) is not None:
        say(f"Accuracy on the test problems at step {state.step:,}: {accuracy:.1%}.")


def _stopped(state: TrainState, signals: Signals) -> Stopped:
    message = f"Saved at step {state.step:,}. The same command goes on from there, and so does `folscope resume`."
    return Stopped(message, signals.caught[0] if signals.caught else signal.SIGTERM)


def _starting_state(config: Config, folder: RunFolder, corpus: Corpus, world: World) -> TrainState:
    checkpoint = world.from_first(lambda: checkpoints.latest(folder.checkpoints))
    lineage = folder.trained.lineage
    if not checkpoint and (folder.trained.step or 0) > (lineage.step if lineage else 0):
        raise InputError(f"{folder.checkpoints}: the run's checkpoints are gone. To train again, choose a new folder.")
    checkpoint = checkpoint or (start_of(folder) if lineage else None)
    model = first_model(folder, corpus, config.train, inherits=checkpoint is None)
    state = first_state(model.to(world.device), config.train)
    return checkpoints.restored(state, checkpoint) if checkpoint else state


def _note(
    writer: RecordWriter | None, state: TrainState, around_probes: Callable[[], AbstractContextManager[None]]
) -> None:
    """Store a step, and save training before a probe's failure is raised."""
    assert writer is not None
    try:
        writer.note(state, around_probes)
    except InputError as error:
        writer.save(state)
        kept = f"Training is saved at step {state.step:,}, and running the command again resumes it."
        raise InputError(f"{error} {kept}") from error.__cause__


def provenance(config: Config, world: World, backend: str) -> dict[str, Any]:
    """Describe the libraries, the hardware and the backend that this call trains with."""
    if world.device.type == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    probes_in_bf16 = config.probes.precision == "native" and world.device.type == "cpu" and CPU_HAS_BF16
    return {
        "versions": {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES},
        "commit": _commit(),
        "hardware": hardware,
        "backend": backend,
        "precision": "bf16" if machine.uses_bf16(config.train, world.device) else "fp32",
        "probe_precision": "bf16" if probes_in_bf16 else "fp32",
        "threads": torch.get_num_threads(),
        "processes": world.size,
    }


def _commit() -> str | None:
    root = Path(__file__).parents[4]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
