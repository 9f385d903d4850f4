"""Each answer of the page follows the records."""

from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from worlds import STEPS, World, arm, made_up

from folscope.analysis import tables
from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.analysis.logs.opening import arms_in
from folscope.report import story, why_answers
from folscope.report.chapters import Additions
from folscope.report.story import trust_in
from folscope.report.timeline import timeline, without_transitions
from folscope.study.page import conclusions, corpus_page, heads_at_work, learning_order

RULES = {"MP": "modus ponens (MP)", "MT": "modus tollens (MT)"}
TWO_RULES = {"held_out": (1, 0.85, 0, 0, 0, 0, 0), "expected": False}


def run(
    seed=0,
    trained=0.9,
    held_out=(0.1,) * 7,
    expected=True,
    steps=(200, 900),
    mistake="wrong name",
    induction_layer=1,
    judged=True,
    seen=(("MP", 1), ("MT", 1)),
):
    """`held_out` has each rule's share of correct conclusions. They are all the `expected` one, or none is."""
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
    by_set = {
        "conclusions": dict.fromkeys(RULES, trained),
        "conclusions-held-out": dict(zip("ABCDEFG", held_out, strict=True)),
    }
    for name, by_rule in by_set.items() if judged else ():
        share, whole = np.mean(list(by_rule.values())), {"set": name, "n": 20 * len(by_rule)}
        is_exact = expected or name == "conclusions"
        add("accuracy", "accuracy", share, **whole)
        add("accuracy", "share", share * is_exact, **whole, symbol="exact")
        add("accuracy", "share", 1 - share, **whole, symbol=mistake)
        for rule, of_rule in by_rule.items():
            learning = rise(dict(zip(RULES, steps, strict=True))[rule]).clip(0, 1).round(1) if rule in RULES else 1
            add("accuracy", "accuracy", of_rule * learning, set=name, rule=rule, n=20)
    frame = pd.concat(frames, ignore_index=True).astype({"layer": "Int64", "head": "Int64"})
    return History(plain.name, plain.info.model_copy(update={"first_seen": seen and dict(seen)}), frame)


def timeline_of(arm, **additions):
    return timeline(arm, [], Additions(**additions))


@cache
def arm_of(seeds=1, **records):
    return Arm("main", [run(seed, **records) for seed in range(seeds)])


def answer(key, **records):
    arm = arm_of(**records)
    shares = conclusions.Conclusions(arm)
    answers = {  # each alone, since the detector is slow
        "logic": lambda: conclusions.on_logic(shares),
        "rules": lambda: learning_order.chapter(shares, RULES, {}).answer,
        "mistakes": lambda: conclusions.on_mistakes(shares),
        "heads-at-work": lambda: heads_at_work.chapter(arm).answer,
        "beyond": lambda: conclusions.on_generalisation(shares),
        "trust": lambda: trust_in(arm, {"transitions": tables.transitions([arm]), "sensitivity": []}),
    }
    return " ".join(answers[key]())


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
        ("rules", {}, "2 of the 2 trained rules, and 0 of the 7 held-out ones."),
        ("rules", {"steps": (1e9, 300)}, "1 of the 2 trained rules"),
        ("mistakes", {}, 'is "wrong name", in 10%'),
        ("mistakes", {"mistake": "malformed"}, 'is "malformed"'),
        ("heads-at-work", {}, "Head 1.0 is an induction head."),
        ("heads-at-work", {"induction_layer": 0}, "Head 0.0 is an induction head."),
        ("heads-at-work", {"induction_layer": None}, "No head is an induction head"),
        ("beyond", {}, "No, to rules"),
        ("beyond", {"held_out": (0.85,) * 7}, "Yes, to rules"),
        ("beyond", {"held_out": (0.85,) * 7, "expected": False}, "No, to rules"),
        ("beyond", {"held_out": (1, 1, 0, 0, 0, 0, 0)}, "Cannot tell from so few"),
        ("beyond", TWO_RULES, "26% (37 of 140; 90% interval 4 to 64%, over 7 rules)"),
        ("beyond", TWO_RULES, "The held-out rule's own conclusion is 0 of those 37."),
        ("rules", {"seen": (("MP", 1),)}, "1 of the 1 trained rules, and 1 of the 1 that training never showed it"),
        ("rules", {"seen": (("MP", 1), ("MT", 10_001))}, "1 of the 1 trained rules"),
        ("rules", {"seen": None}, "2 of the 2 rules of the corpus"),
        ("logic", {"seen": (("MP", 1),)}, "90% (18 of 20; 90% interval 72 to 98%) of the statements of trained rules"),
        ("mistakes", {"seen": (("MP", 1),)}, "On the corpus's rules"),
        ("beyond", {"trained": 0.1}, "Cannot tell"),
        ("trust", {}, "These results come from only one seed."),
        ("trust", {"seeds": 3}, "Most of the 3 seeds share"),
    ],
)
def test_an_answer_changes_with_the_records(key, records, expected):
    assert expected in answer(key, **records)


@pytest.mark.parametrize("key", ["logic", "rules", "mistakes"])
def test_a_question_that_was_not_measured_gets_no_answer(key):
    assert answer(key, judged=False) == ""


