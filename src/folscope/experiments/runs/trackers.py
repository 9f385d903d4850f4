"""Experiment trackers: callbacks that get every curve's values, read back from a run's stored records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.history import LABELS, History
from folscope.analysis.step_values import values_by_step
from folscope.errors import InputError
from folscope.progress import say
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
            with extensions.blamed(f"The callback failed at step {step:,}", advice):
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
