import json
from pathlib import Path

import detector
import numpy as np
import pandas as pd
import pytest
from running import folscope
from scipy.special import expit

from folscope import Curve, open_run, transitions
from folscope.analysis.curves import changes_of_rate, detect_in_parallel
from folscope.analysis.detector.phases import Detection
from folscope.data.worker_pool import pool
from folscope.report.transition_listing import of_curve
from folscope.store.sweep_folder import unpacked
from folscope.training.hyperparameters import TrainConfig

CASES = Path(__file__).with_name("cases")
STEPS = np.unique(np.geomspace(1, 10_000, 120).round())
NOISE = np.random.default_rng(0).normal(0, 0.02, len(STEPS))


def step_at(place, steps=STEPS):
    return expit(np.log(steps / place) / 0.12)


def curve_of(values, **fields):
    return Curve("", "", values if isinstance(values, pd.Series) else pd.Series(values, STEPS), **fields)


def logged(name):
    return curve_of(pd.read_csv(CASES / f"{name}.csv", index_col="step").iloc[:, 0])


def listing(curve):
    return "".join(of_curve("", curve))


def in_file(path):
    return json.loads(folscope("phases", path, "--json").out)


def signed_steps(found):
    return [np.sign(one["change"]) * one["step"] for one in found]


def test_falls_and_rises_are_found_with_their_places_and_sizes():
    found = transitions(STEPS, 6 - 2 * step_at(40) + step_at(1500) + NOISE)
    assert [one.step for one in found] == pytest.approx([40, 1500], rel=0.05)
    assert [one.change for one in found] == pytest.approx([-2, 1], abs=0.1)
    assert all(one.start < one.low < one.step < one.high < one.end for one in found)


def test_the_detector_meets_its_targets_on_a_small_sample():
    rates = detector.rates("fresh", 4)
    assert rates.invented.mean() <= 0.05 and rates.covered.mean() >= 0.8
    assert rates.right[["smoothstep", "ramp", "algebraic"]].mean() >= 0.85


@pytest.mark.parametrize(
    "values",
    [0 * STEPS, np.log(STEPS), STEPS**-0.3, np.where(STEPS[50] == STEPS, 9, 1) + 0.01 * np.sin(STEPS)],
    ids=["flat", "line", "power", "spike"],
)
def test_curves_without_a_transition(values):
    assert transitions(STEPS, values) == []


def test_a_jump_inside_a_gap_gets_the_gap_as_its_interval():
    steps = STEPS[(STEPS < 100) | (STEPS > 400)]
    (found,) = transitions(steps, (steps > 200) + NOISE[: len(steps)] / 2)
    assert found.low < 120 and found.high > 350


def test_a_dense_noisy_curve_at_even_steps():
    steps = np.arange(20_001.0)
    values = 5 - 2 * step_at(3000, steps + 1) + np.random.default_rng(0).normal(0, 0.3, len(steps))
    assert [one.step for one in transitions(steps, values)] == pytest.approx([3000], rel=0.05)


def test_size_leaves_out_the_trend_that_change_includes():
    (found,) = transitions(STEPS, 9 - 0.5 * np.log(STEPS) - 0.6 * step_at(300) + NOISE / 2)
    assert found.size == pytest.approx(-0.6, abs=0.06) and found.change < -1


def test_a_rise_at_the_last_point_is_under_way():
    first, second = transitions(STEPS, step_at(40) + 2 * step_at(10_000) + NOISE)
    assert (first.under_way, second.under_way, second.high) == (False, True, pytest.approx(10_000))


def test_a_change_within_the_points_standard_errors_is_no_transition():
    values = step_at(300) + NOISE
    assert [len(transitions(STEPS, values, error + 0 * STEPS)) for error in (0.3, 0.6)] == [1, 0]


@pytest.mark.parametrize("trend", [-0.3, 0.3])
def test_the_smallest_rise_and_fall_are_found_with_the_trend_or_against_it(trend):
    background = NOISE + trend * np.log(STEPS)
    curve = curve_of(background)

    def times_found(size):
        planted = [transitions(STEPS, background + size * step_at(place)) for place in (10, 70, 500, 3000)]
        return sum(any(one.change * size > 0 for one in found) for found in planted)

    for size in (curve.smallest_rise, -curve.smallest_fall):
        assert times_found(size) == 4 and times_found(size / 4) <= 1
    assert curve.smallest_step == max(curve.smallest_rise, curve.smallest_fall)


