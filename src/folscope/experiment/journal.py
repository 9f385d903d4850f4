"""What a run writes down as it trains."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from folscope.experiment.cadence import schedule
from folscope.experiment.config import Config
from folscope.experiment.measuring import measure
from folscope.model import weights
from folscope.probes.catalogue import Probe, find
from folscope.probes.subject import Material, Subject
from folscope.store.files import atomic
from folscope.store.records import Record
from folscope.store.run import RunFolder
from folscope.training import checkpoints
from folscope.training.loop import TrainState


def probes_of(config: Config) -> list[tuple[Probe, set[int]]]:
    """Each probe with its steps."""
    lists = [(config.probes.dear, config.probes.dear_points), (config.probes.cheap, config.probes.cheap_points)]
    found = [(find(name), schedule(config, points)) for names, points in lists for name in names]
    return list({probe.name: (probe, steps) for probe, steps in found if steps}.values())


class Journal:
    """A checkpoint comes after everything else of its step, so whatever lies beyond it can be forgotten."""

    def __init__(self, folder: RunFolder, config: Config, material: Material, start: int) -> None:
        self.folder, self.train, self.material, self.start = folder, config.train, material, start
        self.probes, self.snapshots = probes_of(config), schedule(config, config.train.snapshots)
        self.waiting: list[tuple[int, Record]] = []
        self.board: Any = None
        self.seconds: dict[str, dict[str, float]] = folder.info.setdefault("seconds", {})
        folder.forget_after(start)
        if start < config.train.last_step:  # an earlier stop was measured, but an unbroken run has no such records
            folder.forget(
                start, [probe.name for probe, steps in self.probes if start not in steps], start not in self.snapshots
            )
        if config.train.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder.folder / "tensorboard"), purge_step=start + 1)

    def note(self, state: TrainState) -> None:
        step, last = state.step, state.step == self.train.last_step
        self.waiting += [(step, Record(metric, value)) for metric, value in state.measured.items()]
        due = [probe for probe, steps in self.probes if last or step in steps]
        for probe in due:
            if not self.folder.records_file(probe.name, step).exists():
                with self._timed(probe.name):
                    measure(self.folder, probe, Subject(state.model, step, self.material))
        if (last or step in self.snapshots) and not self.folder.snapshot_file(step).exists():
            with self._timed("snapshot"), atomic(self.folder.snapshot_file(step)) as partial:
                weights.write(partial, state.model.state_dict(), state.model.shape)
        if self.board:
            self._mirror(state, due)
        if last or state.interrupted or step % self.train.checkpoint_every == 0:
            self.save(state)
        elif due:
            self._flush(step)

    def save(self, state: TrainState) -> None:
        self._flush(state.step)
        if state.step > self.start and all(weight.isfinite().all() for weight in state.model.parameters()):
            checkpoints.save(state, self.folder.checkpoints)
            self.start = state.step

    @contextmanager
    def _timed(self, work: str) -> Iterator[None]:
        """The first time is kept apart, as it includes a probe's preparation and its baseline."""
        began = time.perf_counter()
        yield
        spent = self.seconds.setdefault(work, {"first": 0.0, "later": 0.0, "count": 0})
        spent["later" if spent["count"] else "first"] += time.perf_counter() - began
        spent["count"] += 1

    def _flush(self, step: int) -> None:
        if self.waiting:
            self.folder.record_steps("train", step, self.waiting)
            self.waiting = []
        if self.board:
            self.board.flush()

    def _mirror(self, state: TrainState, probes: list[Probe]) -> None:
        for metric, value in state.measured.items():
            self.board.add_scalar(f"train/{metric}", value, state.step)
        for row in (row for probe in probes for row in self.folder.records(probe.name, state.step).to_pylist()):
            if row["rule"] is row["symbol"] is row["layer"] is None:
                self.board.add_scalar(f"{row['set'] or row['probe']}/{row['metric']}", row["value"], state.step)
