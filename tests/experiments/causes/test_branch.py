import re
import shutil
from collections import Counter

import pytest
from running import folscope, sets

from folscope import open_run
from folscope import run as run_config

LAW = re.compile(r"∀x \((¬?)(?:[∀∃]y )?(\w+)\([^()]*\) → ¬?(?:[∀∃]y )?(\w+)\([^()]*\)\)")


@pytest.fixture(scope="module", params=["windows", "examples"])
def parent(request, made_once):
    settings = sets(train__rows=request.param, train__optimizer="muon", model__context=256, model__dropout=0.1)
    settings += sets(corpus__mixture__MT=0.1, corpus__mixture__proof=0.3, probes__cheap="roles", probes__expensive="[]")
    return made_once(f"parent-{request.param}", "run", "smoke", "--no-report", *settings)


def branch(parent, out, at, *options, code=0):
    return folscope("branch", parent, "--at", at, "--out", out, "--no-report", *options, code=code)


def same_numbers(one, other):
    first, second = (
        open_run(run).metrics().query("metric != 'tokens_per_second'").reset_index(drop=True) for run in (one, other)
    )
    last = "snapshots/00000030.safetensors"
    return first.equals(second) and (one / last).read_bytes() == (other / last).read_bytes()


@pytest.mark.parametrize("at", [0, 7, 23])
def test_a_branch_that_changes_nothing_is_its_parent_bit_for_bit(parent, tmp_path, at):
    assert "differ" not in branch(parent, tmp_path, at).err
    assert same_numbers(parent, tmp_path)


def uses_mt(text):
    """In a proof, a law whose antecedent is the next thing to be derived. This is not how folscope finds it."""
    premises, _, derived = text.partition("⊨")
    return any(
        f"{first}(" in derived and derived.find(f"{second}(") < derived.find(f"{first}(")
        for _, first, second in LAW.findall(premises)
    )


def test_without_mt_it_never_comes_and_the_other_examples_keep_their_step(parent, tmp_path):
    branch(parent, tmp_path, 7, "--without", "MT")
    old, new = ({step: open_run(run).seen(step) for step in range(7, 31)} for run in (parent, tmp_path))
    assert old.pop(7).equals(new.pop(7))

    def with_mt(batch):
        return (batch.rule == "MT") | ((batch.rule == "proof") & ~batch.cut & batch.text.map(uses_mt))

    def is_other(batch):
        return ~with_mt(batch) & ~((batch.rule == "proof") & batch.cut)  # a part of a proof does not show its steps

    assert {"MT", "proof"} == {rule for batch in old.values() for rule in batch.rule[with_mt(batch)]}
    assert not any(with_mt(batch).any() for batch in new.values())
    others = Counter((step, text) for step, batch in old.items() for text in batch.text[is_other(batch)])
    kept = others & Counter((step, text) for step, batch in new.items() for text in batch.text)
    assert kept.total() > 0.9 * others.total() and not same_numbers(parent, tmp_path)


def test_a_stopped_branch_goes_on_to_the_same_weights_and_refuses_another_change(parent, tmp_path):
    change = ["--without", "depth=3-4", *sets(train__rate=0.001)]
    branch(parent, tmp_path / "whole", 12, *change)
    for stop in (12, 17, 30):
        branch(parent, tmp_path / "stopped", 12, *change, *sets(train__stop_at=stop))
    assert same_numbers(tmp_path / "whole", tmp_path / "stopped")
    assert "branch.at was 12" in branch(parent, tmp_path / "whole", 13, *change, code=2).err
    branch(tmp_path / "whole", tmp_path / "again", 15)
    assert same_numbers(tmp_path / "whole", tmp_path / "again")


