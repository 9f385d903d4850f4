"""From one number for each seed to an effect, an interval and a verdict."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

FEWEST_SEEDS = 3
CONFIDENCE = 0.9
Verdict = Literal["supported", "contradicted", "inconclusive", "untestable"]


class Evidence(NamedTuple):
    """The claim needs the effect to lie above `threshold`. With a `reason`, it could not be tested."""

    effect: float
    low: float
    high: float
    seeds: int
    threshold: float
    reason: str = ""

    @property
    def verdict(self) -> Verdict:
        if self.reason:
            return "untestable"
        if self.seeds >= FEWEST_SEEDS and self.low > self.threshold:
            return "supported"
        if self.seeds >= FEWEST_SEEDS and self.high < self.threshold:
            return "contradicted"
        return "inconclusive"


def untestable(reason: str) -> Evidence:
    return Evidence(math.nan, math.nan, math.nan, 0, math.nan, reason)


def of_mean(effects: Sequence[float], threshold: float, confidence: float = CONFIDENCE) -> Evidence:
    """Student's interval."""
    seeds = len(effects)
    mean = float(np.mean(effects)) if seeds else math.nan
    if seeds < 2:
        return Evidence(mean, math.nan, math.nan, seeds, threshold)
    margin = float(special.stdtrit(seeds - 1, (1 + confidence) / 2) * np.std(effects, ddof=1) / math.sqrt(seeds))
    return Evidence(mean, mean - margin, mean + margin, seeds, threshold)


def of_share(outcomes: Sequence[bool | None], confidence: float = CONFIDENCE) -> Evidence:
    """The share of seeds, against a half. The interval is exact (Clopper-Pearson), so a verdict takes five.

    A seed that says nothing (None) could have gone either way, so it counts against each end of the interval.
    """
    hits = sum(outcome is not None and bool(outcome) for outcome in outcomes)
    misses = sum(outcome is not None and not outcome for outcome in outcomes)
    if not hits + misses:
        return Evidence(math.nan, math.nan, math.nan, 0, 0.5)

    def least_share(count: int) -> float:
        return float(special.betaincinv(count, len(outcomes) - count + 1, (1 - confidence) / 2)) if count else 0.0

    return Evidence(hits / (hits + misses), least_share(hits), 1 - least_share(misses), hits + misses, 0.5)


def of_difference(
    these: Mapping[Hashable, float], those: Mapping[Hashable, float], confidence: float = CONFIDENCE
) -> Evidence:
    """These less those, against 0. Each is by seed. If three seeds are in both, their pairs are used."""
    shared = [seed for seed in these if seed in those]
    if len(shared) >= FEWEST_SEEDS:
        return of_mean([these[seed] - those[seed] for seed in shared], 0, confidence)
    return _welch(list(these.values()), list(those.values()), confidence)


def _welch(these: list[float], those: list[float], confidence: float) -> Evidence:
    seeds = min(len(these), len(those))
    effect = float(np.mean(these) - np.mean(those)) if seeds else math.nan
    if seeds < 2:
        return Evidence(effect, math.nan, math.nan, seeds, 0)
    sizes = np.array([len(these), len(those)])
    variances = np.array([np.var(these, ddof=1), np.var(those, ddof=1)]) / sizes + 1e-24  # of the two means
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = float(special.stdtrit(freedom, (1 + confidence) / 2) * math.sqrt(variances.sum()))
    return Evidence(effect, effect - margin, effect + margin, seeds, 0)
