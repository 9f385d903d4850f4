"""Each kind of page opens with its own answer, which leads to its figure."""

import html
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from recorded import STEPS, history, ramp
from running import folscope

from folscope.analysis import standings
from folscope.analysis.arms import Arm
from folscope.analysis.evidence import of_mean, of_share
from folscope.analysis.logs.opening import arms_in
from folscope.analysis.shares import counted_share
from folscope.analysis.verdicts import judge
from folscope.probes import accuracy, ladders, pass_at_k
from folscope.report import comparisons
from folscope.report.chapters import Additions, ClaimSection
from folscope.report.declared_figures import declared_figure
from folscope.report.declared_sections import declared_section
from folscope.report.differences import differences
from folscope.report.exploring import library
from folscope.report.figure import baselines_of
from folscope.report.page import write_report
from folscope.store.report_folder import ReportFolder

DECLARATIONS = {probe.name: probe.declaration for probe in (accuracy.PROBE, ladders.PROBE, pass_at_k.PROBE)}
FLAT = np.ones(len(STEPS))


def arm(name="main", rungs=(), tries=(), nearest=0.07, trained=4, seen_long=0, left_out=0.0):
    """`seen_long` of its 50 trained problems are longer than any new one."""
    test, seen = {"set": "test"}, {"set": "seen"}
    records = [
        ("accuracy", "accuracy", ramp(500, 0.8), test | {"n": 100}),
        ("accuracy", "accuracy", ramp(100), seen | {"n": 50}),
        ("accuracy", "accuracy", ramp(500, 0.8), test | {"symbol": "length 2", "n": 100}),
        ("accuracy", "accuracy", ramp(100), seen | {"symbol": "length 2", "n": 50 - seen_long}),
        *[("accuracy", "accuracy", ramp(100), seen | {"symbol": "length 4", "n": seen_long})] * (seen_long > 0),
        ("accuracy", "accuracy", ramp(200), test | {"symbol": "rule MT", "n": 50}),
        ("accuracy", "accuracy", ramp(500, 0.6), test | {"symbol": "rule MP", "n": 50}),
        ("accuracy", "first_word_accuracy", ramp(0), test | {"n": 50}),
        ("accuracy-baseline", "nearest_accuracy", [nearest], test),
    ]
    for probe in ("accuracy-baseline", "ladders-baseline"):
        records += [
            (probe, f"trained_{end}", [at], {"symbol": "length"}) for end, at in [("low", 1), ("high", trained)]
        ]
    for rung, share in dict(rungs).items():
        where = {"set": "ladder", "symbol": f"length {rung}", "n": 100}
        records += [("ladders", "exact_match", share * FLAT, where)]
        records += [("ladders-baseline", "left_out", [left_out * (rung == 16)], where)]
    for k, share in dict(tries).items():
        records += [("pass_at_k", f"pass@{k}", share * FLAT, test | {"n": 100})]
        records += [("pass_at_k", f"pass@{k}", share / 2 * FLAT, test | {"symbol": "length 9", "n": 50})]
        for size in (8, 9):  # a finer tag, which grows with the length
            records += [("pass_at_k", f"pass@{k}", share * FLAT, test | {"symbol": f"depth {size}", "n": 25})]
    records += [("accuracy-baseline", "trained_high", [4], {"symbol": "depth"})]
    return Arm(name, [history(records, DECLARATIONS)])


def page_of(arms, folder, **additions):
    return write_report(arms, "run", ReportFolder(folder, is_live=True), Additions(**additions)).read_text("utf-8")


def findings_of(page):
    """The text of each, by the figure that it links to."""
    top = page.partition('<ul class="findings">')[2].partition("</ul>")[0]
    found = re.findall(r'<li>(.*?)<a href="#([\w-]+)">', top, re.DOTALL)
    assert all(f'id="{anchor}"' in page for _, anchor in found)
    return {anchor: " ".join(html.unescape(re.sub("<[^>]*>", " ", text)).split()) for text, anchor in found}


def test_a_run_opens_with_its_accuracy_at_a_step_and_with_its_reach(tmp_path):
    page = page_of([arm(rungs={4: 1, 8: 0.7, 16: 0.2, 32: 0.6}, left_out=0.25)], tmp_path)
    findings = findings_of(page)
    assert "At step 1,000, accuracy on new problems is 80% (80 of 100;" in findings["accuracy"]
    assert "Trained on length up to 4, it solves 70% at 8 and 20% at 16. Up to 25% of" in findings["reach"]
    assert "25% at length 16." in page and "Final accuracy" not in page


