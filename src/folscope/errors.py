"""The errors that reach a user as one line instead of a traceback."""


class InputError(Exception):
    """Something the user gave us cannot be used. The message says where, what, and what to do next."""


class Diverged(Exception):
    """Training produced a loss or a gradient that is not finite."""


class Stopped(Exception):
    """A signal ended the work after its state was saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
