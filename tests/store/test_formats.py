"""Folders that earlier releases wrote. Add an archive for each new format, and never replace one."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from running import folscope, sets

from folscope import open_run, open_sweep, resume
from folscope.experiments.runs.run_config import load
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.store.corpus_folder import Corpus
from folscope.store.migrations import upgraded
from folscope.store.run_folder import RunFolder

SWEEP_RUNS = [f"sweep/runs/{arm}-seed0" for arm in ("main", "primed", "mixed")]
OWN_TASK = sets(task="own.py:reverse")


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path)
    return tmp_path


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Work in the folders of format 2, which were stopped midway. Their release counted their records, and went on
    with a copy to give the losses of unbroken runs."""
    shutil.unpack_archive(Path(__file__).with_name("format-2.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


@pytest.fixture
def third(tmp_path, monkeypatch):
    """The same for format 3. Its `why` lacks the trials of its second order, whose traces are kept too."""
    shutil.unpack_archive(Path(__file__).with_name("format-3.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


def asked_for(*command):
    """The settings that a refusal spells out, with their files in the working folder."""
    words = shlex.split(folscope(*command, code=2).err.partition("Give them again:")[2])
    assert words
    return [re.sub(r"/[^,=]*/", "", word) for word in words]


def test_a_released_run_opens_whole_and_goes_on(folder):
    run = open_run(folder / "run")
    stored = run.metrics()
    assert run.steps == [0, 2] and set(stored.probe) == {"train", "loss", "loss-baseline"}
    assert folscope("corpus", "audit", folder / "run/corpus").out.endswith("The audit passed.\n")
    assert len(run.seen(1)) and folscope("report", folder / "run").out

    folscope("score", folder / "run", "--out", folder / "again", "--probe", "loss", "--step", 2)
    query = "step == 2 and set == 'validation' and metric == 'loss'"
    found, expected = (own.query(query).value.tolist() for own in (open_run(folder / "again").metrics(), stored))
    assert found == pytest.approx(expected, abs=1e-4)

    assert "from step 2" in folscope("resume", folder / "run", "--no-report").err
    assert run.steps[-1] == 4


def test_a_released_run_can_be_branched_at_a_step_with_no_checkpoint(folder):
    stored = (folder / "run/run.json").read_bytes()
    parent = open_run(folder / "run")
    same = parent.branch(1, folder / "same", settings={"train.stop_at": 2}, report=False)
    assert same.curve("validation/loss").last == pytest.approx(parent.curve("validation/loss").last, abs=1e-4)
    without = parent.branch(1, folder / "without", "random", {"train.stop_at": 4})
    assert "random" in set(parent.seen(2).rule) - set(without.seen(2).rule)
    assert without.steps[-1] == 4 and (folder / "run/run.json").read_bytes() == stored


def counts(run):
    return open_run(run).metrics().groupby("probe").size().to_dict()


def went_on_as_its_release_did(run, expected):
    losses = open_run(run).metrics().query("probe == 'train' and metric == 'loss'").value.tolist()
    assert losses == pytest.approx(expected["losses"][run], abs=2e-5)
    assert json.loads(Path(run, "run.json").read_bytes())["format"] == 3
    return expected["records"][run].keys() <= counts(run).keys()


def test_format_2_opens_with_every_record_and_is_not_rewritten(expected):
    stored = {path: path.read_bytes() for path in Path().rglob("*.json")}
    assert {run: counts(run) for run in expected["records"]} == expected["records"]
    assert len(open_sweep("sweep").runs) == 3 and open_run("branch").parent.path == Path("run").resolve()
    assert [set(open_run("branch").seen(step).source) for step in (2, 4)] == [{"prose"}, {"corpus"}]
    assert folscope("report", "branch").out.strip().endswith("report.html")
    assert all(path.read_bytes() == data for path, data in stored.items())


def test_a_run_of_format_2_resumes_with_its_retired_keys_and_probes(expected):
    assert 'Use "laptop"' in folscope("run", "run.toml", "--out", "run", code=2).err
    again = asked_for("resume", "run")
    assert again == ["--set", "probes.cheap=accuracy,own.py:size"]
    Path("prose.txt").unlink()  # its tokens are stored
    for settings, start in [(sets(train__stop_at=5), 4), ([], 5)]:  # the second call finds a folder of format 3
        done = folscope("resume", "run", "--no-report", *again, *settings)
        assert f"from step {start}" in done.err and "has changed" not in done.err
    assert went_on_as_its_release_did("run", expected)
    assert {"accuracy", "pairs", "knockout"} <= set(open_run("run").metrics().query("step == 6").probe)
    assert counts("run")["generation"] == expected["records"]["run"]["generation"]
    assert open_run("branch").parent is not None


def test_a_branch_of_format_2_resumes_without_its_parent_and_equals_a_new_one(expected):
    command = ["branch", "run", "--at", 3, "--no-report", "--without", "random", "--out", "new"]
    command += sets(train__schedule="cosine", train__rate=0.001, probes__cheap="[]", probes__expensive="[]")
    folscope(*command)
    assert RunFolder(Path("new")).info.identity == RunFolder(Path("branch")).info.identity

    Path("run/corpus").rename("moved")
    shutil.rmtree("run")
    assert "from step 4" in folscope("resume", "branch", "--no-report", "--corpus", "moved").err
    assert went_on_as_its_release_did("branch", expected)


def test_a_sweep_of_format_2_resumes_even_a_run_that_had_not_begun(expected):
    (corpus,) = Path("sweep/corpora").iterdir()
    shutil.rmtree(SWEEP_RUNS[0])
    again = asked_for("resume", "sweep")
    assert again == ["--set", "sources.prose.path=PATH", "--set", "sources.echoes.function=own.py:echoes"]
    command = ["resume", "sweep", "--no-report", "--jobs", 1, *(word.replace("PATH", "prose.txt") for word in again)]
    assert "2 of 3 runs have finished" in folscope(*command).err
    assert [open_run(run).steps[-1] for run in SWEEP_RUNS] == [2, 2, 2]  # none passes the stop before all are there
    folscope(*command)
    assert [went_on_as_its_release_did(run, expected) for run in SWEEP_RUNS] == [False, True, True]
    assert list(Path("sweep/corpora").iterdir()) == [corpus]


def test_an_english_corpus_of_format_2_is_finished_with_the_same_bytes(expected):
    manifest = Path("english/manifest.json").read_bytes()
    for path in [*Path("english").rglob("00001.*"), Path("english/manifest.json")]:
        path.unlink()
    folscope("resume", "english")
    assert Path("english/manifest.json").read_bytes() == manifest
    assert folscope("corpus", "audit", "english", "--sample", 20).out.endswith("The audit passed.\n")


def test_a_config_of_format_2_gives_the_same_corpus_in_a_new_folder(expected):
    Path("fresh").mkdir()
    shutil.copy("run/corpus/recipe.json", "fresh")
    assert Corpus(resume("fresh")).fingerprint == Corpus(Path("run/corpus")).fingerprint


def test_scores_of_format_2_go_on_with_the_successor_of_their_probe(expected):
    command = ["score", "run", "--out", "scores", "--statements", "statements.txt", "--probe"]
    assert 'Use "accuracy"' in folscope(*command, "generation", code=2).err
    folscope(*command, "accuracy")
    assert counts("scores")["generation"] == expected["records"]["scores"]["generation"]
    assert RunFolder(Path("scores")).has("accuracy", 4)


def test_a_users_probe_keeps_its_name_from_the_successor_of_a_retired_one():
    probes = upgraded({"probes": {"cheap": ["own.py:accuracy"], "dear": ["generation", "ablation"]}})["probes"]
    assert (probes["cheap"], probes["expensive"]) == (["own.py:accuracy"], ["knockout"])


def test_format_3_opens_with_every_record_and_is_not_rewritten(third):
    stored = {path: path.read_bytes() for path in Path().rglob("run.json")}
    assert {run: counts(run) for run in third["records"]} == third["records"]
    assert len(open_sweep("sweep").runs) == 2 and open_run("branch").parent.path == Path("task").resolve()
    assert set(open_run("branch").seen(30).length) <= {2, 3}
    assert all(path.read_bytes() == data for path, data in stored.items())


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("study", {"sources.echoes.function"}),
        ("prove", set()),
        ("task", {"task", "probes.cheap", "claims"}),
        ("branch", {"task"}),
        ("sweep", {"task", "arms.slow.probes.cheap"}),
    ],
)
def test_format_3_resumes_past_its_stop_with_the_code_that_it_asks_for(third, name, keys):
    again = asked_for("resume", name) if keys else []
    assert {setting.partition("=")[0] for setting in again[1::2]} == keys
    folscope("resume", name, "--no-report", *again)
    assert all(went_on_as_its_release_did(run, third) for run in third["losses"] if run.startswith(name))


def test_a_why_of_format_3_resumes_with_its_own_question_though_its_run_has_gone_on(third):
    question = json.loads(Path("why/why.json").read_bytes())["question"]
    folscope("run", "task.toml", "--out", "task", "--no-report")
    assert "--set run=DIR" in folscope("resume", "why", code=2).err
    assert "not the run" in folscope("resume", "why", *sets(run="prove"), code=2).err
    assert folscope("resume", "why", "--jobs", 1, *sets(run="task"), *OWN_TASK).out == "why/report.html\n"
    for name, trace in third["traces"].items():
        assert json.loads(Path("why/trials", name).read_bytes())["values"] == pytest.approx(trace["values"], abs=1e-4)
    assert json.loads(Path("why/why.json").read_bytes())["question"] == question
    assert resume("why", {"task": "own.py:reverse"}).page.exists()  # it now knows its run


def test_a_command_resumes_a_folder_only_if_its_config_agrees(third):
    refusal = folscope("run", "study.toml", "--out", "study", *sets(train__batch=3), code=2).err
    assert "train.batch was 2, is now 3" in refusal and "folscope resume study" in refusal
    assert "from step 3" in folscope("run", "study.toml", "--out", "study", "--no-report").err
    assert went_on_as_its_release_did("study", third)


def resolved(name):
    """A preset's config, or that of one of its runs, as in "transfer/logic-first-seed0"."""
    preset, _, run = name.partition("/")
    if run:
        runs = load_sweep(preset, ["prose=prose.txt"]).runs
        config = next(planned.config for planned in runs if planned.name == run)
    else:
        config = load(preset, ["sources.prose.path=prose.txt"] if preset == "paper-primed" else [])
    return config.model_dump(mode="json") | {"model": config.model.as_stored()}


def released_presets():
    """As that release resolved them, with one seed of each arm."""
    configs = json.loads(Path("presets.json").read_bytes())
    by_arm = {name.partition("-seed")[0]: name for name in configs}
    return {name: upgraded(configs[name]) for name in by_arm.values()}


def test_the_presets_that_stay_train_as_they_did(expected):
    staying = {name: old for name, old in released_presets().items() if not name.startswith(("demo", "replicate/"))}
    assert len(staying) == 22
    for name, released in staying.items():
        config = resolved(name)
        del config["train"]["backend"]  # it changes no number
        assert config["train"].pop("init") is None
        assert config["train"].pop("prompt_share") == 0
        if config["train"]["optimizer"] == "adamw":
            config["train"]["muon_rate"] = released["train"]["muon_rate"]  # it is not used
        for section in ("seed", "corpus", "model", "train"):
            assert config[section] == released[section], (name, section)
