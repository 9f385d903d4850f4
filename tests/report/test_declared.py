"""A page is drawn from what run.json declares: for any task, and for a probe that the report has never heard of."""

import html
import math
import re

import pandas as pd
import pytest
from recorded import STEPS, history, ramp
from scipy import stats

from folscope.analysis import shares
from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.errors import InputError
from folscope.logic.calculi import tableau
from folscope.logic.syntax.parser import parse
from folscope.report.chapters import Additions
from folscope.report.page import write_report
from folscope.report.transcripts import attempt
from folscope.store.declarations import Declaration, FigureSpec, PanelSpec, SectionSpec
from folscope.store.report_folder import ReportFolder


def task_run(test_from=500):
    return history(
        [
            ("accuracy", "accuracy", ramp(100), {"set": "seen", "n": 50}),
            ("accuracy", "accuracy", ramp(test_from, 0.8), {"set": "test", "n": 100}),
            ("accuracy", "accuracy", ramp(500), {"set": "test", "symbol": "length 2", "n": 50}),
            ("accuracy", "accuracy", ramp(500, 0.6), {"set": "test", "symbol": "length 10", "n": 50}),
            ("accuracy", "step_accuracy", ramp(400), {"set": "test", "symbol": "rule <b>late</b>", "n": 20}),
            ("accuracy", "step_accuracy", ramp(0), {"set": "test", "symbol": "rule early", "n": 20}),
            ("accuracy-baseline", "nearest_accuracy", [0.07], {"set": "test"}),
            ("accuracy-baseline", "trained_low", [1], {"symbol": "length"}),
            ("accuracy-baseline", "trained_high", [4], {"symbol": "length"}),
        ]
    )


def page_of(run, folder):
    return write_report([Arm("main", [run])], "run", ReportFolder(folder), Additions()).read_text("utf-8")


def test_a_tasks_page_opens_with_both_accuracies_and_their_dates(tmp_path):
    page = page_of(task_run(), tmp_path)
    new, trained = pd.read_csv(tmp_path / "tables/accuracy.csv").itertuples()
    assert (new.hits, new.examples, new.baseline_share) == (80, 100, 0.07)
    assert (new.low, new.high) == pytest.approx(tuple(stats.binomtest(80, 100).proportion_ci(0.9)))
    assert (trained.passes_50, trained.passes_99, new.passes_50, new.passes_99) == pytest.approx(
        (200, 298, 625, math.inf)
    )
    dated = pd.read_csv(tmp_path / "tables/timeline.csv").query("label.str.endswith('50% accuracy')")
    assert dict(zip(dated.curve, dated.step, strict=True)) == pytest.approx(
        {"seen/accuracy": 200, "test/accuracy": 625}
    )
    assert dated.step.is_monotonic_increasing and page.index("What was learned when") < page.index("not by step 1,000")

    assert pd.read_csv(tmp_path / "tables/accuracy-by-length.csv").hits.tolist() == [50, 30]
    assert pd.read_csv(tmp_path / "figures/accuracy-by-value.csv").tag_value.tolist() == [2, 10]
    assert re.search(r'"stage":\{"end":4.5,"label":"training range","start":0.5\}', page)
    assert page.index(">early</a>") < page.index(f">{html.escape('<b>late</b>')}</a>")
    assert not re.search("Forced choice|Attention heads|Sample outputs|Cannot tell", page)


def test_a_seed_that_never_passes_counts_as_the_latest():
    runs = [task_run(start) for start in (300, 500, 5000)]
    summary = shares.summary(Arm("main", runs), "test/accuracy")
    assert (summary["passes_50"], summary["seeds_past_50"]) == (625, 2)
    assert shares.summary(Arm("main", [runs[0], runs[2], runs[2]]), "test/accuracy")["passes_50"] == math.inf


