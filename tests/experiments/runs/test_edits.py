"""An edit of a user's code or files takes effect, or is refused."""

import random as unseeded
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny_task
from hypothesis import given
from hypothesis import strategies as st
from running import folscope as command
from running import sets

import folscope
from folscope import Example, InputError
from folscope.data import building
from folscope.data.sources import Chunk
from folscope.experiments.runs.run_config import load
from folscope.logic.tasks import prove
from folscope.probes import registry

FILES = {
    "task.py": """
import pathlib, folscope, helper
OP = min
class Base:
    offset = 0
class Maker(Base):
    pass
def pick(random, split):
    import late
    words = pathlib.Path(__file__).with_name("words.txt").read_text().split()
    for _ in range(300):
        a, b = random.randrange(30), random.randrange(30)
        rare = helper.rare(a, b) if split == "train" else 0
        yield folscope.Example(f"{words[0]} {a} {b}", OP(a, b) + Maker.offset + late.MORE + rare)  # a comment
""",
    "helper.py": "import deeper\ndef rare(a, b):\n    return deeper.MORE * (a == 7 and b < 5)\n",
    "deeper.py": "MORE = 0\n",
    "late.py": "MORE = 0\n",
    "words.txt": "pick\n",
}


def built(folder, task, **settings):
    config = load(
        "prover-small", {"task": task, "problems": None, "problems.tokens": 4000, "problems.tests": 8} | settings
    )
    return building.build(config.recipe(), folder / "corpus")


@pytest.fixture
def task_file(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return f"{tmp_path}/task.py:pick"


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("task.py", "OP = min", "OP = max"),
        ("task.py", "offset = 0", "offset = 1"),
        ("deeper.py", "0", "10"),
        ("late.py", "0", "10"),
        ("words.txt", "pick", "take"),
    ],
)
def test_a_task_that_yields_other_problems_is_refused(task_file, tmp_path, file, old, new):
    built(tmp_path, task_file)
    edit(tmp_path / file, old, new)
    with pytest.raises(InputError, match='"pick" no longer yields these problems'):
        built(tmp_path, task_file)


def test_a_task_that_yields_the_same_problems_goes_on_however_it_is_written(task_file, tmp_path):
    before = built(tmp_path, task_file).fingerprint
    edit(tmp_path / "task.py", "OP(a, b)", "sorted([a, b])[0]")
    assert built(tmp_path, task_file).fingerprint == before


def test_a_task_that_ignores_its_seed_goes_on_and_is_told_so(tmp_path, capsys):
    def careless(random, split):
        return [Example(unseeded.randrange(1000), "a") for _ in range(100)]

    assert built(tmp_path, careless).fingerprint == built(tmp_path, careless).fingerprint
    assert "other problems at each call" in capsys.readouterr().err


def test_a_changed_built_in_task_goes_on_from_its_stored_corpus_and_says_so(tmp_path, monkeypatch, capsys):
    before = built(tmp_path, "prove", **{"problems.tokens": 500}).fingerprint
    monkeypatch.setattr(prove, "TESTED_SIZES", range(2, 4))
    assert built(tmp_path, "prove", **{"problems.tokens": 500}).fingerprint == before
    assert 'The built-in task "prove" has changed' in capsys.readouterr().err


def judged_by(judge):
    def reverse(random, split):
        return [Example(" ".join(random.choices("abcd", k=4)), "a", {"length": 4}) for _ in range(100)]

    return {"task": folscope.task(judge=judge)(reverse), "train.rate": 0.1}


@pytest.fixture(scope="module")
def lenient(tmp_path_factory):
    return tiny_task.run(tmp_path_factory.mktemp("lenient"), judged_by(lambda problem, answer: True)).path


def test_a_changed_judge_has_every_point_measured_again(lenient, tmp_path):
    strict = judged_by(lambda problem, answer: False)
    before = folscope.open_run(lenient).curve("test/accuracy")
    assert before.last == before.baselines["nearest"] == 1
    run = tiny_task.run(shutil.copytree(lenient, tmp_path / "run"), strict)
    after = run.curve("test/accuracy")
    assert set(after.values.index) == set(before.values.index) > set(run.steps)
    assert set(after.values) == {after.baselines["nearest"]} == {0} and not run.completions().is_right.any()
    assert list(run.path.glob("superseded/accuracy-1/records/accuracy/*"))


