"""The progress line of training: loss, accuracy, speed and the time left."""

import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from folscope.progress import Bar
from folscope.store.run_folder import RunFolder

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
