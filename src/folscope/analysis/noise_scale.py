"""The gradient's noise scale: the batch at which its noise is as large as its signal (McCandlish et al. 2018)."""

import numpy as np
import pandas as pd

from folscope.analysis.history import History

POOLED_STEPS = 9  # one step's estimate is too rough


def noise_scale(run: History) -> pd.Series:
    """In tokens, by step. It is infinite where no signal is seen, and empty unless train.gradient_noise was set."""
    signal, noise = (
        run.series(probe="train", metric=metric).rolling(POOLED_STEPS, min_periods=1, center=True).mean()
        for metric in ("gradient_signal", "gradient_noise")
    )
    return ((run.info.tokens_per_step or 0) * noise / signal).where(signal > 0, np.inf)