def test_the_mixture_the_end_and_a_window_can_change(smoke, tmp_path):
    settings = {
        "sources.nests.kind": "dyck",
        "train.stages": [{"steps": 4, "mix": {"nests": 1}}, {"mix": {"corpus": 1}}],
    }
    settings |= {"train.steps": 40, "corpus.mixture.MP": 0.5, "probes.cheap": ["roles"], "probes.expensive": []}
    settings |= {"window.steps": [31, 37], "window.every": 3, "window.snapshots": True}
    run = open_run(smoke).branch(20, tmp_path, settings=settings, report=False)
    sources = [set(run.seen(step).source) for step in (20, 21, 24, 25)]
    assert sources == [{"corpus"}, {"nests"}, {"nests"}, {"corpus"}]
    assert sum((run.seen(step).rule == "MP").any() for step in range(25, 41)) > 10
    assert {31, 34, 37, 40} <= set(run.steps) & set(run.curve("validation/side_loss/premises").values.index)
    assert run.parent.path == smoke.resolve() and run.config["train"]["steps"] == 40


def test_a_first_stage_ends_where_a_branch_leaves_out_its_prose(corpus_folder, tmp_path):
    settings = {"sources.prose": {"kind": "prose", "path": __file__}, "probes.cheap": [], "probes.expensive": []}
    settings["train.stages"] = [{"steps": 10, "mix": {"prose": 1}}, {"mix": {"corpus": 1}}]
    run = run_config("smoke", tmp_path / "run", settings, corpus=corpus_folder, report=False)
    (prose,) = set(run.seen(1).source)
    new = run.branch(4, tmp_path / "new", prose, report=False)
    assert set(new.seen(5).source) == {"corpus"}
    assert (run.curve("train/loss").origin, new.curve("train/loss").origin) == (10, 4)


def test_a_branchs_figures_show_its_parent_and_it_outlives_that(smoke, tmp_path):
    shutil.copytree(smoke, tmp_path / "old")
    options = ["--without", "MT", "--corpus", smoke / "corpus", *sets(probes__expensive="[]")]
    folscope("branch", tmp_path / "old", "--at", 20, "--out", tmp_path / "new", *options)
    assert "From step 20 on, new leaves out MT" in (tmp_path / "new/report.html").read_text()
    assert all(line in (tmp_path / "new/figures/branch.csv").read_text() for line in ("parent: old", "branch: new"))
    run = open_run(tmp_path / "new")
    assert [text.get_text() for text in run.plot("validation/loss").legends[0].texts][:2] == ["new", "old"]
    shutil.rmtree(tmp_path / "old")
    assert run.parent is None and len(run.seen(25)) and run.plot("validation/loss")


@pytest.mark.parametrize(
    ("at", "options", "cause"),
    [
        (31, ["--set", "train.steps=50"], "has reached step 30"),
        (30, [], "--set train.steps"),
        (5, ["--set", "train.stop_at=50"], "set train.steps"),
        (5, ["--without", "corpus"], "nothing to train on"),
        (5, ["--without", "C1"], "trains on none of that"),
        (5, ["--without", "modus"], "is no rule, family or source"),
        (5, ["--set", "model.width=64"], "cannot change this"),
        (5, ["--set", "train.rat=1"], 'Did you mean "train.rate"'),
        (5, ["--set", "corpus.mixture.C1=0.1"], "no examples"),
    ],
)
def test_a_branch_that_cannot_be_made_is_refused_and_writes_nothing(smoke, tmp_path, at, options, cause):
    assert cause in branch(smoke, tmp_path / "new", at, *options, code=2).err
    assert not (tmp_path / "new").exists()


def test_a_parent_that_no_longer_replays_is_refused(corpus_folder, tmp_path):
    settings = {"probes.cheap": [], "probes.expensive": [], "train.rate": 0.05, "train.checkpoint_every": 100}
    run = run_config("smoke", tmp_path / "run", settings, corpus=corpus_folder, report=False)
    shutil.copy(run.path / "snapshots/00000030.safetensors", run.path / "snapshots/00000000.safetensors")
    assert "does not reproduce" in branch(run.path, tmp_path / "new", 5, code=2).err


def test_a_window_that_ends_before_the_branch_begins_is_refused(smoke, tmp_path):
    refusal = folscope("branch", smoke, "--at", 20, "--out", tmp_path / "b", *sets(window__steps="5,10"), code=2)
    assert "where the branch begins" in refusal.err and not (tmp_path / "b").exists()
