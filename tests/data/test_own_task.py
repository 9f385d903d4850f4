"""A user's task through the whole engine."""

import json
from dataclasses import replace
from itertools import cycle

import pandas as pd
import pytest
import tiny_task
import torch
from running import folscope as command
from running import sets

import folscope
from folscope.data.splits import Splits
from folscope.store.run_folder import RunFolder

TASK = """
import folscope

def reverse(random, split):
    for _ in range(500):
        words = random.choices("abcdefgh", k=random.randint(2, 4))
        yield folscope.Example(" ".join(words), " ".join(words[::-1]), tags={"length": len(words), "first": words[0]})
"""
SMALL = {"model.layers": 2, "model.heads": 2, "model.width": 32, "model.context": 32, "problems.tests": 60}
SMALL |= {
    "train.steps": 160,
    "train.batch": 16,
    "train.warmup": 10,
    "train.snapshots": 14,
    "train.checkpoint_every": 40,
}
SMALL |= {"probes.cheap": ["loss", "dyck"], "probes.cheap_points": 14, "probes.first_step": 5}
BOTH_TASKS = '["prove", "conclude"]'


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    path = tmp_path_factory.mktemp("task") / "reverse.py"
    path.write_text(TASK)
    return f"{path}:reverse"


@pytest.fixture(scope="module")
def run(task, tmp_path_factory):
    return folscope.run("concluder", tmp_path_factory.mktemp("run"), SMALL | {"task": task}, report=False)


def greedy(run, prompt, step):
    """By the definition: one whole forward pass of the plain model for each token."""
    tokenizer, model = run.tokenizer(), run.model(step)
    ids = [0, *tokenizer.encode(f"{prompt} <|answer|>").ids]
    start = len(ids)
    while ids[-1] != 0 and len(ids) < 32:
        with torch.no_grad():
            ids.append(int(model(torch.tensor([ids]))[0, -1].argmax()))
    return tokenizer.decode(ids[start:])


def test_a_model_learns_a_users_task_and_solves_problems_that_it_never_saw(run):
    accuracy = run.curve("test/accuracy")
    assert accuracy.values[0] == 0
    assert accuracy.last > 0.9 > 0.5 > accuracy.baselines["nearest"]
    assert run.curve("seen/accuracy").last > 0.9
    assert run.curve("test/loss").last < 0.1
    assert run.tokenizer().get_vocab_size() == 10

    trained = set(pd.concat(map(run.seen, range(1, 161))).text.str.split(" <|answer|>", regex=False).str[0])
    prompts = run.completions().groupby("set").prompt.agg(set)
    assert not prompts["test"] & trained
    assert prompts["seen"] <= trained


def test_accuracy_is_that_of_plain_greedy_decoding_overall_and_by_tag(run):
    step = (run.curve("test/accuracy").values - 0.5).abs().idxmin()
    kept = run.completions().query(f"set == 'test' and step == {step}")
    right = pd.Series([greedy(run, prompt, step) == prompt[::-1] for prompt in kept.prompt], kept.index)
    assert 0 < right.mean() < 1
    assert (kept.is_right == right).all()
    assert run.curve("test/accuracy").values[step] == pytest.approx(right.mean())
    assert run.curve("test/accuracy/length 3").values[step] == pytest.approx(right[kept.length == 3].mean())
    (count,) = run.metrics().query(f"step == {step} and set == 'test' and symbol == 'length 3'").n
    assert count == (kept.length == 3).sum()


def test_a_stopped_run_goes_on_to_the_same_weights(run, task, tmp_path):
    settings = SMALL | {"task": task, "probes.cheap_points": 0}
    folscope.run("concluder", tmp_path, settings | {"train.stop_at": 7}, report=False)
    resumed = folscope.run("concluder", tmp_path, settings | {"train.stop_at": 15}, report=False)
    assert resumed.curve("train/loss").values.equals(run.curve("train/loss").values.loc[:15])


def test_a_branch_leaves_out_a_range_of_a_tag(run, tmp_path):
    branch = run.branch(120, tmp_path, "length=3-4,first=a", {"train.stop_at": 124}, report=False)
    assert set(branch.seen(120).length) == {2, 3, 4}
    assert set(branch.seen(123).length) == {2}
    assert set(branch.seen(123)["first"]) == set("bcdefgh")
    with pytest.raises(folscope.InputError, match="They have 2 to 4"):
        run.branch(120, tmp_path / "other", "length=9")


