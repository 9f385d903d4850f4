import json
import shutil

import pandas as pd
import pytest
from running import folscope, sets

from folscope import open_run, open_sweep
from folscope.logic.english import parsing
from folscope.logic.syntax.parser import parse
from folscope.store.corpus_folder import Corpus

SMALL = [
    *sets(corpus__notation="english", corpus__tokens=60_000, corpus__vocabulary=600, corpus__schemas=40),
    *sets(
        eval__examples=8,
        eval__per_rule=1,
        eval__conclusions=2,
        eval__contrasts=1,
        eval__nesting=1,
        train__rows="examples",
        model__context=192,
        train__steps=4,
        train__snapshots=0,
    ),
    *sets(probes__cheap="loss,roles,accuracy,pairs", probes__cheap_points=1, probes__expensive_points=0),
    *sets(sources__signs__notation="plain", train__stages="[{steps = 2, mix = {signs = 1}}, {mix = {corpus = 1}}]"),
]
SWEEP = """
extends = "transfer"
seeds = 3
goal = { curve = "train/loss", level = 6.2 }
corpus.tokens = 30000
eval = { examples = 8, conclusions = 0 }
model = { layers = 1, width = 16 }
probes = { cheap = [], expensive = [] }
train = { steps = 20, warmup = 2 }
window.steps = [0, 1]
arms.english-only = { train.steps = 17, window.steps = [0, 1] }
arms.shuffled-first.train.stages = [{ steps = 3, mix = { shuffled = 1 } }, { mix = { corpus = 1 } }]
arms.logic-first.train.steps = 600
arms.dyck-first.train.steps = 600
"""


@pytest.fixture(scope="module")
def english(made_once):
    return made_once("english", "run", "smoke", *SMALL)


def test_the_audit_passes_and_the_export_has_each_formula(english):
    assert "The audit passed" in folscope("corpus", "audit", english / "corpus", "--sample", 100).out
    rows = list(map(json.loads, folscope("corpus", "export", english / "corpus").out.splitlines()))
    assert all(parsing.read(row["text"]).statement == parse(row["logic"]) for row in rows[::5])
    too_deep = Corpus(english / "corpus").manifest["too_deep"]
    assert too_deep["C7"] == 4 and "C7" not in {row["rule"] for row in rows}


def test_the_held_out_wording_is_never_trained(english):
    corpus = Corpus(english / "corpus")
    trained = folscope("corpus", "export", english / "corpus").out
    for example in corpus.eval_set("conclusions-new-wordings").examples:
        assert example.text[: example.prompt].endswith(("Hence", "Put another way,"))
    assert "Hence" not in trained and "Put another way" not in trained and "Therefore," in trained


def test_a_run_trains_on_both_notations_and_is_tested_on_both(english):
    run = open_run(english)
    first, last = (run.seen(step).query("not cut").text for step in (1, 4))
    assert len(first) and all(map(parse, first)) and len(last) and all(map(parsing.looks_english, last))
    for name in ("conclusions/accuracy/MT", "formulas-conclusions/accuracy/MT", "pairs/accuracy", "contrasts/accuracy"):
        assert 0 <= run.curve(name).last <= 1
    counts = run.metrics().query("metric == 'name_loss' and step == 0").set_index("symbol").n
    examples = Corpus(english / "corpus").eval_set("formulas-validation").examples
    predicates = sum(
        example.text[end] == "(" for example in examples for _, end, symbol in example.spans if "mention" in symbol
    )
    assert counts["first_predicate"] + counts["repeated_predicate"] == predicates


def test_a_question_is_put_in_the_notation_that_is_wanted(english):
    def prompt(*arguments):
        return json.loads(folscope("ask", english, *arguments, "--json", code=None).out)["prompt"]

    assert prompt("forall x (Owl(x) -> Wise(x)), Owl(mira) |=") == "Everyone who is an owl is wise. Mira is an owl. So"
    assert prompt("Mira swims") == "Mira swims. So"
    assert prompt("Mira swims. Therefore,", "--notation", "plain") == "Swims(mira) ⊨"


def test_lost_formulas_are_built_again(english, tmp_path):
    run = shutil.copytree(english, tmp_path / "run")
    shutil.rmtree(run / "corpus/shards/formulas")
    folscope("corpus", "audit", run / "corpus", code=1)
    folscope("corpus", "build", "smoke", *SMALL, "--out", run / "corpus")
    assert Corpus(run / "corpus").damaged_files() == []


def test_transfer_counts_the_tokens_to_its_goal(tmp_path):
    (tmp_path / "small.toml").write_text(SWEEP)
    arms = ["--arm", "english-only", "--arm", "shuffled-first"]
    folscope("sweep", tmp_path / "small.toml", *arms, "--jobs", 1, "--out", tmp_path / "out")
    by_run = pd.read_csv(tmp_path / "out/tables/goal-by-run.csv").set_index(["arm", "seed"])
    loss = open_sweep(tmp_path / "out").arms["english-only"][0].curve("train/loss").values
    assert loss.index[loss < 6.2][0] - 1 <= by_run.step["english-only", 0] <= loss.index[loss < 6.2][0]
    later = by_run.loc["shuffled-first"]
    assert (later.all_tokens - later.last_stage_tokens).tolist() == pytest.approx([3 * 1024] * 3)
    ratio = pd.read_csv(tmp_path / "out/tables/goal.csv").query("cost == 'all_tokens'").ratio.iloc[1]
    assert ratio == pytest.approx((later.step / by_run.step["english-only"]).prod() ** (1 / 3))
    assert "Which arm reaches the goal soonest?" in (tmp_path / "out/report.html").read_text("utf-8")
