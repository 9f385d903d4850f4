"""A process that calls one Python function, which the command that starts it sends on standard input."""

import pickle
import sys

from folscope import deadline
from folscope.errors import exit_codes

if __name__ == "__main__":
    with exit_codes(), deadline.for_process(minutes=None):
        sys.path[:] = pickle.load(sys.stdin.buffer)  # so that the modules of a user's functions are found
        work = pickle.load(sys.stdin.buffer)
        work()
