"""The log-spaced steps at which a run is measured."""

import numpy as np


def log_spaced(last: int, points: int, first: int = 1) -> set[int]:
    """Step 0 and `points` more, from `first` to `last`. Each is at least one step after the one before."""
    if not points:
        return set()
    chosen = [0]
    for left in range(min(points, last), 0, -1):
        ratio = (last / max(1, chosen[-1])) ** (1 / left)
        spaced = int(np.rint(chosen[-1] * ratio)) if chosen[-1] else first
        chosen.append(min(last - left + 1, max(chosen[-1] + 1, spaced)))
    return {*chosen[:-1], last, 0}


def spaced_over(last: int, origin: int, points: int, first: int = 1) -> set[int]:
    """The spacing starts again with the main stage, so that runs with and without an earlier one meet at equal tokens
    of it. The step at which such a plain run ends is measured too."""
    main_steps = last - origin
    steps = {origin + step for step in log_spaced(main_steps, points, first)}
    return steps | log_spaced(origin, points // 6) | {0, main_steps} if steps else steps
