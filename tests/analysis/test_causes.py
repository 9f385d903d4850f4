import math

import numpy as np
import pandas as pd
import pytest
from causes import made_up_grid
from scipy import optimize, stats

from folscope.analysis import laws
from folscope.analysis.arrivals import Arrival, arrival, target_of
from folscope.analysis.curves import Curve
from folscope.analysis.explanations import delay
from folscope.analysis.laws import exponents, left_out
from folscope.errors import InputError


def test_a_blip_is_no_arrival_and_a_curve_that_stays_short_is_a_bound():
    values = pd.Series([9, 9, 4, 9, 9, 9, 9, 8, 2, 2, 2, 2, 2, 9, 9, 9], range(0, 160, 10), float)
    assert 70 < arrival(values, 5, -1).step < 80
    assert arrival(values[:7], 5, -1) == Arrival(60, is_bound=True)
    assert arrival(values, 10, -1) is None


def test_near_chooses_among_transitions_and_a_gradual_change_is_timed_at_its_middle():
    steps = np.geomspace(1, 10_000, 80)
    two = Curve("two", "", pd.Series(-1 / (1 + (50 / steps) ** 8) - 2 / (1 + (2000 / steps) ** 8), steps))
    assert [target_of(two, near).step for near in (None, 60)] == pytest.approx([2000, 50], rel=0.05)
    assert target_of(two, None).level == pytest.approx(-2, abs=0.1)
    with pytest.raises(InputError, match="no transition near step 300"):
        target_of(two, 300)
    gradual = target_of(Curve("line", "", pd.Series(-np.log(steps), steps)), None)
    assert not gradual.detected and gradual.step == pytest.approx(100, rel=0.01)


def test_a_delay_is_the_paired_interval_at_the_groups_share_of_the_level():
    without, placebos = [130, 210, 170, 260, 140], [100, 190, 130, 240, 100]
    expected = stats.ttest_rel(without, placebos).confidence_interval(1 - 0.05 / 4)
    found = delay([*map(Arrival, without)], [*map(Arrival, placebos)], groups=4, spacing=1)
    assert (found.low, found.high) == pytest.approx(expected) and found.verdict == "later"


def test_a_branch_that_never_arrives_opens_the_interval_and_equal_delays_are_not_exact():
    never, placebos = [Arrival(300, True)] * 3, [Arrival(100), Arrival(101), Arrival(99)]
    assert delay(never, placebos, 1, 1).high == math.inf and delay(never, placebos, 1, 1).verdict == "later"
    assert delay(never, never, 1, 1)[1:3] == (-math.inf, math.inf)
    assert delay([Arrival(101)] * 3, [Arrival(100)] * 3, 1, spacing=10).verdict == "unclear"


@pytest.fixture
def runs():
    batch = np.repeat([2, 4, 8, 16, 32], 3)
    step = 1000 * batch**-0.5 * np.exp(np.random.default_rng(0).normal(0, 0.1, len(batch)))
    return pd.DataFrame({"arm": batch, "batch": batch, "step": step, "tokens": step * batch, "is_bound": False})


@pytest.mark.parametrize("off_the_law", [0, 0.3])
def test_with_no_bounds_the_law_has_the_wider_interval_of_the_regressions_on_runs_and_on_means(runs, off_the_law):
    """With 0, each setting's mean lies exactly on the law, which says nothing of how well the exponent is known."""
    noise = np.log(runs.step) - np.log(runs.step).groupby(runs.batch).transform("mean")
    step = 1000 * runs.batch**-0.5 * np.exp(noise + off_the_law * (runs.batch == 4))
    runs = runs.assign(step=step, tokens=step * runs.batch)
    means = np.log(runs.step).groupby(runs.batch).mean()
    line = stats.linregress(np.log(means.index), means)
    on_runs = stats.linregress(np.log(runs.batch), np.log(runs.step))
    margin = stats.t.ppf(0.95, 3) * line.stderr if off_the_law else stats.t.ppf(0.95, 13) * on_runs.stderr
    of_step, of_tokens = exponents(runs, ["batch"])[["value", "low", "high"]].to_numpy()
    assert of_step == pytest.approx([line.slope, line.slope - margin, line.slope + margin], abs=1e-4)
    assert of_tokens == pytest.approx(of_step + 1, abs=1e-4)
    others = stats.linregress(np.log(means.index[:-1]), means.iloc[:-1])
    expected = math.exp(others.intercept + others.slope * math.log(32))
    assert left_out(runs, ["batch"]).predicted.iloc[-1] == pytest.approx(expected, rel=1e-3)


def test_a_bound_counts_by_the_chance_of_coming_later(runs):
    x, y, is_bound = np.log(runs.batch), np.log(runs.step.clip(upper=480)), runs.step > 480

    def cost(parameters):
        normal = stats.norm(parameters[0] + parameters[1] * x, math.exp(parameters[2]))
        return -np.where(is_bound, normal.logsf(y), normal.logpdf(y)).sum()

    expected = optimize.minimize(cost, [7, -0.3, -1], method="Nelder-Mead", tol=1e-8).x[:2]
    design = np.stack([np.ones(len(x)), x], 1)
    assert laws.tobit_fit(design, y.to_numpy(), is_bound.to_numpy()).coefficients == pytest.approx(expected, abs=1e-3)
    assert laws.tobit_fit(design, y.to_numpy(), (runs.batch < 32).to_numpy()) is None


def test_the_laws_interval_covers_the_truth_about_nine_times_in_ten():
    covered = pd.DataFrame(map(made_up_grid, range(100)))[["width", "batch"]].astype(float)
    assert 0.85 <= covered.mean().mean() <= 0.97


def test_one_last_point_beyond_the_level_is_only_a_bound():
    values = pd.Series([0, 0, 0, 0, 0, 0, 1], range(10, 80, 10), float)
    assert arrival(values, 0.5, 1) == Arrival(60, is_bound=True)


def test_a_dip_after_a_lasting_stay_does_not_undo_the_arrival():
    values = pd.Series([0, 1, 1, 1, 1, 1, 0, 1], range(10, 90, 10), float)
    assert arrival(values, 0.5, 1) == Arrival(15)


def test_a_late_dip_does_not_make_a_curve_that_began_beyond_the_level_arrive():
    assert arrival(pd.Series([1.0] * 50 + [0] + [1] * 30), 0.5, 1) is None


def test_a_short_stay_counts_only_if_it_lasts_to_the_end():
    assert arrival(pd.Series([0, 0.6, 0.6, 0.45, 0.45]), 0.5, 1, end_counts=True) == Arrival(4, is_bound=True)
    assert not arrival(pd.Series([0, 0.45, 0.45, 0.6, 0.6]), 0.5, 1, end_counts=True).is_bound