@pytest.mark.parametrize(("seen_long", "is_said"), [(20, True), (2, False)])
def test_new_problems_are_called_smaller_only_beyond_chance(seen_long, is_said):
    said = " ".join(standings.mismatch_in_words(arm(seen_long=seen_long), "test/accuracy", "seen/accuracy"))
    sizes = "up to 2 in the new ones, and beyond that in 40% of the trained ones"
    assert ("are smaller" in said and sizes in said) == is_said
    assert bool(said) == is_said


def test_a_sweep_opens_with_its_arms_and_names_the_one_that_later_chapters_describe(tmp_path):
    arms = [
        arm("plain", {4: 1, 8: 0.3, 16: 0}),
        arm("stick", {4: 1, 8: 0.9, 16: 0.1}),
        arm("longer", {4: 1, 8: 0.85, 16: 0.9}, trained=16),
    ]
    page = page_of(arms, tmp_path)
    findings = findings_of(page)
    assert list(findings) == ["reach", "accuracy-by-arm"]
    assert (
        "At length 8, after training on up to 4: stick 90%, longer (trained up to 16) 85%, plain 30%. The 90% CI of "
        "stick overlaps that of longer (trained up to 16), and lies above the rest, though with fewer than 3 seeds"
    ) in findings["reach"]
    assert 'Does it solve new problems? <span class="quiet">in plain</span>' in page
    table = pd.read_csv(tmp_path / "tables/reach.csv")
    assert table.query("arm == 'stick'").hits.tolist() == [100, 90, 10]


def test_the_ladders_are_read_by_the_judge_only_if_every_arm_has_its_ruling():
    where = {"set": "ladder", "symbol": "length 8", "n": 100}
    records = [("ladders", metric, share * FLAT, where) for metric, share in [("accuracy", 0.9), ("exact_match", 0.2)]]
    judged = Arm("judged", [history(records, DECLARATIONS)])
    for arms, share in [([judged], 0.9), ([judged, arm(rungs={8: 0.5})], 0.2)]:
        assert standings.ladders_of(arms)["length"]["judged"].rungs[8].share == share


def test_arms_whose_intervals_overlap_are_not_told_apart():
    shares = {name: counted_share([hits] * 3, [100] * 3) for name, hits in [("a", 50), ("b", 55)]}
    assert standings.ranking(shares) == "b 55%, a 50%. No arm is clearly ahead: the 90% CI of b overlaps every other."


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize(("hits", "start"), [(90, "It seems to:"), (10, "It seems to harm:")])
def test_a_gain_or_loss_from_attempts_in_few_seeds_may_be_luck(seeds, hits, start):
    shares = {name: counted_share([n] * seeds, [100] * seeds) for name, n in [("own", hits), ("taught", 50)]}
    _, verdict = standings.gain_in_words(shares, "own", ["taught"])
    assert verdict.startswith(start) and ("may be luck" in verdict) == (seeds == 1)


def test_pass_at_k_is_drawn_against_k_for_each_arm_and_beyond_the_trained_size():
    chapter = comparisons.tries_chapter([arm("a", tries={1: 0.2, 8: 0.6}), arm("b", tries={1: 0.5, 8: 0.56})])
    whole, beyond = chapter.figures[0].panels
    assert {name: line.value.to_dict() for name, line in whole.lines.items()} == {
        "a": {1: 0.2, 8: 0.6},
        "b": {1: 0.5, 8: 0.56},
    }
    assert beyond.title == "length 9 (trained up to 4)" and beyond.lines["a"].value.tolist() == [0.1, 0.3]
    assert "pass@1: b 50%, a 20%." in chapter.answer[0] and "pass@8: a 60%, b 56%." in chapter.answer[1]


