"""A run's history from a few made-up records."""

import numpy as np
import pandas as pd
from worlds import World, made_up

from folscope.analysis.history import History
from folscope.store.declarations import as_stored
from folscope.store.records import SCHEMA

STEPS = np.arange(0, 1001, 100)


def ramp(start, end=1.0):
    """From 0 to `end` in the 200 steps after `start`."""
    return end * np.clip((STEPS - start) / 200, 0, 1)


def history(records, declarations=None, steps=STEPS):
    """Each record is a probe, a metric, its values and its labels."""
    frames = [
        pd.DataFrame({"step": steps[: np.size(values)], "probe": probe, "metric": metric, "value": values} | labels)
        for probe, metric, values, labels in [("train", "loss", np.ones(len(steps)), {}), *records]
    ]
    frame = pd.concat(frames, ignore_index=True).reindex(columns=SCHEMA.names)
    info = made_up(World()).info.model_copy(update={"declarations": as_stored(declarations or {})})
    return History("run", info, frame.astype({"layer": "Int64", "head": "Int64"}))
