"""Following a run as it trains: the progress line, and callbacks that get every curve's stored values."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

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
_SECONDS_BETWEEN_NOTES = 1
_KIND = itemgetter(*LABELS, "layer", "head")


class RecordFeed:
    """A feed that passes each file of records to callbacks once. A resumed run's earlier records come first."""

    def __init__(self, folder: RunFolder, callbacks: Sequence[Callback]) -> None:
        self.folder = folder
        self.callbacks = list(callbacks)
        self._sent: set[Path] = set()
        self._modified: list[int] = []
        self._latest: dict[object, dict[str, Any]] = {}  # one record of each kind: together they decide curves' names

    def poll(self) -> None:
        """Send any new records. This is cheap enough for every step, as it lists only folders that have changed."""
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
        """Call one callback, and drop it if it fails, so that a tracker costs no training."""
        advice = "Training continues without it. Run again to send it every record."
        try:
            with extensions.wrap_user_errors(f"The callback failed at step {step:,}", advice):
                callback(step, dict(values))
        except InputError as error:
            self.callbacks.remove(callback)
            say(f"Warning: {error}")


@contextmanager
def tracking(folder: RunFolder, callbacks: Sequence[Callback], with_tensorboard: bool) -> Iterator[RecordFeed]:
    """Yield a feed to the callbacks and to TensorBoard, and send it the last records at the end."""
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
    """Yield a callback that writes events. They replace an earlier call's, as the feed starts from step 0."""
    from tensorboard.compat.proto.summary_pb2 import Summary
    from torch.utils.tensorboard import SummaryWriter

    def write(step: int, values: dict[str, float]) -> None:
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        writer.file_writer.add_summary(Summary(value=scalars), step)

    for earlier in folder.glob(f"events.out.tfevents.*{_EVENTS_SUFFIX}"):
        earlier.unlink()
    with SummaryWriter(str(folder), purge_step=0, flush_secs=5, filename_suffix=_EVENTS_SUFFIX) as writer:
        yield write


class TrainingBar(Bar):
    """The progress line of training: loss, accuracy, speed and the time left. `schedules` has each probe's steps."""

    def __init__(self, folder: RunFolder, schedules: Mapping[str, set[int]], first_step: int, shown: bool) -> None:
        self._folder, self._schedules = folder, schedules
        self._last_step = folder.trained.config.train.last_step
        self._noted = -math.inf
        super().__init__("Training", self._last_step, first_step, shown)

    def step_done(self, step: int, measured: Mapping[str, float]) -> None:
        """Show a step whose probes have run, at most once a second."""
        if not (self.is_shown and measured) or time.monotonic() - self._noted < _SECONDS_BETWEEN_NOTES:
            return
        self._noted, speed = time.monotonic(), measured["tokens_per_second"]
        parts = [f"loss {measured['loss']:.3f}", f"{speed:,.0f} tokens/s"]
        if (accuracy := self._folder.latest_accuracy()) is not None:
            parts.insert(1, f"last measured accuracy {accuracy:.1%}")
        self.show(step, ", ".join(parts), self.seconds_left(step, speed))

    def seconds_left(self, step: int, tokens_per_second: float) -> float:
        """Estimate the time left. Probes are dense early and sparse later, so they are counted apart from the steps."""
        info = self._folder.trained
        seconds = (self._last_step - step) * (info.tokens_per_step or 0) / tokens_per_second
        for probe, timing in info.seconds.items():
            to_come = sum(step < later <= self._last_step for later in self._schedules.get(probe, ()))
            seconds += to_come * (timing.later / (timing.count - 1) if timing.count > 1 else timing.first)
        return seconds