def test_a_curriculum_selects_by_tag_and_seen_means_what_it_showed(task, tmp_path):
    stages = {"sources.long.length": [4, 4], "train.stages": [{"mix": {"long": 1}}], "train.steps": 6}
    run = folscope.run("concluder", tmp_path, SMALL | stages | {"task": task, "probes.cheap_points": 1}, report=False)
    assert set(run.seen(3).length) == {4}
    lengths = run.completions().groupby("set").length.agg(set)
    assert lengths["seen"] == {4} and lengths["test"] == {2, 3, 4}


def test_the_nearest_baseline_copies_from_real_examples_though_shuffled_ones_come_first(tmp_path):
    def constant(random, split):
        yield folscope.Example(" ".join(random.choices("abcdefgh", k=4)), "x y z", {"length": 4})

    stages = [{"steps": 2, "mix": {"noise": 1}}, {"mix": {"long": 1}}]
    settings = {"task": constant, "sources.noise.kind": "shuffled", "sources.long.length": 4}
    settings |= {"train.stages": stages, "train.steps": 4}
    run = folscope.run("prover", tmp_path, SMALL | settings | {"probes.cheap_points": 1}, report=False)
    assert run.curve("test/accuracy").baselines["nearest"] == 1


def test_seen_has_no_problem_that_padding_pushed_out_of_the_run(tmp_path):
    def over_half_a_row(random, split):
        yield folscope.Example(" ".join(random.choices("abcdefgh", k=15)), "a")

    settings = SMALL | {"task": over_half_a_row, "train.steps": 4, "probes.cheap_points": 1}
    run = folscope.run("concluder", tmp_path, settings, report=False)
    trained = {text.partition(" <")[0] for step in range(1, 5) for text in run.seen(step).text}
    assert set() < set(run.completions().query("set == 'seen'").prompt) <= trained


def test_a_function_with_a_judge_and_a_limited_number_of_problems(tmp_path):
    @folscope.task(judge=lambda problem, answer: answer != problem.answer)
    def contrary(random, split):
        yield folscope.Example(f"{random.randrange(30)} {random.randrange(30)}", "never ever so")

    settings = SMALL | {"task": contrary, "problems.count": 12, "train.steps": 30, "probes.cheap_points": 1}
    run = folscope.run("concluder", tmp_path / "run", settings, report=False)
    assert set(run.completions().query("step == 30").completion) == {"never ever so"}
    assert run.curve("test/accuracy").last == 0
    assert pd.concat(map(run.seen, (1, 2, 3, 4))).text.nunique() == 12
    with pytest.raises(folscope.InputError, match="has a judge of yours"):
        folscope.open_run(run.path).branch(2, tmp_path / "branch")
    given_again = folscope.open_run(run.path).branch(28, tmp_path / "given", settings={"task": contrary}, report=False)
    remembered = run.branch(28, tmp_path / "remembered", report=False)
    for branch in (given_again, remembered):
        assert branch.curve("test/accuracy").values[30] == 0


def test_an_example_that_does_not_fit_is_refused_and_the_mended_command_works(tmp_path):
    def long(random, split):
        yield folscope.Example(" ".join(random.choices("ab", k=30)), "a b c")

    settings = SMALL | {"task": long, "train.steps": 2, "probes.cheap_points": 0}
    with pytest.raises(folscope.InputError, match=r"takes 35 tokens, and model\.context is 32"):
        folscope.run("concluder", tmp_path, settings, report=False)
    folscope.run("concluder", tmp_path, settings | {"model.context": 35}, report=False)


def test_why_runs_on_a_tasks_tags_and_the_report_is_drawn(run, tmp_path):
    answers = run.why("test/accuracy", tmp_path, groups=["length=4"], orders=2, jobs=1)
    assert list(answers.groups.group) == ["length=4"]
    assert answers.page.exists()
    assert "test/accuracy" in run.report().read_text()


