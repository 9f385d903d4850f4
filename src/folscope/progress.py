"""Messages and progress, all on standard error."""

import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

T = TypeVar("T")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_SECONDS_BETWEEN_LINES = 30


def say(message: str) -> None:
    console.print(message)


@cache
def say_once(message: str) -> None:
    """Print a message, unless this process has printed it already."""
    say(message)


class Bar:
    """A bar on a terminal. In a log file it is one line every half minute."""

    def __init__(self, title: str, total: int, done: int = 0, shown: bool = True) -> None:
        columns = TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn()
        self._progress = Progress(
            *columns,
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not (shown and console.is_terminal),
        )
        self._task = self._progress.add_task("", total=total, completed=done)
        self._title, self._total, self._logs = title, total, shown and not console.is_terminal
        self._began = self._said = time.monotonic()
        self._done_before = done
        self.is_shown = shown

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def update(self, done: int, note: str = "") -> None:
        """For work that goes at an even pace."""
        seconds, advance = time.monotonic() - self._began, done - self._done_before
        self.show(done, note, seconds * max(0, self._total - done) / advance if advance > 0 else None)

    def show(self, done: int, note: str, seconds_left: float | None) -> None:
        notes = [note] if note else []
        if seconds_left:
            notes.append(f"{seconds_left / 60:.1f} min left")
        self._progress.update(self._task, completed=done, description=", ".join(notes))
        if self._logs and time.monotonic() - self._said > _SECONDS_BETWEEN_LINES:
            self._said = time.monotonic()
            say(", ".join([f"{self._title} {done:,}/{self._total:,}", *notes]))


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    with Bar(title, total) as bar:
        for done, item in enumerate(items, 1):
            yield item
            bar.update(done)
