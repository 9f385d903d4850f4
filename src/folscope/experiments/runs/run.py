"""One run, from a config to its records."""

import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from folscope.errors import Diverged, InputError, Stopped
from folscope.experiments.runs.measuring import material_of
from folscope.experiments.runs.preparation import Preparation, require_test_sets
from folscope.experiments.runs.provenance import provenance
from folscope.experiments.runs.record_writer import RecordWriter, ScheduledProbe, probes_of
from folscope.experiments.runs.repair import repair_inputs, repair_records
from folscope.experiments.runs.replay import start_of
from folscope.experiments.runs.run_config import Config
from folscope.experiments.runs.seen import batches_of, note_rules_seen
from folscope.experiments.runs.signals import Abandoned, Signals, caught_signals
from folscope.experiments.runs.trackers import Callback, tracking
from folscope.experiments.runs.training_bar import TrainingBar
from folscope.model.gpt import initialised
from folscope.probes.registry import for_tasks
from folscope.progress import say
from folscope.store.files import claim, refuse_if_occupied
from folscope.store.run_folder import RUN, RunFolder
from folscope.training import checkpoints, machine
from folscope.training.loop import TrainState, first_state, train
from folscope.training.world import World, joined


def run(
    config: Config,
    out: Path,
    corpus: Path | None = None,
    asked: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
) -> bool:
    """Train, or go on training. `asked` is as in `Preparation`.
    Returns whether this process is the one that writes."""
    probes = probes_of(config)
    with joined(config.train.device) as world, ExitStack() as lock:
        machine.require_compiler(config.train, world.device)

        def prepare() -> None:
            refuse_if_occupied(out, RUN)
            if config.train.batch < world.size:
                raise InputError(f"train.batch is {config.train.batch}, too few rows for {world.size} processes.")
            preparation = Preparation(config, out, corpus, asked, world)
            require_test_sets([probe for probe, _ in probes], preparation.corpus_identity)
            lock.enter_context(claim(out, RUN))
            preparation.carry_out()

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
    """In a folder that is prepared and locked. `tasks` are those that this command names, whose code may be run."""
    corpus = folder.corpus()
    probes = [ScheduledProbe(for_tasks(probe, corpus, tasks), steps) for probe, steps in probes]
    world.from_first(lambda: repair_inputs(folder, config, corpus))
    material = material_of(folder, corpus, tasks)
    batches = batches_of(folder, corpus)
    world.from_first(
        lambda: repair_records(folder, material, config.train, [probe for probe, _ in probes], World(world.device))
    )
    if not corpus.tasks:
        world.from_first(lambda: note_rules_seen(folder, corpus, batches))
    state = _starting_state(config, folder, corpus.manifest["vocabulary"], world)
    writer = None
    if world.rank == 0:
        say(
            f"{folder.info.parameters:,} parameters on {world.device.type}, "
            f"from step {state.step:,} of {config.train.steps:,}."
        )
        if (made_with := provenance(config, world, state.backend.name)) not in folder.trained.provenance:
            folder.trained.provenance.append(made_with)
            folder.save_info()
        writer = RecordWriter(folder, config, probes, material, state)

    bar = TrainingBar(folder, [steps for _, steps in probes], (state.step, config.train.last_step), world.rank == 0)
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
    accuracy = folder.latest_accuracy() if writer and corpus.tasks and folder.has("accuracy", state.step) else None
    if accuracy is not None:
        say(f"Accuracy on the test problems at step {state.step:,}: {accuracy:.1%}.")


def _stopped(state: TrainState, signals: Signals) -> Stopped:
    message = f"Saved at step {state.step:,}. The same command goes on from there."
    return Stopped(message, signals.caught[0] if signals.caught else signal.SIGTERM)


def _starting_state(config: Config, folder: RunFolder, vocabulary: int, world: World) -> TrainState:
    model = initialised(config.model.with_vocabulary(vocabulary), config.train.weights_seed or 0)
    state = first_state(model.to(world.device), config.train)
    if checkpoint := world.from_first(lambda: checkpoints.latest(folder.checkpoints)):
        return checkpoints.restored(state, checkpoint)
    lineage = folder.trained.lineage
    if (folder.trained.step or 0) > (lineage.step if lineage else 0):
        raise InputError(f"{folder.checkpoints}: the run's checkpoints are gone. To train again, choose a new folder.")
    return checkpoints.restored(state, start_of(folder)) if lineage else state


def _note(
    writer: RecordWriter | None, state: TrainState, around_probes: Callable[[], AbstractContextManager[None]]
) -> None:
    """A probe that fails costs no training."""
    assert writer is not None
    try:
        writer.note(state, around_probes)
    except InputError as error:
        writer.save(state)
        kept = f"Training is saved at step {state.step:,}, and running the command again resumes it."
        raise InputError(f"{error} {kept}") from error.__cause__
