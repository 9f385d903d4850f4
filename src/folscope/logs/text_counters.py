"""Which counter of a text log measures training, and the count of the lines that lack it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from folscope.logs.log import COUNTERS
from folscope.logs.text_lines import BAR, FIRST_NUMBER, Field

_LARGEST_COUNT = 1e9  # of a counter with no name. Beyond it lie Unix times


@dataclass(frozen=True)
class Counters:
    name: str  # of the one that curves are read against
    by_name: dict[str, pd.Series]  # each counter's values, by line
    steps: pd.Series  # the count of each line that gives it, directly or through another counter
    headings: pd.Index  # the lines that only serve to place others, like "Epoch 3/10"

    @classmethod
    def among(
        cls, counters: dict[Field, pd.Series], measures: dict[Field, pd.Series], wanted: str | None
    ) -> "Counters | None":
        measured = np.unique(np.concatenate([[0], *(values.index for values in measures.values())]))
        parts: dict[str, list[pd.Series]] = {}
        for key, counts in counters.items():
            counts = counts[np.isfinite(counts) & (counts >= 0)]
            if not _is_heading(counts):
                counts = counts[np.isin(counts.index, measured)] if len(counts) > 1 else counts[:0]
            if len(counts):
                parts.setdefault(key.name, []).append(counts)
        by_name = {name: pd.concat(series).sort_index() for name, series in parts.items()}

        names = [wanted.lower().replace(" ", "_")] if wanted else [*COUNTERS[:-1], "batch", "epoch", FIRST_NUMBER]
        usable = [name for name in names if name in by_name and _counts_training(name, by_name)]
        beside_values = [name for name in usable if any(name in key.counters for key in measures)]
        if not usable or not measures:
            return None
        name = (beside_values or usable)[0]
        steps = by_name[name]
        for other in by_name:
            if other not in (name, BAR, FIRST_NUMBER, "epoch") and name != "epoch":
                steps = pd.concat([steps, _converted(by_name[other], steps)]).sort_index()
        if "epoch" in beside_values and name != "epoch" and by_name["epoch"].nunique() > steps.nunique():
            name, steps = "epoch", by_name["epoch"]  # as when only checkpoints name the step
        first_mentions = steps.index[steps.diff() != 0]
        is_needed = any(not set(key.counters) - {BAR} for key in measures)
        return cls(name, by_name, steps, first_mentions.difference(pd.Index(measured)) if is_needed else pd.Index([]))

    def is_within_epoch(self, key: Field) -> bool:
        """Whether its lines report progress through an epoch."""
        finer = set(key.counters) - {"epoch", FIRST_NUMBER}
        return bool(finer) if self.name == "epoch" else BAR in finer and self.name not in finer

    def place(self, key: Field, values: pd.Series) -> pd.DataFrame:
        """The values with their `step`, and what the reader must know to pool and to explain them."""
        ends_bar = False
        if self.is_within_epoch(key) and BAR in key.counters and BAR in self.by_name:
            finished = np.isclose(self.by_name[BAR].reindex(values.index), 1, rtol=1e-9)
            ends_bar = bool(finished.any())
            values = values[finished] if ends_bar else values
        steps = self.steps.reindex(values.index)
        placing = "Taken from the end of each progress bar" if ends_bar else ""
        if steps.isna().all():
            comes_first = self._comes_before_its_count(values.index)
            steps = self.steps.reindex(values.index, method="bfill" if comes_first else "ffill")
            placing = placing or f"Placed at the {self.name} that is named {'next' if comes_first else 'last before'}"
        finer = set(key.counters) - {self.name, "epoch", FIRST_NUMBER}
        curve = pd.DataFrame({"step": steps, "value": values, "ends_bar": ends_bar})
        curve["has_finer_counter"] = any(self._advances(name, values.index) for name in finer)
        curve["rollbacks"] = (self.steps.diff() < 0).cumsum().reindex(values.index, method="ffill").fillna(0)
        curve["placing"] = pd.Series(placing, curve.index, dtype="category")
        return curve.dropna(subset="step")

    def _advances(self, name: str, lines: pd.Index) -> bool:
        return name in self.by_name and (self.by_name[name].reindex(lines).diff() == 0).mean() < 0.1

    def _comes_before_its_count(self, lines: pd.Index) -> bool:
        """As when a loop prints its validation loss, and then the step. Every step must be named."""
        is_ahead = lines[0] < self.steps.index[0] and lines[-1] < self.steps.index[-1]
        return bool(is_ahead and self.steps.drop_duplicates().diff().median() == 1)


def _is_heading(counts: pd.Series) -> bool:
    """A heading's count goes on rising. That of "Evaluating iter 3/10" restarts, and Slurm's "STEP 42.0" comes once."""
    changes = counts.diff()
    return bool((changes > 0).any() and counts.nunique() > (changes != 0).sum() / 2)


def _counts_training(name: str, by_name: dict[str, pd.Series]) -> bool:
    """A counter that starts again with each epoch does not."""
    counts = by_name[name]
    if counts.nunique() < 2:
        return False
    if name == FIRST_NUMBER:
        return bool((counts % 1 == 0).all() and counts.max() < _LARGEST_COUNT and _falls(counts) <= len(counts) / 20)
    if name == "epoch" or "epoch" not in by_name:
        return True
    new_epoch = by_name["epoch"].reindex(counts.index, method="ffill").diff() > 0
    return not (new_epoch.any() and (counts.diff()[new_epoch] < 0).mean() > 0.5)


def _falls(counts: pd.Series) -> int:
    return int((counts.diff() < 0).sum())


def _converted(other: pd.Series, steps: pd.Series) -> pd.Series:
    """The steps of the lines that only have another counter, where the log shows how the two relate."""
    alone = other.drop(steps.index, errors="ignore")
    pairs = pd.DataFrame({"other": other, "step": steps}).dropna().drop_duplicates().sort_values("other")
    if pairs.empty:  # nanoGPT says both "iter" and "step". Two names for one counter rise together.
        is_same = _falls(pd.concat([steps, alone]).sort_index()) <= _falls(steps) + _falls(alone)
        return alone if is_same else alone[:0]
    if not pairs.other.is_unique:
        return alone[:0]
    return pd.Series(np.interp(alone, pairs.other, pairs.step, np.nan, np.nan), alone.index).dropna()
