"""From one number for each seed to an effect, an interval and a verdict.

A seed without a result is given as None. It may lack one because of how it would have come out, as when it diverged,
so it is never dropped: it counts against each end of the interval.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

FEWEST_SEEDS = 3
CONFIDENCE = 0.9
_LEAST_VARIANCE = 1e-24  # Welch's degrees of freedom are undefined for two constant samples
Verdict = Literal["supported", "contradicted", "inconclusive", "untestable"]
BySeed = Mapping[Hashable, float | None]


class Evidence(NamedTuple):
    """An effect with its interval. A claim needs it above `threshold`, and is untestable if there is a `reason`.

    `seeds` gave a result, and `silent` more gave none. `finding` says why the claim fails, where a test gives a cause.
    """

    effect: float
    low: float
    high: float
    seeds: int
    threshold: float
    reason: str = ""
    silent: int = 0
    finding: str = ""
    hits: int | None = None  # the seeds in which it holds, if the effect is their share

    @property
    def verdict(self) -> Verdict:
        if self.reason:
            return "untestable"
        if self.seeds >= FEWEST_SEEDS and self.low > self.threshold:
            return "supported"
        if self.seeds >= FEWEST_SEEDS and self.high < self.threshold:
            return "contradicted"
        return "inconclusive"

    def in_words(self, effect: str = "The effect") -> str:
        """Say what was found. `effect` is the subject of the sentence, unless that is a share of the seeds."""
        if self.reason:
            return self.reason
        total = self.seeds + self.silent
        seeds = "1 seed" if total == 1 else f"{total} seeds"
        if self.silent:
            seeds += f", of which {self.silent} cannot tell"
        interval = f" (90% CI {self.low:.2f} to {self.high:.2f})" if math.isfinite(self.high - self.low) else ""
        if self.hits is not None:
            found = f"It holds in {self.hits} of {seeds}."
        elif self.seeds:
            found = f"{effect} is {self.effect:.2f}{interval} over {seeds}. It needs to exceed {self.threshold:g}."
        else:
            found = "No seed gives a result."
        return f"{found} {self.finding}".strip()

    def censored(self, below: bool, above: bool) -> "Evidence":
        """Open the interval `below` or `above`, as is needed where some values were only bounds."""
        return self._replace(low=-math.inf if below else self.low, high=math.inf if above else self.high)


def untestable(reason: str) -> Evidence:
    """Return the evidence of a claim that could not be tested, for this reason."""
    return Evidence(math.nan, math.nan, math.nan, 0, math.nan, reason)


def of_mean(effects: Sequence[float | None], threshold: float, confidence: float = CONFIDENCE) -> Evidence:
    """Return Student's interval for a mean. With a missing value, which could move it anywhere, use the median."""
    known = [effect for effect in effects if effect is not None]
    seeds, silent = len(known), len(effects) - len(known)
    if silent:
        return _of_median(known, silent, threshold, confidence)
    mean = float(np.mean(known)) if seeds else math.nan
    if seeds < 2:
        return Evidence(mean, math.nan, math.nan, seeds, threshold)
    margin = float(stats.t.ppf((1 + confidence) / 2, seeds - 1) * np.std(known, ddof=1) / math.sqrt(seeds))
    return Evidence(mean, mean - margin, mean + margin, seeds, threshold)


def _of_median(known: Sequence[float], silent: int, threshold: float, confidence: float) -> Evidence:
    """Return the sign test's interval, with the missing values first all lowest, and then all highest."""
    if not known:
        return Evidence(math.nan, math.nan, math.nan, 0, threshold, silent=silent)
    outside = median_rank(len(known) + silent, confidence) - 1 - silent  # known values beyond each end
    ordered = sorted(known)
    low, high = (ordered[outside], ordered[-1 - outside]) if outside >= 0 else (-math.inf, math.inf)
    return Evidence(float(np.median(known)), low, high, len(known), threshold, silent=silent)


def median_rank(count: int, confidence: float = CONFIDENCE) -> int:
    """Return k such that the k-th lowest and highest of `count` values are an exact interval for the median, or 0."""
    return int(stats.binom.ppf((1 - confidence) / 2, count, 0.5))


def of_share(outcomes: Sequence[bool | None], confidence: float = CONFIDENCE) -> Evidence:
    """Test the share of seeds against a half. The interval is exact (Clopper-Pearson), so a verdict takes five."""
    known = [bool(outcome) for outcome in outcomes if outcome is not None]
    hits, silent = sum(known), len(outcomes) - len(known)
    if not known:
        return Evidence(math.nan, math.nan, math.nan, 0, 0.5, silent=silent)
    low = stats.binomtest(hits, len(outcomes)).proportion_ci(confidence).low
    high = stats.binomtest(hits + silent, len(outcomes)).proportion_ci(confidence).high
    return Evidence(hits / len(known), float(low), float(high), len(known), 0.5, silent=silent, hits=hits)


def of_difference(these: BySeed, those: BySeed, confidence: float = CONFIDENCE) -> Evidence:
    """Test `these` less `those` against 0. If three seeds are in both, their pairs are used."""
    pairs = [(these[seed], those[seed]) for seed in these if seed in those]
    if len(pairs) >= FEWEST_SEEDS:
        return of_mean([None if one is None or other is None else one - other for one, other in pairs], 0, confidence)
    here, there = ([value for value in side.values() if value is not None] for side in (these, those))
    if len(here) == len(these) and len(there) == len(those):
        return _welch(here, there, confidence)
    each = (1 + confidence) / 2  # so that both medians' intervals hold together
    one, other = _of_median(here, len(these) - len(here), 0, each), _of_median(there, len(those) - len(there), 0, each)
    bounds = one.low - other.high, one.high - other.low
    return Evidence(one.effect - other.effect, *bounds, min(one.seeds, other.seeds), 0, "", one.silent + other.silent)


def _welch(these: list[float], those: list[float], confidence: float) -> Evidence:
    seeds = min(len(these), len(those))
    effect = float(np.mean(these) - np.mean(those)) if seeds else math.nan
    if seeds < 2:
        return Evidence(effect, math.nan, math.nan, seeds, 0)
    sizes = np.array([len(these), len(those)])
    variances = np.array([np.var(these, ddof=1), np.var(those, ddof=1)]) / sizes + _LEAST_VARIANCE  # of the two means
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = float(stats.t.ppf((1 + confidence) / 2, freedom) * math.sqrt(variances.sum()))
    return Evidence(effect, effect - margin, effect + margin, seeds, 0)
