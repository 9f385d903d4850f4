"""One run, from a config to its records."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from folscope.errors import Diverged, InputError, Stopped
from folscope.experiment.config import Config
from folscope.experiment.journal import Journal, probes_of
from folscope.experiment.preparation import Preparation
from folscope.experiment.seen import plan_of
from folscope.model.gpt import initialised
from folscope.probes.subject import Material
from folscope.progress import Bar, say
from folscope.store.corpus import TOKENIZER
from folscope.store.files import claim, read_json, refuse_if_occupied, write_json
from folscope.store.run import RUN, TRAINED_TOKENS, RunFolder
from folscope.text.tokenizer import Codec
from folscope.training import checkpoints
from folscope.training.loop import first_state, train
from folscope.training.world import World, joined


def run(config: Config, out: Path, corpus: Path | None = None, asked: Mapping[str, Any] | None = None) -> bool:
    """Train, or go on training. `asked` has the settings that a given corpus must not overrule.
    Returns whether this process is the one that writes."""
    with joined(config.train.device) as world, ExitStack() as lock:

        def prepare() -> None:
            refuse_if_occupied(out, RUN)
            if config.train.batch < world.size:
                raise InputError(f"train.batch is {config.train.batch}, too few rows for {world.size} processes.")
            probes_of(config)
            preparation = Preparation(config, out, corpus, asked or {})
            lock.enter_context(claim(out, RUN))
            preparation.carry_out(world)

        world.from_first(prepare)
        _train(config, RunFolder(out), world)
        return world.rank == 0


def _train(config: Config, folder: RunFolder, world: World) -> None:
    corpus, codec, first = folder.corpus(), Codec.load(folder.folder / TOKENIZER), world.rank == 0
    streams = folder.streams(corpus)
    model = initialised(config.model.with_vocabulary(codec.size), config.train.weights_seed or 0).to(world.device)
    state = first_state(model, config.train)
    if checkpoint := world.from_first(lambda: checkpoints.latest(folder.checkpoints)):
        state = checkpoints.restored(state, checkpoint)
    elif folder.info.get("step"):
        raise InputError(f"{folder.checkpoints}: the run's checkpoints are gone. To train again, choose a new folder.")
    if first:
        say(
            f"{folder.info['parameters']:,} parameters on {world.device.type}, "
            f"from step {state.step:,} of {config.train.steps:,}."
        )
        material = Material(codec, corpus, None, read_json(folder.folder / TRAINED_TOKENS), list(streams.values()))
        journal = Journal(folder, config, material, state.step)

    with _caught_signals() as caught, Bar("Training", config.train.last_step, state.step, first) as bar:
        try:
            for state in train(state, plan_of(folder), streams, config.train, world, lambda: bool(caught)):  # noqa: B020
                if first:
                    journal.note(state)
                if state.measured:
                    bar.update(
                        state.step, "loss {loss:.3f}, {tokens_per_second:,.0f} tokens/s".format(**state.measured)
                    )
                if state.interrupted:
                    break
        except Diverged as error:
            if first:
                journal.save(state)
            raise Diverged(
                f"{error} The records and the last good checkpoint are kept. Try a lower train.rate."
            ) from None
        world.from_first(lambda: write_json(folder.folder / RUN, folder.info | {"step": state.step}))
    if state.step < config.train.last_step:
        raise Stopped(
            f"Saved at step {state.step:,}. The same command goes on from there.", [*caught, signal.SIGTERM][0]
        )


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """SIGTERM, Ctrl-C and submitit's warning of the time limit are noted, so that the step can end and be saved."""
    caught: list[int] = []
    names = ("SIGTERM", "SIGINT", "SIGUSR2") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {number: signal.signal(number, lambda own, _: caught.append(own)) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
