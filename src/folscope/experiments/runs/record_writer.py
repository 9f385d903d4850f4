"""What a run writes down as it trains."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from folscope import deadline
from folscope.errors import OutOfTime
from folscope.experiments.runs import measuring
from folscope.experiments.runs.run_config import Config, schedule, snapshot_steps, window_steps
from folscope.model import weights
from folscope.probes import registry
from folscope.probes.interface import Probe
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.files import atomic
from folscope.store.records import TRAINING, Record
from folscope.store.run_folder import RunFolder
from folscope.store.run_info import Timing
from folscope.training import checkpoints
from folscope.training.loop import TrainState

_SLOW_DISK = 60e6  # bytes a second, assumed until a checkpoint has been timed
_CHECKPOINT_BYTES = 12  # a parameter: the weight, and AdamW's two means


class ScheduledProbe(NamedTuple):
    probe: Probe
    steps: set[int]


def probes_of(config: Config) -> list[ScheduledProbe]:
    """Return a config's probes with their steps. One that is in both lists runs at the cheap steps.

    A task that is a function always has its accuracy measured, and its ladders if it has any.
    """
    chosen = config.probes
    is_asked = not config.kind.has_prompts or "accuracy" in chosen.cheap + chosen.expensive
    cheap = chosen.cheap if is_asked else ("accuracy", *chosen.cheap)
    if config.problems.ladders and "ladders" not in cheap + chosen.expensive:
        cheap = (*cheap, "ladders")
    probes, steps = [], {}
    for references, due in [
        (chosen.expensive, schedule(config, chosen.expensive_points)),
        (cheap, schedule(config, chosen.cheap_points) | window_steps(config)),
    ]:
        applicable = [one for one in references if not (config.kind.has_prompts and registry.reads_statements(one))]
        for probe in map(registry.find, applicable):
            if due:
                probes.append(probe)
                steps[probe.name] = due - ({0} if probe.skips_step_0 else set())
    return [ScheduledProbe(probe, steps[probe.name]) for probe in registry.distinct(probes)]


class RecordWriter:
    """The writer of a run's records, snapshots and checkpoints.

    Making one forgets whatever lies beyond the starting checkpoint, and measures what is lacking up to it.
    """

    def __init__(
        self, folder: RunFolder, config: Config, probes: list[ScheduledProbe], inputs: ProbeInputs, start: TrainState
    ) -> None:
        self.folder = folder
        self.train = config.train
        self.probes = probes
        self.inputs = inputs
        self.snapshot_steps = snapshot_steps(config)
        if lineage := folder.trained.lineage:
            self.snapshot_steps.add(lineage.step)
        self.first_step = self.saved_step = start.step
        self.waiting: list[tuple[int, Record]] = []
        self.seconds_to_save = 2 + _CHECKPOINT_BYTES * (folder.info.parameters or 0) / _SLOW_DISK
        self._note_progress()

        folder.forget_after(start.step)
        if start.step < config.train.last_step:  # an earlier stop was measured, but an unbroken run has no such records
            extra = [probe for probe, steps in probes if start.step not in steps and folder.has(probe.name, start.step)]
            kinds = {kind for probe in extra for kind in probe.details}
            sharing = [probe for probe, _ in probes if kinds.intersection(probe.details)]  # these are measured again
            unscheduled = {*kinds, *(probe.name for probe in extra + sharing)}
            folder.forget(start.step, unscheduled, snapshot=start.step not in self.snapshot_steps)
        snapshots = measuring.snapshots_of(folder, inputs, start.backend.device)
        for probe, steps in probes:  # one that joins late catches up on the snapshots
            is_new_definition = measuring.register(folder, probe, snapshots)
            past = [step for step in folder.snapshots() if is_new_definition or (step in steps and step < start.step)]
            if not all(folder.has(probe.name, step) for step in past):
                measuring.measure_snapshots(folder, probe, snapshots, past)

    def note(self, state: TrainState, around_probes: Callable[[], AbstractContextManager[None]]) -> None:
        """Store what is due at a step. Save and raise `OutOfTime` if probes or another step leave no time to save."""
        step = state.step
        is_last = step == self.train.last_step
        self.waiting += state.records
        due = [probe for probe, steps in self.probes if is_last or step in steps]
        try:
            with (
                deadline.reserving(self.seconds_to_save if step > self.saved_step else 0),
                around_probes() if due else nullcontext(),
            ):
                self._measure(state, due, with_snapshot=is_last or step in self.snapshot_steps)
        except OutOfTime:
            self.save(state)
            raise
        is_late = not is_last and deadline.seconds_left() < self.seconds_to_save + 2 * self._seconds_of_step(state)
        if is_last or is_late or state.interrupted or step % self.train.checkpoint_every == 0:
            self.save(state)
        elif due:
            self._flush(step)
        if is_late and step > self.first_step + 1:  # the first may also have compiled, so the next is worth a try
            raise OutOfTime

    def _measure(self, state: TrainState, probes: list[Probe], with_snapshot: bool) -> None:
        if with_snapshot and not self.folder.snapshot_file(state.step).exists():
            with self._timed("snapshot"), atomic(self.folder.snapshot_file(state.step)) as partial:
                weights.write(partial, state.model)
        for probe in probes:
            if not self.folder.has(probe.name, state.step):
                with self._timed(probe.name):
                    measuring.measure(self.folder, probe, Subject(state.model, state.step, self.inputs))

    def _seconds_of_step(self, state: TrainState) -> float:
        return (self.folder.info.tokens_per_step or 0) / state.measured.get("tokens_per_second", math.inf)

    def save(self, state: TrainState) -> None:
        """Write the waiting records, and a checkpoint if the weights are new and finite."""
        self._flush(state.step)
        if state.step > self.saved_step and all(weight.isfinite().all() for weight in state.model.parameters()):
            began = time.perf_counter()
            checkpoints.save(state, self.folder.checkpoints)
            self.seconds_to_save = 2 + 2 * (time.perf_counter() - began)
            self.saved_step = state.step
            self._note_progress()
            self.folder.save_info()

    def _note_progress(self) -> None:
        deadline.reached(f"Training is saved at step {self.saved_step:,} of {self.train.last_step:,}.")

    @contextmanager
    def _timed(self, work: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        timing = self.folder.trained.seconds.setdefault(work, Timing())
        if timing.count:
            timing.later += seconds
        else:
            timing.first = seconds
        timing.count += 1

    def _flush(self, step: int) -> None:
        if self.waiting:
            self.folder.record_steps(TRAINING, step, self.waiting)
            self.waiting = []
