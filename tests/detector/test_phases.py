import json
from pathlib import Path

import detector
import numpy as np
import pandas as pd
import pytest
from running import folscope
from scipy.special import expit

from folscope import Curve, transitions
from folscope.analysis.events import changes_of_rate
from folscope.training.hyperparameters import TrainConfig

CASES = Path(__file__).with_name("cases")
STEPS = np.unique(np.geomspace(1, 10_000, 120).round())
NOISE = np.random.default_rng(0).normal(0, 0.02, len(STEPS))


def step_at(place, steps=STEPS):
    return expit(np.log(steps / place) / 0.12)


def in_file(path):
    return json.loads(folscope("phases", path, "--json").out)


def signed_steps(found):
    return [np.sign(one["change"]) * one["step"] for one in found]


def test_falls_and_rises_are_found_with_their_places_and_sizes():
    found = transitions(STEPS, 6 - 2 * step_at(40) + step_at(1500) + NOISE)
    assert [one.step for one in found] == pytest.approx([40, 1500], rel=0.05)
    assert [one.change for one in found] == pytest.approx([-2, 1], abs=0.1)
    for step, low, high, _, start, end, _ in found:  # as the first release's unpack
        assert start < low < step < high < end


def test_the_detector_meets_its_targets_on_a_small_sample():
    rates = detector.rates("fresh", 12)
    assert rates.invented.mean() <= 0.03 and rates.covered.mean() >= 0.8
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


def test_the_smallest_step_parts_those_that_are_found_from_those_that_are_not():
    background = NOISE - 0.05 * np.log(STEPS)
    size = Curve("", "", pd.Series(background, STEPS)).smallest_step
    places = np.geomspace(10, 3000, 8)
    found = [
        [bool(transitions(STEPS, background - factor * size * step_at(place))) for place in places]
        for factor in (0.3, 1)
    ]
    assert sum(found[0]) <= 2 and sum(found[1]) >= 7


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
