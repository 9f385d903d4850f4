"""From one number for each seed to an effect, a 90% interval and a verdict."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

FEWEST_SEEDS = 3


class Evidence(NamedTuple):
    """The claim needs the effect to lie above `threshold`."""

    effect: float
    low: float
    high: float
    seeds: int
    threshold: float

    @property
    def verdict(self) -> Literal["supported", "contradicted", "inconclusive"]:
        if self.seeds >= FEWEST_SEEDS and self.low > self.threshold:
            return "supported"
        return "contradicted" if self.seeds >= FEWEST_SEEDS and self.high < self.threshold else "inconclusive"


def of_mean(effects: Iterable[float | None], threshold: float) -> Evidence:
    """Student's interval. None stands for a seed that says nothing."""
    values = np.array([effect for effect in effects if effect is not None and math.isfinite(effect)])
    if len(values) < 2:
        return Evidence(float(values[0]) if len(values) else math.nan, math.nan, math.nan, len(values), threshold)
    mean, error = values.mean(), special.stdtrit(len(values) - 1, 0.95) * values.std(ddof=1) / math.sqrt(len(values))
    return Evidence(float(mean), float(mean - error), float(mean + error), len(values), threshold)


def of_share(outcomes: Iterable[bool | None]) -> Evidence:
    """The share of seeds, against a half. The interval is exact (Clopper-Pearson), so a verdict takes five."""
    known = [outcome for outcome in outcomes if outcome is not None]
    seeds, hits = len(known), sum(known)
    if not seeds:
        return Evidence(math.nan, math.nan, math.nan, 0, 0.5)
    low = special.betaincinv(hits, seeds - hits + 1, 0.05) if hits else 0
    high = special.betaincinv(hits + 1, seeds - hits, 0.95) if hits < seeds else 1
    return Evidence(hits / seeds, float(low), float(high), seeds, 0.5)


def of_difference(these: Sequence[float], those: Sequence[float]) -> Evidence:
    """Welch's interval for the mean of these less the mean of those, against 0."""
    seeds = min(len(these), len(those))
    effect = float(np.mean(these) - np.mean(those)) if seeds else math.nan
    if seeds < 2:
        return Evidence(effect, math.nan, math.nan, seeds, 0)
    parts = [(np.var(own, ddof=1) / len(own) + 1e-24, len(own) - 1) for own in (these, those)]
    variance = sum(part for part, _ in parts)
    error = special.stdtrit(variance**2 / sum(part**2 / free for part, free in parts), 0.95) * math.sqrt(variance)
    return Evidence(effect, effect - float(error), effect + float(error), seeds, 0)