def test_scores_of_another_judge_are_made_again_even_at_steps_that_were_not_asked_for(lenient, tmp_path):
    def scored(steps, verdict):
        task = judged_by(lambda problem, answer: verdict)["task"]
        return folscope.score(lenient, tmp_path, probes="accuracy", steps=steps, task=task).curve("test/accuracy")

    first, *_, last = folscope.open_run(lenient).steps
    assert scored([last], True).values.to_dict() == {last: 1}
    strict = scored([first], False)
    assert strict.values.to_dict() == {first: 0, last: 0} and strict.baselines["nearest"] == 0


@pytest.mark.parametrize("resumes", [False, True])
def test_records_of_an_earlier_version_of_a_built_in_probe_join_no_new_ones(tmp_path, monkeypatch, resumes):
    settings = {"probes.cheap": "rank", "probes.cheap_points": 1, "train.steps": 3}
    probe = registry.find("rank")
    with monkeypatch.context() as patch:
        patch.setitem(registry._OWN, probe.name, replace(probe, measure=lambda _: [folscope.Record("old", 1)]))
        run = tiny_task.run(tmp_path, settings)
    monkeypatch.setitem(registry._OWN, probe.name, replace(probe, version=2))
    for _ in range(2):
        tiny_task.run(tmp_path, settings) if resumes else run.measure(probe.name, steps=[3])
    records = folscope.open_run(tmp_path).metrics().query("probe == 'rank'")
    assert set(records.step) == set(run.steps) > {3} and "old" not in set(records.metric)
    assert [path.name for path in tmp_path.glob("superseded/*")] == ["rank-version-1"]
    assert set(pd.read_parquet(tmp_path / "superseded/rank-version-1").metric) == {"old"}


def test_a_branch_cannot_change_the_judge_or_the_task(lenient, tmp_path):
    def reverse(random, split):
        yield Example(random.randrange(99), "other")

    run = folscope.open_run(lenient)
    for settings, cause in [
        (judged_by(lambda problem, answer: False), "another judge measured"),
        ({"task": reverse}, "no longer yields"),
        ({"task": "prove"}, "another task"),
        ({"task": "corpus"}, "corpus"),
        ({"sources.long.length": 4}, "no stage in train.stages has that source"),
        ({"train.warmup": 1}, "no effect after step 7"),
    ]:
        with pytest.raises(InputError, match=cause):
            run.branch(7, tmp_path / "branch", settings=settings, report=False)
    assert 7 not in run.steps
    assert (
        7
        in run.branch(7, tmp_path / "branch", settings={"task": judged_by(lambda *_: True)["task"]}, report=False).steps
    )


def test_a_judge_that_raised_can_be_mended(tmp_path):
    with pytest.raises(InputError, match="ZeroDivisionError"):
        tiny_task.run(tmp_path, judged_by(lambda problem, answer: 1 / 0))

    def asking(problem, answer):
        yield 3.5

    with pytest.raises(InputError, match="a prompt that it yields must be text"):
        tiny_task.run(tmp_path, judged_by(asking))
    assert tiny_task.run(tmp_path, judged_by(lambda problem, answer: True)).curve("test/accuracy").last == 1


def test_a_probe_starts_again_when_something_that_it_reads_changes(lenient, tmp_path):
    def reads(subject):
        yield folscope.Record("value", float((tmp_path / "value.txt").read_text()))

    run = folscope.open_run(shutil.copytree(lenient, tmp_path / "run"))
    for value in (1, 1, 2):
        (tmp_path / "value.txt").write_text(str(value))
        assert set(run.measure(reads).curve("reads/value").values) == {value}
    assert len(list(run.path.glob("superseded/*"))) == 1


def test_a_sweep_tells_two_tasks_of_one_source_apart_and_notices_a_new_judge(tmp_path):
    def constant(word, accepts):
        @folscope.task(judge=lambda problem, answer: accepts)
        def task(random, split):
            return [Example(number, word) for number in range(100)]

        return task

    for accepts in (True, False):
        arms = {f"arms.{word}.task": constant(word, accepts) for word in "ab"}
        settings = (
            tiny_task.SETTINGS | arms | {"train.rate": 0.1, "seeds": 1, "problems.train": None, "problems.test": None}
        )
        sweep = folscope.sweep("prover-small", tmp_path, settings, report=False)
        assert [run.seen(1).text[0][-1] for run in sweep.runs] == ["a", "b"]
        assert [run.curve("test/accuracy").last for run in sweep.runs] == [accepts] * 2