def test_the_smallest_step_allows_for_the_points_standard_errors():
    background, errors = NOISE + 0.05 * np.log(STEPS), 0.3 + 0 * STEPS
    rise = curve_of(background, errors=pd.Series(errors, STEPS)).smallest_rise
    assert len(transitions(STEPS, background + rise * step_at(300), errors)) == 1


@pytest.mark.parametrize(("file", "size", "between"), [("early_fall", -6, (20, 30)), ("early_rise", 0.9, (20, 40))])
def test_a_large_change_in_the_first_points_is_found(file, size, between):
    first = logged(file).transitions[0]
    assert between[0] < first.step < between[1] and first.size == pytest.approx(size, rel=0.15)


@pytest.mark.parametrize(("file", "change"), [("early_fall", 4.55 - 10.18), ("early_rise", 0.95 - 0.08)])
def test_without_step_zero_it_is_said_to_be_too_early_to_place(file, change):
    curve = curve_of(logged(file).values.iloc[1:])
    assert curve.early_change == pytest.approx((change, 40))
    assert "by step 40.0, too early to be placed" in listing(curve) and curve.searched[0] > curve.values.index[1]


def test_a_change_that_is_over_by_the_first_point_is_not_passed_over():
    steps = np.arange(0, 600, 20)
    assert curve_of(pd.Series(steps > 0, steps, dtype=float)).early_change == pytest.approx((1, 20))


@pytest.mark.parametrize("mean", [0 * STEPS, -0.3 * np.log(STEPS), step_at(300), step_at(8)])
def test_a_curve_that_starts_at_no_great_speed_has_no_early_change(mean):
    assert curve_of(mean + NOISE).early_change is None


def test_a_saturated_curve_with_dropouts_is_finished():
    (rise,) = logged("saturated").transitions
    assert not rise.under_way and rise.step == pytest.approx(1200, rel=0.1)


def test_a_noisy_rise_that_ends_before_the_log_does_is_mostly_called_finished():
    steps = np.arange(25.0, 2001, 25)
    draws = [np.random.default_rng(seed).normal(expit(np.log(steps / 1400) / 0.06), 0.18) for seed in range(6)]
    assert sum([one.under_way for one in transitions(steps, values)] == [False] for values in draws) >= 4


def test_a_fall_that_pauses_and_goes_on_to_the_end_is_under_way():
    run = open_run(unpacked(Path(__file__).parents[3] / "results/paper-start.zip") / "main-seed0")
    assert [one.under_way for one in run.transitions("validation/normalised_loss/)")] == [True]


def test_fractions_of_an_epoch_keep_their_digits():
    assert "step 0.12 (90% interval 0.11" in listing(curve_of(pd.Series(step_at(1200), STEPS / 10_000)))


def test_a_transition_that_is_under_way_is_given_no_interval():
    finished, unfinished = listing(curve_of(step_at(40) + 2 * step_at(10_000) + NOISE)).splitlines()[1:3]
    assert "90% interval" in finished
    assert "interval" not in unfinished and "still under way" in unfinished


def test_the_interval_of_an_accuracy_allows_for_having_few_examples():
    accuracy = expit(np.log(STEPS / 300) / 0.3)
    (rise,) = transitions(STEPS, accuracy, np.sqrt(accuracy * (1 - accuracy) / 20))
    error_of_median = 2 * 0.3 / np.sqrt(20)  # of 20 logistic draws
    assert np.log(rise.high / rise.low) >= 2 * 1.645 * error_of_median


@pytest.mark.parametrize(("schedule", "corners"), [("cosine", [300]), ("constant", [300, 2000])])
def test_the_corners_of_a_learning_rate_are_its_changes(schedule, corners):
    config = TrainConfig(steps=4000, warmup=300, schedule=schedule)
    rate = pd.Series({step: config.rate_at(step) for step in range(1, 4001)})
    assert [event.step for event in changes_of_rate(rate)] == pytest.approx(corners, abs=2)


