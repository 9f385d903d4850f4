"""One run of a sweep whose config holds Python functions. The sweep that starts it sends that on standard input."""

import pickle
import sys

from folscope.errors import exit_codes
from folscope.experiment.run import run

if __name__ == "__main__":
    sys.path[:] = pickle.load(sys.stdin.buffer)  # so that the functions' modules are found
    config, folder, corpus = pickle.load(sys.stdin.buffer)
    with exit_codes():
        run(config, folder, corpus)
