"""Folders that earlier releases wrote. Add an archive for each new format, and never replace one."""

import json
import shutil
from pathlib import Path

import pytest
from running import folscope, sets

from folscope import InputError, open_run, open_sweep
from folscope.data import building
from folscope.experiments.runs.run_config import load
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.store.config_files import TODAY
from folscope.store.corpus_folder import Corpus
from folscope.store.first_format import first_format
from folscope.store.old_configs import OldDialect, upgraded
from folscope.store.run_folder import RunFolder

SWEEP_RUNS = [f"sweep/runs/{arm}-seed0" for arm in ("main", "primed", "mixed")]


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Work in the folders of format 2, which were stopped midway. Their release counted their records, and went on
    with a copy to give the losses of unbroken runs."""
    shutil.unpack_archive(Path(__file__).with_name("format-2.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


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

    assert "from step 2" in folscope("run", folder / "run.toml", "--out", folder / "run", "--no-report").err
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


def test_a_run_of_format_2_goes_on_with_its_retired_preset_keys_and_probes(expected):
    identity = RunFolder(Path("run")).info.identity
    assert load("run.toml", (), OldDialect()).identity(Corpus(Path("run/corpus")).identity) == identity
    for stop, start in [(5, 4), (6, 5)]:  # the second call finds a folder of format 3
        done = folscope("run", "run.toml", "--out", "run", "--no-report", *sets(train__stop_at=stop))
        assert f"from step {start}" in done.err and "has changed" not in done.err
    assert went_on_as_its_release_did("run", expected)
    assert {"accuracy", "pairs", "knockout"} <= set(open_run("run").metrics().query("step == 6").probe)
    assert counts("run")["generation"] == expected["records"]["run"]["generation"]
    assert open_run("branch").parent is not None
    assert 'Use "laptop"' in folscope("run", "run.toml", "--out", "new", code=2).err


def test_a_branch_of_format_2_goes_on_and_a_new_one_of_its_parent_is_todays(expected):
    command = ["branch", "run", "--at", 3, "--no-report", "--without", "random"]
    command += sets(train__schedule="cosine", train__rate=0.001, train__stop_at=6)
    retired = sets(probes__cheap="conclusions", probes__dear="ablation")
    assert "from step 4" in folscope(*command, *retired, "--out", "branch").err
    assert went_on_as_its_release_did("branch", expected)

    assert "probes.expensive" in folscope(*command, *retired, "--out", "new", code=2).err
    folscope(*command, *sets(probes__cheap="[]", probes__expensive="[]"), "--out", "new")
    assert first_format(Path("new")) == 3
    assert RunFolder(Path("new")).info.identity == RunFolder(Path("branch")).info.identity


def test_a_sweep_of_format_2_goes_on_by_its_command_and_by_its_stored_configs(expected):
    (corpus,) = Path("sweep/corpora").iterdir()
    job = ["run", "sweep/configs/main-seed0.toml", "--out", SWEEP_RUNS[0], "--corpus", corpus, "--no-report"]
    assert "from step 2" in folscope(*job, *sets(train__stop_at=3)).err
    shutil.rmtree(SWEEP_RUNS[0])  # as if its job had been waiting in a queue
    assert "from step 0" in folscope(*job).err

    command = ["sweep", "sweep.toml", "--out", "sweep", "--no-report", "--jobs", 1, *sets(prose="prose.txt")]
    folscope(*command)
    assert [went_on_as_its_release_did(run, expected) for run in SWEEP_RUNS] == [False, True, True]
    Path("sweep/sweep.json").unlink()
    assert "3 of 3 runs have finished" in folscope(*command).err
    assert list(Path("sweep/corpora").iterdir()) == [corpus]


def test_an_english_corpus_of_format_2_is_finished_with_the_same_bytes(expected):
    manifest = Path("english/manifest.json").read_bytes()
    for path in [*Path("english").rglob("00001.*"), Path("english/manifest.json")]:
        path.unlink()
    folscope("corpus", "build", "english.toml", "--out", "english")
    assert Path("english/manifest.json").read_bytes() == manifest
    assert folscope("corpus", "audit", "english", "--sample", 20).out.endswith("The audit passed.\n")


def test_a_recipe_of_format_2_gives_the_same_corpus_in_a_new_folder(expected):
    fresh = building.build(load("run.toml", (), OldDialect()).recipe(), Path("fresh"))
    assert fresh.fingerprint == Corpus(Path("run/corpus")).fingerprint and first_format(fresh.folder) == 3


def test_scores_of_format_2_go_on_with_their_retired_probe(expected):
    folscope("score", "run", "--out", "scores", "--statements", "statements.txt", "--probe", "generation")
    assert counts("scores")["generation"] == expected["records"]["scores"]["generation"]
    assert RunFolder(Path("scores")).has("accuracy", 4)


def resolved(name, dialect, prose_key):
    """A preset's config, or that of one of its runs, as in "transfer/logic-first-seed0"."""
    preset, _, run = name.partition("/")
    if run:
        runs = load_sweep(preset, ["prose=prose.txt"], dialect=dialect).runs
        config = next(planned.config for planned in runs if planned.name == run)
    else:
        config = load(preset, [f"{prose_key}=prose.txt"] if preset == "paper-primed" else [], dialect)
    return config.model_dump(mode="json")


def released_presets():
    """As that release resolved them, with one seed of each arm."""
    configs = json.loads(Path("presets.json").read_bytes())
    by_arm = {name.partition("-seed")[0]: name for name in configs}
    return {name: upgraded(configs[name]) for name in by_arm.values()}


def test_an_old_folders_preset_is_the_released_one(expected):
    for name, released in released_presets().items():
        config = resolved(name, OldDialect(), "train.prose")
        for section in ("seed", "corpus", "eval", "model", "train", "probes", "claims"):
            assert config[section] == released[section], (name, section)


def test_the_presets_that_stay_train_as_they_did(expected):
    staying = {name: old for name, old in released_presets().items() if not name.startswith(("demo", "replicate/"))}
    assert len(staying) == 22
    for name, released in staying.items():
        config = resolved(name, TODAY, "sources.prose.path")
        if config["train"]["optimizer"] == "adamw":
            config["train"]["muon_rate"] = released["train"]["muon_rate"]  # it is not used
        for section in ("seed", "corpus", "model", "train"):
            assert config[section] == released[section], (name, section)


def test_an_old_config_finds_its_code_in_the_working_folder_and_keeps_its_probes_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").touch()
    Path("configs").mkdir()
    Path("configs/run.toml").write_text('probes = { cheap = ["own.py:accuracy"], dear = ["generation", "ablation"] }')
    probes = load("configs/run.toml", (), OldDialect()).probes
    assert (probes.cheap, probes.expensive) == ((f"{Path.cwd() / 'own.py'}:accuracy",), ("knockout",))
    with pytest.raises(InputError, match=r"Use probes\.expensive"):
        load("configs/run.toml")
