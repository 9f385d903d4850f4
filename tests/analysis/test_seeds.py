from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from worlds import NEVER, World, arm, cut_short, made_up

from folscope.analysis import evidence, seeds, tables
from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import half_way
from folscope.analysis.goals import costs_of
from folscope.analysis.history import History
from folscope.analysis.laws import law_of
from folscope.analysis.shares import learning_step
from folscope.analysis.verdicts import Experiment
from folscope.report.comparisons import goal_in_words
from folscope.store.sweep_folder import Goal, LawChoice
from folscope.study.claims import onsets

HELD_OUT = "held-out/normalised_loss"


def test_the_intervals_are_the_textbooks():
    these, those = [1.0, 1.4, 0.7, 1.2], [0.2, 0.9, 0.1]
    assert evidence.of_mean(these, 0)[1:3] == pytest.approx(tuple(stats.ttest_1samp(these, 0).confidence_interval(0.9)))
    welch = stats.ttest_ind(these, those, equal_var=False).confidence_interval(0.9)
    assert evidence.of_difference(dict(enumerate(these)), dict(enumerate(those, 9)))[1:3] == pytest.approx(tuple(welch))
    paired = stats.ttest_rel(these[:3], those).confidence_interval(0.9)
    assert evidence.of_difference(dict(enumerate(these)), dict(enumerate(those)))[1:3] == pytest.approx(tuple(paired))
    assert evidence.of_share([True] * 4 + [False])[1:3] == pytest.approx(
        tuple(stats.binomtest(4, 5).proportion_ci(0.9))
    )
    worst, best = (stats.binomtest(hits, 6).proportion_ci(0.9) for hits in (4, 5))
    assert evidence.of_share([True] * 4 + [False, None])[1:3] == pytest.approx((worst.low, best.high))


def test_transitions_are_matched_between_seeds_and_followed_across_arms():
    without = World(held_out_rises=())
    main = Arm("main", [made_up(World(), seed) for seed in range(4)] + [made_up(without, 4)])
    found = seeds.matched(main, HELD_OUT)
    assert [one.step for one in found] == pytest.approx([15, 60, 500], rel=0.08)
    assert [len(one.members) for one in found] == [5, 5, 4]
    slower = seeds.shift(found[0], arm(World(slower=4), range(3)))
    assert slower.verdict == "later" and np.exp(slower.log_ratio.effect) == pytest.approx(4, rel=0.03)
    assert seeds.shift(found[1], arm(World(source="prose"), range(3))).verdict == "unmoved"
    assert [seeds.shift(found[2], arm(without, range(count))).verdict for count in (4, 5)] == ["unclear", "absent"]


def test_a_seed_without_a_result_counts_against_each_end_of_a_means_interval():
    assert evidence.of_mean([1, 1.1, 1.2, 1.3, None], 0)[1:3] == (-np.inf, np.inf)
    nine = list(range(1, 10))
    lowest, highest = (stats.quantile_test([*nine, lost]).confidence_interval(0.9) for lost in (-99, 99))
    found = evidence.of_mean([*nine, None], 0)
    assert (found.low, found.high, found.verdict) == (lowest.low, highest.high, "supported")
    assert (found.seeds, found.silent) == (9, 1)
    unpaired = evidence.of_difference({0: 5, 1: 5.1, 2: 5.2, 3: None}, {7: 0, 8: 0.1, 9: 0.2})
    assert (unpaired.verdict, unpaired.silent) == ("inconclusive", 1)


@pytest.mark.parametrize(("slower", "verdict"), [(1, "unclear"), (0.5, "unclear"), (3, "later")])
def test_a_seed_that_never_has_the_transition_is_censored_in_a_shift(slower, verdict):
    """Left out, the two seeds would make these arms "unmoved" and "earlier"."""
    world = World(dyck_falls=(500,))
    (fall,) = seeds.in_most_seeds(arm(world), "dyck-1/loss")
    never = [made_up(World(dyck_falls=(NEVER,)), seed) for seed in (3, 4)]
    found = seeds.shift(fall, Arm("other", [*arm(replace(world, slower=slower), range(3)).runs, *never]))
    assert (found.verdict, found.log_ratio.high) == (verdict, np.inf)
    assert (found.log_ratio.seeds, found.log_ratio.silent) == (5, 0)


def test_a_seed_that_diverged_counts_in_a_transition_and_its_shift():
    world = World(dyck_falls=(500,))
    damaged = Arm("other", arm(world, range(4)).runs, [cut_short(made_up(world, 4), 5)])
    (fall,) = seeds.in_most_seeds(damaged, "dyck-1/loss")
    assert (len(fall.members), fall.seeds) == (4, 5)
    found = seeds.shift(fall, arm(world))
    assert (found.verdict, found.log_ratio.low) == ("unclear", -np.inf)


def test_a_seed_that_diverged_is_a_bound_in_a_goal_and_in_a_law():
    def at_batch(batch, lost):
        runs = arm(World(slower=1 / batch), range(4)).runs
        return Arm(f"batch{batch}", runs[: 4 - lost], [cut_short(run, 20) for run in runs[4 - lost :]])

    arms = [at_batch(1, lost=0), at_batch(2, lost=1)]
    costs = costs_of(arms, Goal(curve="dyck-1/loss", level=4.5)).arms.iloc[1]
    assert (costs.arrived, costs.seeds, costs.high) == (3, 4, np.inf)
    grid = {"batch1": {"batch": 1}, "batch2": {"batch": 2}}
    assert law_of(arms, grid, LawChoice(curve="dyck-1/loss", level=4.5)).runs.is_bound.tolist() == [False] * 7 + [True]


