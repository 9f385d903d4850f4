import numpy as np
import pytest
from scipy.stats import binomtest

from folscope.analysis.shares import counted_share


@pytest.mark.parametrize("hits", [0, 1, 37, 140])
def test_the_interval_over_examples_is_clopper_pearsons(hits):
    share = counted_share([hits], [140])
    assert (share.low, share.high) == pytest.approx(binomtest(hits, 140).proportion_ci(0.9))


def test_rules_that_are_all_right_or_all_wrong_count_as_one_trial_each():
    share = counted_share([40], [140], [20] * 7)
    assert (share.low, share.high) == pytest.approx(binomtest(2, 7).proportion_ci(0.9))


@pytest.mark.parametrize(("shape", "mean"), [(0.1, 0.25), (1, 0.1), (10, 0.5)])
def test_the_interval_over_seven_rules_covers_the_mean_of_such_rules(shape, mean):
    rng = np.random.default_rng(0)
    hits = rng.binomial(20, rng.beta(shape * mean, shape * (1 - mean), (500, 7))).sum(1)
    shares = [counted_share([count], [140], [20] * 7) for count in hits]
    assert np.mean([share.low <= mean <= share.high for share in shares]) >= 0.9


def test_seeds_on_one_test_set_do_not_narrow_the_interval_and_their_spread_widens_it():
    one, alike, spread = (counted_share(hits, [100] * len(hits)) for hits in ([50], [50, 50, 50], [30, 50, 70]))
    assert (alike.low, alike.high) == (one.low, one.high) and spread.low < 0.2 and spread.high > 0.8


@pytest.mark.parametrize(
    ("hits", "examples", "share", "interval"),
    [
        (633, 633, "100%", "99.5 to 100%"),
        (632, 633, "99.8%", "99 to 99.99%"),
        (0, 633, "0%", "0 to 0.5%"),
        (50_000, 100_000, "50%", "49.7 to 50.3%"),
    ],
)
def test_rounding_never_makes_a_share_look_certain_or_complete(hits, examples, share, interval):
    assert str(counted_share([hits], [examples])) == f"{share} ({hits:,} of {examples:,}; 90% interval {interval})"