def test_arms_are_told_apart_by_their_attempts_or_else_by_their_settings():
    results = Path(__file__).parents[2] / "results"
    arms = arms_in([results / "self-training.zip"])[0]
    taught = differences(arms)
    assert taught["from-500"].startswith("500 steps of corpus, then 250 steps of expert iteration on its own attempts")
    assert taught["imitation"].startswith("3,500 steps of corpus; train.")
    shares, verdict, _ = comparisons.accuracy_chapter(arms).answer
    assert "main 91% (79 to 99%). Without: pretrained 72% (56 to 85%)" in shares and "cannot tell" in verdict
    vars(arms[0].first)["last_step"] = 400  # as if it had been stopped before its attempts
    assert differences(arms)["main"].startswith("400 steps of corpus;")
    built = differences(arms_in([results / "architectures.zip"])[0])
    assert 'model.mixers = ["lstm", "stick", "...", "cursor"]' in built["main"]
    assert 'model.mixers = ["stick", "...", "cursor"]' in built["no-lstm"]


def test_plot_draws_the_ladders_of_a_sweep_without_being_given_a_curve(tmp_path):
    archive = Path(__file__).parents[2] / "results/architectures.zip"
    said = folscope("plot", archive, "--arm", "main", "--arm", "alibi", "--out", tmp_path / "reach.svg").err
    texts = set(re.findall(r">([^<>]+)</text>", (tmp_path / "reach.svg").read_text("utf-8")))
    assert {"main", "alibi", "connectives", "6", "12", "96", "training range"} <= texts and "stock" not in texts
    assert "main 67%, alibi 2%" in said  # as docs/prover.md has it


def test_a_rule_has_an_interval_and_a_link_and_the_ladders_axis_names_its_rows(tmp_path):
    page = page_of([arm(rungs={4: 1, 8: 0.7})], tmp_path, titles={"MT": "modus tollens (MT)"})
    link, cells = re.search(r'href="\?curve=([^"]*)#explore">modus tollens \(MT\)</a>(.*?)</tr>', page).groups()
    assert unquote(link) == "test/accuracy/rule MT" and "step 300 (200 to 400)" in cells
    (figure,) = ladders.PROBE.declaration.sections[0].figures
    rung = [("ladders", "accuracy", FLAT, {"set": "ladder", "symbol": "length 4"})]
    assert (
        declared_figure(Arm("main", [history(rung, DECLARATIONS)]), figure).panels[0].cells.index.name
        == "tag and value"
    )


def test_the_explorer_knows_the_pages_own_words_and_each_arms_baseline():
    arms = [arm("a"), arm("b", nearest=0.3)]
    additions = Additions(titles={"MT": "modus tollens (MT)"}, wording={"a step's first word": "the main connective"})
    tables = declared_section(arms[0], accuracy.PROBE.declaration.sections[1], additions).tables
    curves = {curve["name"]: curve for curve in library(arms, (), additions, tables)["curves"]}
    assert curves["test/accuracy/rule MT"]["words"] == "modus tollens (MT)"
    assert curves["test/first_word_accuracy"]["words"] == "the main connective"
    assert [line["baselines"] for line in curves["test/accuracy"]["lines"]] == [{"nearest": 0.07}, {"nearest": 0.3}]
    assert baselines_of(arms, "test/accuracy") == {"nearest: a": 0.07, "nearest: b": 0.3}


def test_a_users_claim_opens_the_page_and_links_to_the_curves_that_it_read(tmp_path):
    def gap(experiment):
        """Trained problems are easier."""
        return experiment.so_far().mean(lambda run: run.curve("seen/accuracy").last - run.curve("test/accuracy").last)

    arms = [arm()]
    page = page_of(arms, tmp_path, sections=[ClaimSection("Your claims", [judge(gap, arms)])])
    assert next(iter(findings_of(page).items())) == ("claims", "Your claims.")
    opening = page.partition('<ul class="findings">')[2].partition("</ul>")[0]
    assert re.search(r'1 of 1 inconclusive.*Trained problems are easier. <a href="\?curve=seen', opening, re.DOTALL)
    assert "The effect is 0.20 over 1 seed." in page
    assert '<a href="?curve=seen/accuracy&amp;curve=test/accuracy#explore">Its curves</a>' in page


def test_evidence_says_what_was_found():
    assert of_share([True, False, False, None]).in_words() == "It holds in 1 of 4 seeds, of which 1 cannot tell."
    assert of_mean([1, 2, 3], 0.5).in_words("The gap") == (  # t(0.95, 2) = 2.92, and the error is 1 / √3
        "The gap is 2.00 (90% CI 0.31 to 3.69) over 3 seeds. It needs to exceed 0.5."
    )
