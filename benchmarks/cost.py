"""The time and peak private memory of any folscope command, as in: python cost.py corpus build paper --out DIR"""

import sys

from timing import usage

if __name__ == "__main__":
    used = usage(*sys.argv[1:], stdout=None)
    print(f"{used.seconds:.1f} seconds, {used.gigabytes:.2f} GB")
