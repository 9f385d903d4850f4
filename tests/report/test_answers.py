"""Each answer of the page follows the records."""

import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from worlds import STEPS, World, arm, made_up

from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.logs.opening import arms_in
from folscope.probes.declared import built_in
from folscope.report import onsets, story, tables, why_answers
from folscope.report.questions import questions
from folscope.report.rule_names import RuleName
from folscope.report.trust import trust_in

RULES = {"MP": RuleName("modus ponens", ""), "MT": RuleName("modus tollens", "")}


def run(seed=0, trained=0.9, held_out=0.1, steps=(200, 900), mistake="wrong name", induction_layer=1, judged=True):
    plain = made_up(World(prefix_matching=(2000, induction_layer)), seed)
    rng, frames = np.random.default_rng(seed), [plain.frame]

    def add(probe, metric, values, **labels):
        columns = {"step": STEPS, "probe": probe, "metric": metric, "value": values, "stderr": 0.01, "n": 100}
        frames.append(pd.DataFrame(columns | labels))

    def rise(step):
        return expit(np.log((STEPS + 1e-9) / step) / 0.1) + rng.normal(0, 0.003, len(STEPS))

    add("roles", "name_loss", 8, set="validation", symbol="first_predicate")
    add("roles", "name_loss", 8 - 6 * rise(2000), set="validation", symbol="repeated_predicate")
    add("circuits", "previous_token", 0.1, layer=0, head=0)
    for name, share in [("conclusions", trained), ("conclusions-held-out", held_out)] if judged else ():
        add("completions", "correct", share, set=name)
        add("completions", "share", share, set=name, symbol="exact")
        add("completions", "share", 1 - share, set=name, symbol=mistake)
    for rule, step in zip(RULES, steps, strict=True) if judged else ():
        add("conclusions", "accuracy", rise(step).clip(0, 1), set="conclusions", rule=rule)
    frame = pd.concat(frames, ignore_index=True).astype({"layer": "Int64", "head": "Int64"})
    return History(plain.name, plain.info, frame, built_in)


@cache
def arm_of(seeds=1, **records):
    return Arm("main", [run(seed, **records) for seed in range(seeds)])


def answer(key, **records):
    arm = arm_of(**records)
    frames = {
        "order": onsets.order(arm),
        "completions": tables.completion_shares(arm),
        "transitions": tables.transitions([arm], ()),
        "controls": tables.controls([arm]),
        "sensitivity": tables.sensitivity(arm) if key == "trust" else pd.DataFrame(),  # which is slow
    }
    return " ".join(next(question.answer for question in questions([arm], frames, RULES) if question.key == key))


@pytest.mark.parametrize(
    ("key", "records", "expected"),
    [
        (
            "logic",
            {},
            "Yes, for the rules that it was trained on. Given the premises, it draws a correct conclusion in 90%",
        ),
        ("logic", {"trained": 0.5}, "In part."),
        ("logic", {"trained": 0.05}, "No."),
        ("logic", {"judged": False}, "Cannot tell"),
        ("rules", {}, "2 of the 2 trained rules. The first: modus ponens (MP) at step 20"),
        ("rules", {"steps": (1e9, 300)}, "Not learned: modus ponens (MP)."),
        ("rules", {"judged": False}, "Cannot tell"),
        ("mistakes", {}, 'is "wrong name", in 10%'),
        ("mistakes", {"mistake": "malformed"}, 'is "malformed"'),
        ("mistakes", {"judged": False}, "Cannot tell"),
        ("heads-at-work", {}, "Head 1.0 is an induction head."),
        ("heads-at-work", {"induction_layer": 0}, "Head 0.0 is an induction head."),
        ("heads-at-work", {"induction_layer": None}, "No head is an induction head"),
        ("beyond", {}, "No, to rules"),
        ("beyond", {"held_out": 0.85}, "Yes, to rules"),
        ("beyond", {"trained": 0.1}, "Cannot tell"),
        ("trust", {}, "It holds only for this run."),
        ("trust", {"seeds": 3}, "Most of the 3 seeds share"),
    ],
)
def test_an_answer_changes_with_the_records(key, records, expected):
    assert expected in answer(key, **records)


