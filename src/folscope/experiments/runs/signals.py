"""Ctrl-C and SIGTERM during training. A step is let end, so that it can be saved. A probe is abandoned."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

from folscope.deadline import can_raise_in


class Abandoned(KeyboardInterrupt):
    """A signal came during a measurement, which is made again on resuming."""


@dataclass
class Signals:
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
    signals = Signals()
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signals.note) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
