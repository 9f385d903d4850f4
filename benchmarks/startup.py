"""How long `folscope --help` takes, beside Python doing nothing."""

import subprocess
import sys

from timing import FOLSCOPE, seconds, spread

if __name__ == "__main__":
    for name, command in {"folscope --help": [*FOLSCOPE, "--help"], "python": [sys.executable, "-c", ""]}.items():
        times = [seconds(lambda own=command: subprocess.run(own, check=True, capture_output=True)) for _ in range(10)]
        print(f"{name}: {spread(times, '.3f')} seconds")