@pytest.mark.parametrize("count", [2, 3])
def test_a_ratio_is_called_a_bound_if_either_arm_has_a_run_that_never_reached_the_goal(count):
    whole = Arm("whole", arm(World(), range(count)).runs)
    short = Arm("short", whole.runs[:-1], [cut_short(whole.runs[-1], 20)])
    goal = Goal(curve="dyck-1/loss", level=4.5)
    assert "short needs at least" in goal_in_words(costs_of([whole, short], goal))[1]
    assert "whole needs at most" in goal_in_words(costs_of([short, whole], goal))[1]


@pytest.mark.parametrize(("curve", "level"), [("dyck-1/loss", 4.5), ("circuits/ov_positivity", 0.45)])
def test_a_seed_whose_curve_is_never_a_number_has_not_arrived(curve, level):
    first, lost, last = arm(World(), range(3)).runs
    frame = lost.frame.assign(value=lost.frame.value.where(lost.frame.probe == "train"))
    arms = [Arm("one", [first, History(lost.name, lost.info, frame), last])]
    goal = costs_of(arms, Goal(curve=curve, level=level))
    law = law_of(arms, {"one": {"batch": 1}}, LawChoice(curve=curve, level=level))
    for runs in (goal.runs, law.runs):
        assert runs.is_bound.tolist() == [False, True, False] and runs.step[1] == 10_000


def test_a_transition_is_absent_only_from_an_arm_that_could_have_shown_it():
    third = seeds.in_most_seeds(arm(World(), [0]), "dyck-1/loss")[2]
    assert third.step == pytest.approx(500, rel=0.1)
    without = World(dyck_falls=(15, 60))
    verdicts = [
        seeds.shift(third, arm(world, [0] * 5)).verdict
        for world in (without, replace(without, stop_at=130), replace(without, dyck_noise=1))
    ]
    assert verdicts == ["absent", "unclear", "unclear"]


def test_a_step_in_a_heads_score_is_a_transition_only_if_it_is_large_enough_to_matter():
    run = made_up(World())

    def transitions(scale):
        scaled = History("scaled", run.info, run.frame.assign(value=scale * run.frame.value))
        return [round(found.change / scale, 1) for found in scaled.curve("circuits/prefix_matching").transitions]

    assert (transitions(0.1), transitions(0.001)) == ([0.9], [])


def test_runs_under_one_seed_all_count_in_a_difference():
    main = [made_up(World(dyck_shift=shift)) for shift in (0, 0, 0, 4)]
    found = Experiment(main, [arm(World(dyck_shift=2), [0] * 4, "other")]).difference(
        lambda run: run.curve("dyck-1/loss").last, "other"
    )
    assert (found.effect, found.seeds) == (pytest.approx(1), 4)


def test_a_transition_that_is_still_under_way_is_never_called_unmoved():
    stopped = arm(World(stop_at=60), range(3))
    (last,) = [one for one in seeds.in_most_seeds(stopped, HELD_OUT) if one.under_way]
    assert seeds.shift(last, stopped).verdict == "unclear" and seeds.shift(last, stopped).under_way


def test_a_row_of_controls_is_adjusted_for_its_arms():
    main, slower = arm(World(), range(3)), arm(World(slower=4), range(3, 6), "slower")
    alone, among_four = (tables.controls([main, *[slower] * count]).iloc[0] for count in (1, 4))
    assert alone.ratio == among_four.ratio and np.log(among_four.high / among_four.low) > 1.4 * np.log(
        alone.high / alone.low
    )


def test_half_way_and_onset_are_where_they_were_planted():
    run = made_up(World())
    assert half_way(run.curve("validation/normalised_loss/∧").values) == pytest.approx(200, rel=0.08)
    assert onsets.onset(run, "ov_positivity") == pytest.approx(55, rel=0.15)


def test_a_top_head_that_was_as_high_untrained_is_no_circuit():
    run = made_up(World(copying=(1e-12, 0)))
    assert run.curve("circuits/ov_positivity").values.min() > 0.8
    assert len(onsets.heads_with(run, "ov_positivity")) < len(
        onsets.heads_with(made_up(World(copying=(1, 0))), "ov_positivity")
    )


@pytest.mark.parametrize("examples", [10, 20])
def test_a_learning_steps_interval_covers_the_truth_and_a_rule_can_be_not_learned(examples):
    """Each example is learned at a step of its own, and the same ones are tested at every step."""
    rng, steps = np.random.default_rng(0), np.geomspace(1, 100_000, 1000)
    covered = []
    for truth in np.exp(rng.uniform(5, 7, 300)):
        accuracy = (truth * np.exp(rng.normal(0, 0.6, (examples, 1))) < steps).mean(0)
        learned = learning_step(pd.Series(accuracy, steps), examples)
        covered.append(learned.low <= truth <= learned.high)
        assert learned.low <= learned.step <= learned.high < 30 * learned.low
    assert np.mean(covered) >= 0.9
    assert learning_step(pd.Series(np.linspace(0, 0.5, 1000), steps), 10) is None