def test_a_lost_shard_and_lost_completions_are_made_again(task, tmp_path):
    settings = SMALL | {"task": task, "train.steps": 3, "probes.cheap_points": 1}
    folscope.run("concluder", tmp_path, settings, report=False)
    files = [tmp_path / "corpus/shards/00000.tokens.npy", RunFolder(tmp_path).details_file("completions", "test", 3)]
    before = [path.read_bytes() for path in files]
    for path in files:
        path.unlink()
    folscope.run("concluder", tmp_path, settings, report=False)
    assert [path.read_bytes() for path in files] == before


def test_a_sweeps_seeds_share_their_problems(task, tmp_path):
    settings = SMALL | {"task": task, "train.steps": 3, "probes.cheap_points": 1, "seeds": 2}
    sweep = folscope.sweep("concluder", tmp_path, settings, report=False)
    first, second = (run.completions().query("set == 'test'").prompt.tolist() for run in sweep.runs)
    assert first == second and len(list(tmp_path.glob("corpora/*"))) == 1


def test_the_untrained_prover_proves_nothing_and_says_where_it_went_wrong(tmp_path):
    held_out = tmp_path / "theorems.txt"
    held_out.write_text("# Peirce\n((Rain -> Wet) -> Rain) -> Rain\np & q <-> q & p <-> ~~(p & q)\nx = x\n")
    tiny = sets(
        model__width=24,
        model__layers=1,
        train__steps=2,
        problems__tests=4,
        probes__cheap_points=1,
        problems__held_out=held_out,
    )
    tiny += sets(task=BOTH_TASKS, probes__cheap="accuracy", problems__rung_problems=1)
    said = command("run", "concluder", "--out", tmp_path / "run", "--no-report", *tiny).err
    assert "at step 2: 0.0%." in said
    printed = command("prove", tmp_path / "run", "--file", held_out, "--step", 0, "--json", code=1).out
    peirce, chain, equality = map(json.loads, printed.splitlines())
    assert (peirce["verdict"], peirce["seen"], len(peirce["steps"])) == ("failed", False, 1)
    assert peirce["cause"].startswith("the model's last step is wrong: ")
    assert peirce["steps"][0]["branch"] == ["F ((Rain → Wet) → Rain) → Rain"]
    assert len(chain["links"]) == 2
    assert "--file" in command("prove", tmp_path / "run", held_out, code=2).err
    assert "equality" in equality["cause"]
    (tmp_path / "typo.txt").write_text("((p -> q) -> p) -> p\np -> (q\n")
    printed = command("prove", tmp_path / "run", "--file", tmp_path / "typo.txt", code=1)
    assert "malformed: column 6" in printed.out
    assert "0 refuted, 1 failed. New in form: 0 proved, 0 refuted, 1 failed. Malformed lines: 1." in printed.err
    assert "malformed" in command("ask", tmp_path / "run", "Rain -> Wet, Rain |=", "--step", 0, code=1).out
    assert "The audit passed" in command("corpus", "audit", tmp_path / "run/corpus").out
    assert "convolution" in command("export", tmp_path / "run", "--out", tmp_path / "hf", code=2).err


def test_the_audit_finds_test_forms_and_held_out_rules_that_reach_training(tmp_path, monkeypatch):
    rule = folscope.Example("given ( ( ( p ∨ q ) → r ) ∧ ¬ r ) ⊨", "( ¬ p ∧ ¬ q )")

    def leaking(splits, _):
        return cycle([rule] if splits.task.name == "conclude" else [replace(splits.test[0], form=1)])

    monkeypatch.setattr(Splits, "training", leaking)
    command(
        "corpus",
        "build",
        "concluder",
        "--out",
        tmp_path,
        *sets(task=BOTH_TASKS, train__steps=1, problems__tests=2, problems__rung_problems=1),
    )
    found = command("corpus", "audit", tmp_path, "--json", code=1).out
    assert all(fault in found for fault in ["a test problem is trained", "the form of a test problem", "held-out rule"])


def test_prompts_count_in_the_loss_only_for_their_share_of_the_steps(tmp_path):
    variants = {"all": {"train.loss": "all"}, "share": {"train.prompt_share": 0.5}}
    losses = {name: tiny_task.run(tmp_path / name, its).curve("train/loss").values for name, its in variants.items()}
    assert list(losses["all"] == losses["share"]) == [True] * 6 + [False] * 6