def test_transitions_of_several_curves_at_one_step_are_one_event():
    told = story.story(arm_of())
    assert sum("copy predicates" in sentence and "an induction head forms" in sentence for sentence in told) == 1
    assert 3 <= len(told) <= 5 and "90% of the statements of trained rules, and in 10%" in told[-1]


def test_a_sweeps_story_says_which_way_another_arm_moves():
    arms = [arm(World(), range(3)), arm(World(slower=4), range(3), "slower")]
    told = " ".join(story.other_arms(arms, tables.controls(arms)))
    assert float(re.search(r"In slower, .*? comes later \((\S+) times", told)[1]) == pytest.approx(4, rel=0.1)


def of_logs(tmp_path, *seeds):
    paths = [tmp_path / f"{number}.csv" for number in range(len(seeds))]
    for path, curves in zip(paths, seeds, strict=True):
        pd.DataFrame({"step": STEPS} | curves).to_csv(path, index=False)
    return arms_in(paths, built_in)[0][0]


def of_log(tmp_path, **curves):
    return of_logs(tmp_path, curves)


def trust(arm):
    frames = {"transitions": tables.transitions([arm]), "controls": [], "sensitivity": tables.sensitivity(arm)}
    return " ".join(trust_in([arm], frames))


def step_at(place):
    return expit(np.log((STEPS + 1e-9) / place) / 0.1)


def test_the_story_says_when_a_fall_does_not_last(tmp_path):
    assert "later goes back" not in " ".join(story.story(of_log(tmp_path, loss=5 - step_at(50))))
    fall, rise = story.story(of_log(tmp_path, loss=5 - step_at(50) + 2 * step_at(1000)))
    assert "later goes back" in fall and "later goes back" not in rise
    two_fall = of_logs(tmp_path, *[{"loss": 3 - step_at(50)}] * 2, {"loss": 4})
    (told,) = story.story(two_fall)
    assert "in 2 of 3 seeds, loss falls" in told and "goes back" not in told


def test_the_story_counts_the_curves_that_it_does_not_name(tmp_path):
    (told,) = story.story(of_log(tmp_path, **{f"m{place}": step_at(place) for place in (100, 110, 120, 130)}))
    assert "in all, 4 curves" in told


def test_a_curves_range_is_that_of_the_steps_that_are_searched(tmp_path):
    arm = of_log(tmp_path, loss=np.where(STEPS == 0, 11, 5 - step_at(50)))
    assert tables.sensitivity(arm)["range"].item() == pytest.approx(1, abs=0.01)


def test_a_curve_of_one_point_could_hide_any_jump(tmp_path):
    assert "In 1 of the 2 main curves" in trust(of_log(tmp_path, loss=step_at(50), once=np.where(STEPS, np.nan, 1)))


def test_a_curve_that_one_seed_has_is_not_shared_by_most(tmp_path):
    arm = of_logs(tmp_path, {"loss": 1, "accuracy": step_at(50)}, {"loss": 1}, {"loss": 1})
    assert "share 0 transitions. The table has 1 more" in trust(arm)


def test_why_calls_no_transition_unmoved_that_sometimes_does_not_come():
    row = {"group": "MT", "verdict": "unclear", "delay": 214, "low": -30, "high": np.inf, "never": 3, "orders": 5}
    groups = pd.DataFrame([row | {"never_in_placebo": 0}])
    said = why_answers._data(None, SimpleNamespace(groups=groups, trials=pd.DataFrame({"diverged": [True, False]})))
    assert "did not come in 3 of 5 orders" in said and "1 of the branches diverged" in said and "no clear" not in said