def test_the_table_of_rules_says_when_each_was_learned():
    (table,) = learning_order.chapter(conclusions.Conclusions(arm_of(steps=(1e9, 300))), RULES, {}).tables
    steps = {title: step for title, _, step, _ in table.rows}
    assert steps[RULES["MP"]] == "not learned"
    assert float(steps[RULES["MT"]].split()[0]) == pytest.approx(300, rel=0.1)


def test_the_table_of_held_out_rules_shows_which_make_up_their_share():
    (table,) = conclusions.table_of_held_out_rules(conclusions.Conclusions(arm_of(**TWO_RULES)), {})
    assert {rule: share.hits for rule, share in table.rows if share.hits} == {"A": 20, "B": 17}


@pytest.mark.parametrize("layer", [0, 1])
def test_the_table_of_heads_begins_with_the_induction_head(layer):
    (table,) = heads_at_work.chapter(arm_of(induction_layer=layer)).tables
    assert table.rows[0][0] == f"{layer}.0" and float(table.rows[0][1]) > 0.2 > float(table.rows[1][1])


def test_a_share_counts_the_seeds_that_stopped_short():
    main = Arm("main", arm_of(seeds=3).runs[:2], stopped=arm_of(seeds=3).runs[2:])
    assert "(72 of 80 in 2 of 3 seeds;" in " ".join(conclusions.on_logic(conclusions.Conclusions(main)))


def test_the_timeline_names_the_skills_and_dates_each_once():
    rows = timeline_of(arm_of(), skills=partial(corpus_page._skills, conclusions.TRAINED))
    for skill in ("copy predicates", "an induction head forms"):
        assert [row.step for row in rows if skill in row.label] == [pytest.approx(2000, rel=0.1)]


def test_the_table_of_controls_says_which_way_another_arm_moves():
    controls = tables.controls([arm(World(), range(3)), arm(World(slower=4), range(3), "slower")])
    assert controls.ratio[controls.verdict == "later"].iloc[0] == pytest.approx(4, rel=0.1)


def of_logs(tmp_path, *seeds):
    paths = [tmp_path / f"{number}.csv" for number in range(len(seeds))]
    for path, curves in zip(paths, seeds, strict=True):
        pd.DataFrame({"step": STEPS} | curves).to_csv(path, index=False)
    return arms_in(paths)[0][0]


def of_log(tmp_path, **curves):
    return of_logs(tmp_path, curves)


def trust(arm):
    frames = {"transitions": tables.transitions([arm]), "sensitivity": tables.sensitivity(arm)}
    return " ".join(trust_in(arm, frames))


def step_at(place):
    return expit(np.log((STEPS + 1e-9) / place) / 0.1)


def test_the_timeline_says_when_a_fall_does_not_last(tmp_path):
    assert [row.remarks for row in timeline_of(of_log(tmp_path, loss=5 - step_at(50)))] == [""]
    fall, rise = timeline_of(of_log(tmp_path, loss=5 - step_at(50) + 2 * step_at(1000)))
    assert "later reverses" in fall.remarks and "later reverses" not in rise.remarks
    (row,) = timeline_of(of_logs(tmp_path, *[{"loss": 3 - step_at(50)}] * 2, {"loss": 4}))
    assert row.label.startswith("loss falls") and row.remarks == "in 2 of 3 seeds"


def test_a_full_timeline_keeps_the_largest_transitions_in_the_order_of_their_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("folscope.report.timeline.MOST_ROWS", 2)
    rows = timeline_of(of_log(tmp_path, a=step_at(348), b=0.2 * step_at(30) + step_at(1500)))
    assert [row.step for row in rows] == pytest.approx([348, 1500], rel=0.1)
    assert all(row.low <= row.step <= row.high for row in rows)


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


def test_a_control_that_falls_at_that_step_between_other_values_is_counted_in_both_ways(tmp_path):
    main, control = (
        Arm(name, of_logs(tmp_path, *[{"loss": top - step_at(50)}] * 3).runs) for name, top in [("a", 2), ("b", 9)]
    )
    (row,) = tables.controls([main, control]).itertuples()
    own = tables.transitions([main, control]).query("arm == 'b'")
    assert (row.seeds_with_it, row.seeds_near, own.seeds_with_it.item()) == (0, 3, 3)


def test_a_transition_that_is_under_way_has_no_confidence_interval(tmp_path):
    log = of_log(tmp_path, ended=step_at(50), going=np.log(np.maximum(STEPS, 3000) / 3000))
    kinds = tables.transitions([log]).set_index("curve").interval.to_dict()
    assert kinds == {"ended": "90% CI", "going": "none: under way"}


def test_a_logs_page_opens_with_its_largest_fall_however_early_and_with_what_was_read(tmp_path):
    log = of_log(tmp_path, norm=1, lr=0.1, loss=2 + 8 * np.exp(-STEPS / 2) - 0.5 * step_at(500))
    (name, words), (other, _) = story.main_changes([log])
    assert (name, other) == ("loss", "norm") and words.startswith("It goes from 10 at step 0 to 1.5 at step 10,000.")
    assert float(words.partition("a fall of ")[2].partition(",")[0]) > 4
    assert 'read "norm", "lr", "loss" against "step"' in story.opening(log, "")


def test_too_few_steps_is_said_only_of_the_curves_that_have_too_few(tmp_path):
    assert without_transitions(of_log(tmp_path, once=np.where(STEPS, np.nan, 1))).endswith("transitions in once.")
    assert "share 1 transition, in loss." in trust(of_logs(tmp_path, *[{"loss": step_at(50)}] * 3))
