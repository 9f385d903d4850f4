"""The time by which a command must have ended.

An alarm raises `OutOfTime` wherever the work then is. That is as safe as a kill, which every command survives.
Training stops itself before the alarm, so as to save first.
"""

import math
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType

import psutil

from folscope.errors import InputError, OutOfTime
from folscope.progress import say

VARIABLE = "FOLSCOPE_DEADLINE"  # of a job, in seconds since the epoch
UNFINISHED = 75  # the exit code of a job that ran out of time: EX_TEMPFAIL
_SECONDS_TO_END = 4.0  # between the alarm and the deadline
_MOST_MINUTES = 10**6


@dataclass
class _Clock:
    alarm: float = math.inf
    progress: str = ""


_clock = _Clock()


def seconds_left() -> float:
    """Until the alarm."""
    return _clock.alarm - time.time()


def reached(progress: str) -> None:
    """What to tell the user if time runs out from here on."""
    _clock.progress = progress


def for_job() -> dict[str, str]:
    """The environment that makes a job end before this process's alarm."""
    return {VARIABLE: str(_clock.alarm)} if math.isfinite(_clock.alarm) else {}


@contextmanager
def within(minutes: float | None) -> Iterator[None]:
    """Around a call from Python. If time runs out, this says how far the work got, and leaves the block.

    Without `minutes`, running out of time is left to the command line's own deadline.
    """
    with nullcontext() if minutes is None else _until(_after(minutes, time.time())):
        yield


@contextmanager
def for_process(minutes: float | None) -> Iterator[None]:
    """Around a whole command, counted from the process's start. A job has the deadline that it was given."""
    is_job = minutes is None and VARIABLE in os.environ
    end = float(os.environ[VARIABLE]) if is_job else _after(minutes, _process_start())
    code = UNFINISHED if is_job else 0
    # A signal cannot end a long call into a library, or a wait for its threads.
    backstop = threading.Timer(max(1.0, end - time.time() - 1), _leave_now, [code])
    backstop.daemon = True
    if math.isfinite(end):
        backstop.start()
    try:
        with _until(end):
            yield
            return
    finally:
        backstop.cancel()
    raise SystemExit(code)


@contextmanager
def reserving(seconds: float) -> Iterator[None]:
    """In this block, the alarm comes so much sooner."""
    if seconds_left() < seconds:
        raise OutOfTime
    with _alarm_at(_clock.alarm - seconds):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """The alarm waits for the end of this block."""
    with _alarm_at(math.inf):
        yield


def _process_start() -> float:
    """Under torchrun, the launcher's. Linux rounds the time of its boot, so this may be up to a second early."""
    process = psutil.Process()
    launcher = process.parent() if "TORCHELASTIC_RUN_ID" in os.environ else None
    return float((launcher or process).create_time())


def _after(minutes: float | None, start: float) -> float:
    if minutes is None:
        return math.inf
    if not 0 < minutes <= _MOST_MINUTES:
        raise InputError(f"--minutes {minutes}: give a number above 0, and at most {_MOST_MINUTES:,}.")
    return start + 60 * minutes


@contextmanager
def _until(end: float) -> Iterator[None]:
    reached("The work had not begun.")
    try:
        with _alarm_at(min(_clock.alarm, end - _SECONDS_TO_END)):
            yield
    except OutOfTime:
        _say_how_far()


@contextmanager
def _alarm_at(moment: float) -> Iterator[None]:
    """Only the main thread gets signals, and Windows has no alarm. There, only training and jobs heed the time."""
    earlier = _clock.alarm
    can_ring = hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()
    rings = can_ring and math.isfinite(min(moment, earlier))
    handler = signal.signal(signal.SIGALRM, _ring) if rings else None
    try:
        _clock.alarm = moment
        if rings:
            _wind()
        yield
    finally:
        _clock.alarm = earlier
        if rings:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
            _wind()


def _wind() -> None:
    if math.isfinite(_clock.alarm):
        signal.setitimer(signal.ITIMER_REAL, max(seconds_left(), 0.05))


def can_raise_in(frame: FrameType | None) -> bool:
    """A half-imported library would be broken for the rest of a notebook's life, and a finaliser drops exceptions."""
    return not any(caller.f_code.co_name in ("_find_and_load", "__del__") for caller, _ in traceback.walk_stack(frame))


def _ring(_: int, frame: FrameType | None) -> None:
    if seconds_left() > 0 or not can_raise_in(frame):
        _wind()
    else:
        raise OutOfTime


def _say_how_far() -> None:
    if os.environ.get("RANK", "0") == "0":
        say(f"Time is up. {_clock.progress} Run the command again to resume.")


def _leave_now(code: int) -> None:
    _say_how_far()
    os._exit(code)
