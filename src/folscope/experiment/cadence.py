"""The steps at which things are measured and saved."""

import numpy as np

from folscope.experiment.config import Config


def log_spaced(steps: int, points: int) -> set[int]:
    """Step 0 and `points` more, up to the last. Each is at least one step after the one before."""
    chosen = [0]
    for left in range(min(points, steps), 0, -1):
        ratio = (steps / max(1, chosen[-1])) ** (1 / left)
        chosen.append(min(steps - left + 1, max(chosen[-1] + 1, int(np.rint(chosen[-1] * ratio)))))
    return {*chosen[:-1], steps, 0} if points else set()


def schedule(config: Config, points: int) -> set[int]:
    """After priming the spacing starts again, so that primed and plain runs meet at equal FOL tokens.
    The step at which such a plain run ends is measured too."""
    priming, rest = config.priming_steps, config.train.steps - config.priming_steps
    own = {priming + step for step in log_spaced(rest, points)}
    return own | log_spaced(priming, points // 6) | {0, rest} if own else own
