import json
import shutil

import causes
import numpy as np
import pandas as pd
import pytest
import torch
from running import FEW_TESTS, folscope, sets
from slurm_stand_in import slurm  # noqa: F401

from folscope import open_run, open_sweep
from folscope.analysis.history import History
from folscope.experiments.causes.curve_probe import CurveProbe

CURVE = "validation/loss/later_mention"


@pytest.fixture(scope="module")
def tiny_corpus(tmp_path_factory):
    return causes.tiny_corpus(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def run(made_once):
    settings = sets(probes__cheap="loss", probes__expensive="[]", probes__cheap_points=30, train__snapshots=30)
    settings += FEW_TESTS + sets(eval__examples=16)
    return made_once("for-why", "run", "smoke", "--no-report", *settings, *sets(train__rate=0.02))


def why(run, out, *options, curve=CURVE, code=0):
    return folscope("why", run, "--curve", curve, "--out", out, "--orders", 2, *options, code=code)


@pytest.fixture(scope="module")
def asked(run, made_once):
    return made_once("why", "why", run, "--curve", CURVE, "--orders", 2, "--group", "random", "--jobs", 2)


def test_a_planted_cause_is_ranked_first(tiny_corpus):
    assert causes.planted(1, tiny_corpus, orders=2)


def test_no_cause_is_named_among_random_halves(tiny_corpus):
    assert not causes.halves(0, tiny_corpus, orders=3)


def test_the_kinds_of_token_add_up_to_the_recorded_loss(run, asked):
    question = json.loads((asked / "why.json").read_text())["question"]
    kinds, rules = (pd.read_csv(asked / f"tables/{name}.csv") for name in ("kinds", "rules"))
    counted = kinds[kinds.counted]
    assert set(counted.kind) == {"repeated_predicate", "repeated_constant"}
    scored = open_run(run).curve(CURVE).values
    for table in (counted, rules):
        for when in ("before", "after"):
            assert np.average(table[when], weights=table["count"]) == pytest.approx(scored[question[when]], abs=1e-4)
    assert kinds.share.sum() == pytest.approx(1) and "repeated predicates" in (asked / "report.html").read_text()


def test_a_head_is_knocked_out_and_put_back_as_hooks_would_do_it(run, asked):
    info = json.loads((asked / "why.json").read_text())
    before, after = (open_run(run).model(info["question"][when]) for when in ("before", "after"))
    history = History.read(run)
    gauge = CurveProbe(history, history.folder.corpus(), CURVE)
    part = next(part for part in info["where"]["parts"] if (part["layer"], part["head"]) == (1, 1))
    old, new = before.blocks[1].attention, after.blocks[1].attention
    with torch.no_grad():
        new.qkv.weight.view(3, 2, 16, 32)[:, 1] = old.qkv.weight.view(3, 2, 16, 32)[:, 1]
        new.out.weight[:, 16:] = old.out.weight[:, 16:]
        assert gauge(after, 0) == pytest.approx(part["put_back"], abs=1e-5)
        new.qkv.weight.view(3, 2, 16, 32)[2, 1] = 0  # a head with no values writes nothing
        assert gauge(after, 0) == pytest.approx(part["knocked_out"], abs=1e-5)


def test_a_folder_without_errors_is_drawn_and_says_that_its_shares_have_no_intervals(run, asked, tmp_path):
    out = shutil.copytree(asked, tmp_path / "why")
    info = json.loads((out / "why.json").read_text())
    del info["where"]["has_errors"]
    for part in info["where"]["parts"]:
        del part["lost_when_put_back"], part["lost_when_knocked_out"]
    (out / "why.json").write_text(json.dumps(info))
    why(run, out, "--group", "random")
    assert "These shares have no intervals" in (out / "report.html").read_text()
    old, new = (pd.read_csv(folder / "tables/parts.csv") for folder in (out, asked))
    assert old.lost_when_put_back.equals(new.lost_when_put_back)
    assert old.lost_when_put_back_low.isna().all() and new.lost_when_put_back_low.notna().all()


def test_a_curve_measured_alone_has_its_recorded_value(small_laptop):
    history = History.read(small_laptop)
    model, corpus = open_run(history.folder.path).model(), history.folder.corpus()
    names = ["by-rule/loss/MP", "by-rule/normalised_loss/MP", "validation/normalised_loss/brackets", "dyck-1/loss"]
    for name in [
        *names,
        "conclusions/accuracy/E1",
        "conclusions-random/accuracy",
        "test/accuracy",
        "circuits/prefix_matching",
    ]:
        assert CurveProbe(history, corpus, name)(model, history.last_step) == pytest.approx(history.curve(name).last), (
            name
        )


def test_it_states_its_cost_first_and_resumes_with_more_groups_even_on_slurm(
    run,
    asked,
    tmp_path,
    slurm,  # noqa: F811
):
    assert "20 trials" in why(run, tmp_path / "dry", "--dry-run", *[f"--group=E{n}" for n in range(5)]).out
    assert not (tmp_path / "dry").exists()
    why(run, tmp_path, "--group", "random", "--jobs", 1)
    traces = {path.name: path.read_text() for path in tmp_path.glob("trials/*.json")}
    assert len(set(traces.values())) == 4 and all(
        (asked / "trials" / name).read_text() == traces[name] for name in traces
    )

    (tmp_path / "trials" / min(traces)).unlink()
    assert "1 trials" in why(run, tmp_path, "--group", "random", "--slurm").err
    assert (tmp_path / "trials" / min(traces)).read_text() == traces[min(traces)]
    assert "4 trials" in why(run, tmp_path, "--group", "MP", "--jobs", 1).err
    assert set(pd.read_csv(tmp_path / "tables/groups.csv").group) == {"random", "MP"}
    assert "a different `why` analysis" in why(run, tmp_path, "--at", 0, code=2).err


@pytest.mark.parametrize(
    ("curve", "options", "cause"),
    [
        ("validation/los", [], 'Did you mean "validation/loss"'),
        ("train/loss", [], "each branch changes"),
        (CURVE, ["--near", 900], "no transition near step 900"),
        (CURVE, ["--at", 30], "before the transition"),
        (CURVE, ["--until", 0], "--until 0: choose a step"),
        (CURVE, ["--group", "corpus"], "nothing to train on"),
        (CURVE, ["--set", "train.rate=1"], "unknown key"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused_and_writes_nothing(run, tmp_path, curve, options, cause):
    assert cause in why(run, tmp_path / "why", *options, curve=curve, code=2).err
    assert not (tmp_path / "why").exists()


def test_a_grid_gives_a_law_in_which_a_run_that_never_arrives_is_a_bound(tmp_path):
    settings = sets(seeds=1, grid__train__rate="1e-6,0.005,0.01,0.02", law__curve="validation/side_loss/premises")
    settings += sets(probes__cheap="roles", probes__expensive="[]", probes__cheap_points=20, law__level=5.5)
    folscope("sweep", "smoke", "--out", tmp_path, *settings)
    law = open_sweep(tmp_path).law("validation/side_loss/premises", level=5.5)
    assert list(law.runs.arm) == ["rate1e-06", "rate0.005", "rate0.01", "rate0.02"]
    assert list(law.runs.is_bound) == [True, False, False, False] and law.exponents.value[0] < 0
    assert list(law.runs.tokens) == list(law.runs.step * 4 * 64)
    page = (tmp_path / "report.html").read_text()
    assert "1 never did" in page and f"multiplies that step by {2 ** law.exponents.value[0]:.2f}" in page
