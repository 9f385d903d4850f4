"""Experiment trackers: callbacks that get every curve's values, read back from a run's stored records."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.history import LABELS, History, values_by_step
from folscope.errors import InputError
from folscope.progress import Bar, say
from folscope.store import contents, extensions
from folscope.store.files import read_table
from folscope.store.records import SCHEMA
from folscope.store.run_folder import RunFolder

Callback = Callable[[int, dict[str, float]], object]  # takes a step, and the values of curves by name
_EVENTS_SUFFIX = ".folscope"
_KIND = itemgetter(*LABELS, "layer", "head")


class RecordFeed:
    """Passes on each file of records once, whichever process stored it. A resumed run's earlier records come first."""

    def __init__(self, folder: RunFolder, callbacks: Sequence[Callback]) -> None:
        self.folder = folder
        self.callbacks = list(callbacks)
        self._sent: set[Path] = set()
        self._modified: list[int] = []
        self._latest: dict[object, dict[str, Any]] = {}  # one record of each kind: together they decide curves' names

    def poll(self) -> None:
        """Cheap enough for every step, as it lists files only when a folder has changed."""
        if self.callbacks:
            modified = [path.stat().st_mtime_ns for path in self.folder.path.glob("records/*")]
            if modified != self._modified:
                self._modified = modified
                self.send_new()

    def send_new(self) -> None:
        stored = contents.by_step(self.folder.path, "records/*") if self.callbacks else ()
        files = [path for path in stored if path not in self._sent]
        if not files:
            return
        self._sent.update(files)
        records = [record for path in files for record in read_table(path).to_pylist()]
        self._latest |= {_KIND(record): record for record in records}
        frame = pd.DataFrame(list(self._latest.values()), columns=SCHEMA.names)
        history = History(self.folder.name, self.folder.info, frame.astype({"layer": "Int64", "head": "Int64"}))
        for step, values in values_by_step(history.catalogue, records).items():
            for callback in list(self.callbacks):
                self._call(callback, step, values)

    def _call(self, callback: Callback, step: int, values: dict[str, float]) -> None:
        """A tracker that fails must cost no training."""
        advice = "Training continues without it. Run again to send it every record."
        try:
            with extensions.wrap_user_errors(f"The callback failed at step {step:,}", advice):
                callback(step, dict(values))
        except InputError as error:
            self.callbacks.remove(callback)
            say(f"Warning: {error}")


@contextmanager
def tracking(folder: RunFolder, callbacks: Sequence[Callback], with_tensorboard: bool) -> Iterator[RecordFeed]:
    with ExitStack() as stack:
        if with_tensorboard:
            callbacks = [*callbacks, stack.enter_context(_tensorboard(folder.path / "tensorboard"))]
        feed = RecordFeed(folder, callbacks)
        try:
            yield feed
        finally:
            feed.send_new()


@contextmanager
def _tensorboard(folder: Path) -> Iterator[Callback]:
    """The feed starts from step 0, so this replaces the events of an earlier call."""
    from tensorboard.compat.proto.summary_pb2 import Summary
    from torch.utils.tensorboard import SummaryWriter

    def write(step: int, values: dict[str, float]) -> None:
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        writer.file_writer.add_summary(Summary(value=scalars), step)

    for earlier in folder.glob(f"events.out.tfevents.*{_EVENTS_SUFFIX}"):
        earlier.unlink()
    with SummaryWriter(str(folder), purge_step=0, flush_secs=5, filename_suffix=_EVENTS_SUFFIX) as writer:
        yield write


_WARM_UP = 2  # steps that may compile, or fill caches
_SECONDS_BETWEEN_NOTES = 1


class TimeLeft:
    """Probes are dense early and sparse later, so the recent speed is a poor guide. Instead we regress each step's
    wall time on which probe schedules were due, and apply the fit to the steps that remain."""

    def __init__(self, schedules: Iterable[set[int]], last_step: int) -> None:
        self._schedules = [steps for steps in dict.fromkeys(map(frozenset, schedules)) if steps]
        self._last_step = last_step
        features = 1 + len(self._schedules)
        self._gram, self._moments = np.zeros((features, features)), np.zeros(features)

    def observe(self, step: int, seconds: float) -> None:
        due = np.array([1.0, *(step in steps for steps in self._schedules)])
        self._gram += np.outer(due, due)
        self._moments += due * seconds

    def after(self, step: int) -> float | None:
        """In seconds. None while the cost of a step cannot be told from that of its probes."""
        if not self._gram.any():
            return None
        to_come = [sum(step < later <= self._last_step for later in steps) for steps in self._schedules]
        counts = np.array([self._last_step - step, *to_come], float)
        counts[self._gram.diagonal() == 0] = 0  # a probe that has not been timed yet
        inverse = np.linalg.pinv(self._gram, rtol=1e-12)
        if not np.allclose(inverse @ self._gram @ counts, counts, atol=0.01):
            return None
        return max(0.0, float(counts @ inverse @ self._moments))


class TrainingBar(Bar):
    def __init__(
        self,
        folder: RunFolder,
        schedules: Iterable[set[int]],
        steps: tuple[int, int],
        shown: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        first, last = steps
        super().__init__("Training", last, first, shown)
        self._folder, self._clock = folder, clock
        self._time_left = TimeLeft(schedules, last)
        self._first_timed = first + _WARM_UP + 1
        self._stepped = self._noted = clock()

    def step_done(self, step: int, measured: Mapping[str, float]) -> None:
        """After the step and its probes."""
        now = self._clock()
        if step >= self._first_timed:
            self._time_left.observe(step, now - self._stepped)
        self._stepped = now
        if self.is_shown and measured and now - self._noted >= _SECONDS_BETWEEN_NOTES:
            self._noted = now
            parts = [f"loss {measured['loss']:.3f}", f"{measured['tokens_per_second']:,.0f} tokens/s"]
            if (accuracy := self._folder.latest_accuracy()) is not None:
                parts.insert(1, f"last measured accuracy {accuracy:.1%}")
            self.show(step, ", ".join(parts), self._time_left.after(step))