def test_prose_is_trained_on_whole_and_cannot_change_under_a_run(corpus_folder, tmp_path):
    prose = tmp_path / "prose.txt"
    prose.write_text(" ".join(map(str, range(150))))
    stages = sets(sources__mine__kind="prose", sources__mine__path=prose, train__stages="[{mix = {mine = 1}}]")
    quick = sets(train__rows="examples", train__stop_at=3, probes__cheap_points=0, probes__expensive_points=0)
    arguments = ["run", "smoke", "--out", tmp_path / "run", "--corpus", corpus_folder, "--no-report", *stages, *quick]
    command(*arguments)
    run = folscope.open_run(tmp_path / "run")
    assert any(text.endswith("149") for step in (1, 2, 3) for text in run.seen(step).text)
    edit(prose, "148", "841")
    assert "no longer gives the text" in command(*arguments, code=2).err


@given(st.lists(st.integers(0, 20), min_size=1), st.integers(2, 9))
def test_splitting_keeps_every_token_in_order_in_examples_that_fit(sizes, longest):
    tokens = np.array([token for size in sizes for token in [*range(1, size + 1), 0]])
    split = Chunk(tokens, np.array(sizes) + 1, np.arange(len(sizes))).split(longest, 0)
    assert split.tokens[split.tokens > 0].tolist() == tokens[tokens > 0].tolist() and split.lengths.max() <= longest
    assert np.flatnonzero(split.tokens == 0).tolist() == (np.cumsum(split.lengths) - 1).tolist()


def test_any_cut_of_the_corpuss_examples_is_told(small_laptop):
    assert "are cut at 192 tokens" in (small_laptop / "run.json").read_text("utf-8")


def sums(random, split):
    return [Example(f"{a} + {b}", a + b) for a in range(20) for b in range(20)]


@pytest.mark.parametrize("line", ["3+3", "3+ 3", "3 + 3\t6", '"3 + 3",6', "3 + 3 = 6"])
def test_a_held_out_line_that_misspells_a_trained_prompt_is_refused(tmp_path, line):
    (tmp_path / "held.txt").write_text(f"1 + 2\n\n{line}\n")
    with pytest.raises(InputError, match=r'held.txt:3: .*"3 \+ 3" would be trained on'):
        built(tmp_path, sums, **{"problems.held_out": str(tmp_path / "held.txt")})
    (tmp_path / "held.txt").write_text("\ufeff1 + 2\r\n\r\n3  + 3\r\n")
    built(tmp_path, sums, **{"problems.held_out": str(tmp_path / "held.txt")})


def test_held_out_problems_that_were_not_drawn_are_counted_and_not_refused(tmp_path, capsys):
    def reverse(random, split):
        return [Example(f"{a} {b}", f"{b} {a}") for a in range(30) for b in range(30)]

    # A prompt; words that were not drawn; a prompt and its answer; and the digits of "1 23", grouped otherwise.
    (tmp_path / "held.txt").write_text("3 4\n987 654\n0 1 1 0\n1 2 3\n12 30\n")
    built(tmp_path, reverse, **{"problems.held_out": str(tmp_path / "held.txt")})
    assert "4 of 5 lines match no problem that was drawn. The first is line 2." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("example", "cause"),
    [
        (lambda n, split: exit(0), "SystemExit"),
        (lambda n, split: Example(n, "a", {"big": 2**64}), "fit in 64 bits"),
        (lambda n, split: Example(n, "a", {"size": 1 if split == "train" else "one"}), "a number in some examples"),
        (lambda n, split: Example(n, "a", weight="1"), "weight must be a number"),
        (lambda n, split: Example(n, "\ud800"), "surrogate"),
        (lambda n, split: Example(n, "a", {"kind": "\ud800"}), "surrogate"),
        (lambda n, split: Example(n, "a", form=f"\ud800{n}"), "surrogate"),
    ],
)
def test_a_fault_in_a_task_is_named(tmp_path, example, cause):
    with pytest.raises(InputError, match=cause):
        built(tmp_path, lambda random, split: [example(n, split) for n in range(100)])


@pytest.mark.parametrize(
    ("preset", "setting"),
    [("prover", "corpus.tokens=200000"), ("smoke", "train.muon_rate=0.1"), ("smoke", "train.decay_share=0.1")],
)
@pytest.mark.parametrize("verb", ["run", "sweep", "corpus build"])
def test_a_setting_that_would_have_no_effect_is_refused(tmp_path, verb, preset, setting):
    assert "would have no effect" in command(*verb.split(), preset, "--out", tmp_path, "--set", setting, code=2).err
