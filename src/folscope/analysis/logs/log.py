"""One run's curves as another tool logged them, with an account of how they were read."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from folscope.errors import InputError

MOST_KEYS = 5000
# The first that a log has is used. W&B's _step only counts the calls to its logger, and "s" is llm.c's.
COUNTERS = (
    *("step", "global_step", "trainer/global_step", "train/global_step", "steps"),
    *("update", "iter", "iteration", "_step", "s"),
    "epoch",
)
_CLOCK = re.compile(
    r"\b(times?|timings?|walltime|runtime|timestamp|date|datetime|elapsed|duration|eta|dt|clock|ms|secs?|seconds?"
    r"|minutes|hours|throughput|speed|tps|wps|mfu|t?flops?|flos|per s)\b"
)
_TALLY = re.compile(r"\b(tokens|samples|examples)\b")
_MEASURE = re.compile(r"\b(loss|acc|accuracy|error|score|reward|ssim|mse|mae)\b")


class OddCurve(InputError):
    """One curve cannot be read. The others still can."""


@dataclass
class Log:
    """One run's curves. Each has the columns `step`, `value` and perhaps `stderr`, and is indexed by its lines."""

    source: str
    counter: str
    curves: dict[str, pd.DataFrame]
    chronological: bool = False  # if not, the rows may have been sorted in any way
    other_counters: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    account: list[str] = field(default_factory=list)  # how it was read
    faults: list[OddCurve] = field(default_factory=list)  # of the curves that are left out
    notes: list[str] = field(default_factory=list)  # what happened to the run

    @property
    def first_step(self) -> float:
        return min(curve.step.min() for curve in self.curves.values())

    @property
    def last_step(self) -> float:
        return max(curve.step.max() for curve in self.curves.values())

    @property
    def longest(self) -> pd.DataFrame:
        return max(self.curves.values(), key=len)


def refuse_too_many_keys(count: int, where: object) -> None:
    if count > MOST_KEYS:
        raise InputError(f"{where}: the log has over {MOST_KEYS:,} different keys.")


def is_clock(name: str, values: pd.Series) -> bool:
    """Say whether a curve is a time, a speed or a running total, which describe the machine and not the model."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    words = re.sub(r"[\W_]+", " ", re.sub(r"/s\b", " per s", spaced))
    if _MEASURE.search(words) and not words.startswith("timing"):
        return False
    if _TALLY.search(words) and values.is_monotonic_increasing and values.nunique() > 2:
        return True
    return bool(_CLOCK.search(words))


def listed(names: Collection[str], most: int = 20) -> str:
    shown = ", ".join(f'"{name}"' for name in list(names)[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
