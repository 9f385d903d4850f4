"""The errors that reach a user as one line instead of a traceback."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

MADE_AGAIN = "The command that wrote it makes it again."  # of a stored file that is missing or damaged


class InputError(Exception):
    """Something the user gave us cannot be used. The message says where, what, and what to do next."""


def holds_another(folder: object, kind: str, differences: list[str]) -> InputError:
    """Return the error for a command whose config disagrees with the one that its folder has stored."""
    return InputError(
        f"{folder}: holds {kind}: {'; '.join(differences)}. "
        f"Choose another folder, or continue it as it was begun with `folscope resume {folder}`."
    )


class SweepFailed(InputError):
    """Every run of a sweep failed."""


class Diverged(Exception):
    """Training produced a loss or a gradient that is not finite."""


class Stopped(Exception):
    """A signal ended the work after its state was saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class OutOfTime(BaseException):
    """The command's deadline is near. As with Ctrl-C, no `except Exception` takes it for a failure."""


class NotApplicable(InputError):
    """A probe cannot measure this model. The message says why, as a clause."""


class Untestable(Exception):
    """Raised by a claim that cannot be judged on these runs. The message is the reason."""


@contextmanager
def exit_codes() -> Iterator[None]:
    """Around a whole command."""
    try:
        try:
            yield
        finally:
            _flush_results()
    except (Diverged, SweepFailed) as error:
        _leave(str(error), 1)
    except InputError as error:
        _leave(str(error), 2)
    except Stopped as error:
        _leave(str(error), 128 + error.signal)
    except OSError as error:
        _leave(f"{error.filename}: {error.strerror}." if error.filename else str(error), 2)
    except Exception:
        if _is_one_of_several():
            _leave(traceback.format_exc(), 1)
        raise


def _flush_results() -> None:
    """So that a full disk is an error here, and not a remark as the interpreter ends."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the interpreter would try again
        raise


def _is_one_of_several() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1"


def _leave(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if _is_one_of_several():  # an orderly exit would close the process group, and NCCL would wait for the others
        os._exit(code)
    sys.exit(code)


def first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