def test_a_probe_gets_the_figure_that_it_declares(tmp_path):
    figure = FigureSpec("norms", "Norms", "How to read it.", [PanelSpec("all", parts_of=["sizes/norm"], by="layer")])
    records = [("sizes", "norm", STEPS * layer, {"layer": layer}) for layer in (1, 2)]
    run = history(records, {"sizes": Declaration(sections=[SectionSpec("Do weights grow?", "They may.", [figure])])})
    assert "<h2>Do weights grow?</h2>" in page_of(run, tmp_path)
    drawn = pd.read_csv(tmp_path / "figures/norms.csv").groupby("line").value.max()
    assert drawn.to_dict() == {"layer 1": 1000, "layer 2": 2000}
    assert not (tmp_path / "figures/probe-sizes.csv").exists()


def test_a_stored_figure_cannot_be_named_as_a_path():
    run = history([], {"sizes": Declaration(sections=[SectionSpec("", figures=[FigureSpec("../x", "", "", [])])])})
    with pytest.raises(InputError, match=r"damaged at declarations\.sizes\.sections\.0\.figures\.0\.name"):
        run.curve("train/loss")


@pytest.mark.parametrize(("retired_points", "owner"), [(11, "conclusions"), (5, "accuracy")])
def test_a_retired_probe_keeps_its_curves_name_unless_its_successor_measured_later(retired_points, owner):
    old = history([("conclusions", "accuracy", ramp(0)[:retired_points], {"set": "conclusions"})])
    new = history([("accuracy", "accuracy", [0.5], {"set": "conclusions"})], steps=STEPS[-1:])
    run = History("run", old.info, pd.concat([old.frame, new.frame[new.frame.probe == "accuracy"]]))
    (other,) = {"conclusions", "accuracy"} - {owner}
    assert run.catalogue["conclusions/accuracy"].probe == owner
    assert run.catalogue[f"{other}/conclusions/accuracy"].probe == other


def test_a_stored_attempt_at_a_proof_is_shown_as_its_tree():
    def shown(statement, spoil=list):
        steps = tableau.steps(parse(statement), 50)
        reference = [step.answer for step in steps]
        row = {"task": "prove", "prompt": steps[0].branch, "kind": "", "is_right": spoil is list}
        return attempt(row | {"completion": "\n".join(spoil(reference)), "reference": "\n".join(reference)}, ["prove"])

    right = shown("p → q, p ⊨ q")
    assert right.prompt.startswith("p, p → q ⊨ q\n") and right.answer[0].count("closed") == 2
    assert right.prompt.count("premise") == 2 and "premise" not in right.answer[0]
    assert not (right.notes or right.expected or right.answer[1])
    assert shown("p → q, q ⊨ p").notes == ["Counter-example: q = True, p = False"]
    for spoil in (lambda answers: [answers[0], "open"], lambda answers: [""]):
        wrong = shown("p → q, p ⊨ q", spoil)
        assert "wrong step" in wrong.answer[1] and "\n" not in wrong.answer[1]
        assert "".join(wrong.expected) == right.answer[0]


@pytest.mark.parametrize(
    ("completion", "reference", "steps", "marked", "expected"),
    [
        ("3 1 2", "3 2 1", False, "1 2", "2 1"),
        ("3 2", "3 2 1", False, "", "1"),
        ("a b\nc x", "a b\nc d\ne", True, "x", "d"),
        ("b a\nc x", "a b\nc d", True, "c x", "a b"),  # the judge accepted another first step
    ],
)
def test_a_failed_answer_to_any_task_is_marked_beside_the_reference(completion, reference, steps, marked, expected):
    row = {"prompt": "?", "completion": completion, "reference": reference, "is_right": False, "kind": "wrong"}
    shown = attempt(row | {"last_prompt": "?" if steps else ""}, [])
    assert (shown.answer[1], shown.expected[1]) == (marked, expected)
    assert ("".join(shown.answer), "".join(shown.expected)) == (completion, reference)