def test_a_transition_at_a_drop_of_the_rate_is_marked(tmp_path):
    log = pd.DataFrame(
        {"step": STEPS, "loss": 5 - step_at(30) - step_at(1100) + NOISE, "lr": np.where(STEPS < 1000, 1, 0.1)}
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    assert [len(one["coincides"]) for one in in_file(tmp_path / "log.csv")["loss"]] == [0, 1]


def test_one_lopsided_rise_is_one():
    (found,) = in_file(CASES / "one-lopsided-rise-called-a-staircase.csv")["accuracy"]
    assert 1000 < found["step"] < 4000 and found["change"] > 0.5


def test_two_falls_with_a_short_plateau_are_two():
    for found in in_file(CASES / "two-falls-merged-into-one-on-the-plateau.csv").values():
        assert signed_steps(found) == pytest.approx([-60, -600], rel=0.25)


def test_an_unsteady_rise_is_found_before_its_collapse():
    found = in_file(CASES / "unsteady-rise-missed-before-collapse.csv")["accuracy"]
    assert signed_steps(found) == pytest.approx([3000, -10_000], rel=0.15)
    assert all(abs(one["change"]) < 1.05 for one in found)


def test_pythia_rises_once_and_only_its_smallest_models_decline(data):
    found = in_file(data / "curves/pythia-sciq.csv")
    assert [sum(one["change"] > 0 for one in column) for column in found.values()] == [1] * 8
    declining = {name for name, column in found.items() if len(column) > 1}
    assert {"pythia-70m-deduped"} <= declining <= {"pythia-70m-deduped", "pythia-160m-deduped"}


def test_a_smooth_fall_in_a_real_log_has_no_transition(data):
    assert [one for one in in_file(data / "curves/nanogpt-muon.log")["val_loss"] if one["step"] < 4000] == []
    assert set(in_file(data / "curves/llmc-adamw.log")) == {"tel", "trl"}


def test_bounding_the_sensitivity_gives_what_trying_every_candidate_does(monkeypatch):
    curves = [NOISE, 5 * NOISE - np.log(STEPS) / 10, NOISE + step_at(300)]
    bounded = [Detection(STEPS, values).sensitivity for values in curves]
    monkeypatch.setattr("folscope.analysis.detector.sensitivity._LIKELIEST", slice(None))
    np.testing.assert_allclose(bounded, [Detection(STEPS, values).sensitivity for values in curves])


def test_workers_find_what_one_process_does():
    series = [pd.Series(NOISE + step_at(place), STEPS) for place in (30, 900)] + [pd.Series(NOISE[:5], STEPS[:5])]
    here, there = ([Curve("loss", "loss", values) for values in series] for _ in range(2))
    detect_in_parallel(there, pool(2), with_sensitivity=True)
    assert all("_detection" in vars(curve) for curve in there)
    assert [list(of_curve("loss", curve)) for curve in there] == [list(of_curve("loss", curve)) for curve in here]


@pytest.mark.parametrize(("unit", "size"), [("share", "any size"), ("", "up to 1")])
def test_an_accuracy_is_never_said_to_need_a_rise_of_over_one(unit, size):
    steps = np.geomspace(60, 8000, 14)
    accuracy = pd.Series(np.random.default_rng(0).uniform(0.2, 0.8, 14), steps)
    assert 1 < curve_of(accuracy, unit="nats").smallest_rise < np.inf
    assert f"a rise or a fall of {size} could have been missed" in listing(curve_of(accuracy, unit=unit))


SORTING_STEPS = np.r_[
    np.geomspace(10, 68, 16).round(), 77, 87, 99, 112, 127, 144, 164, 186, 211, 240, 273, 310, 352, 400
]


def test_one_lucky_measurement_does_not_split_a_steady_climb():
    """As in the tutorial, on 200 problems: a first rise to a third, a plateau, and one climb to the last step."""
    accuracy = np.r_[np.zeros(17), 0.09, 0.315, 0.37, 0.3, 0.32, 0.355, 0.415, 0.525, 0.53, 0.635, 0.795, 0.905, 0.945]
    found = transitions(SORTING_STEPS, accuracy, np.sqrt(accuracy * (1 - accuracy) / 199))
    assert [one.step > 144 for one in found] == [False, True]


def test_a_transition_moves_no_further_than_its_curve():
    accuracy = np.r_[np.zeros(17), 0.03, 0.03, 0.1, 0.1, 0.2, 0.3, 0.5, 0.6, 0.8, 0.9, 0.97, 1, 1]
    ramp = np.clip(np.log(STEPS / 300), 0, 1)
    assert [one.change <= 1 for one in transitions(SORTING_STEPS, accuracy) + transitions(STEPS, ramp)] == [True] * 2
