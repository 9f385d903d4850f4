"""What `folscope resume` takes from a folder, and what it refuses. tests/store has it continue each format."""

import json
import shutil
from pathlib import Path

import pytest
import tiny_task
from running import folscope, sets

from folscope import InputError, open_run, resume
from folscope.data import building
from folscope.errors import OutOfTime
from folscope.store.sweep_folder import read_sweep_info

OF_TASK = {"task": "own.py:reverse", "probes.cheap": "loss", "claims": []}
ECHOES = {"sources.echoes": "own.py:echoes"}


@pytest.fixture(autouse=True)
def stopped_folders(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "store/format-3.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}


def edit(old, new):
    Path("own.py").write_text(Path("own.py").read_text("utf-8").replace(old, new), "utf-8")


@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        ("study", {"sources.echoes.kind": "function"}),
        ("task", {}),
        ("task", {"task": "own.py:reverse", "probes.cheap": "loss"}),
        ("task", {"task": "own.py:reverse", "claims": []}),
        ("task/corpus", {}),
        ("branch", {}),
        ("sweep", {"task": "own.py:reverse"}),
    ],
)
def test_no_code_is_run_until_all_that_the_folder_names_is_given_again(folder, settings):
    edit("import folscope\n", "import folscope\nopen('ran', 'w')\n")
    before = everything()
    with pytest.raises(InputError, match="Give them again: --set"):
        resume(folder, settings)
    assert everything() == before


@pytest.mark.parametrize(
    ("folder", "settings", "options", "cause"),
    [
        ("prove", {"train.steps": 9}, {}, "train.steps was 4, is now 9"),
        ("prove", {"task": "conclude"}, {}, "task was"),
        ("prove", {"probes.precision": "native"}, {}, "probes.precision was"),
        ("prove", {"train.stop": 3}, {}, "train.stop_at"),
        ("prove", {}, {"jobs": 2}, "jobs has no effect"),
        ("prove/corpus", {"problems.tests": 5}, {}, "problems.tests was 4"),
        ("study", ECHOES | {"corpus.lexicon": "prose.txt"}, {}, "corpus.lexicon was not set"),
        ("study", ECHOES | {"sources.prose.path": "task.toml"}, {}, "no longer gives the text"),
        ("sweep", {"arms.slow.train.rate": 0.5}, {}, "train.rate was 0.01"),
        ("sweep", {"arms.fast.train.stop_at": 3}, {}, 'no arm "fast"'),
        ("sweep", {"sources.new.kind": "dyck"}, {}, "sources.new.kind was not set"),
        (".", {}, {}, "nothing to resume"),
    ],
)
def test_a_setting_that_would_change_the_numbers_or_do_nothing_is_refused(folder, settings, options, cause):
    before = everything()
    with pytest.raises(InputError, match=cause):
        resume(folder, settings, **options)
    assert everything() == before


@pytest.mark.parametrize(
    ("folder", "settings", "change"), [("task", OF_TASK, ("(2, 4)", "(1, 4)")), ("study", ECHOES, ("pqr", "pq"))]
)
def test_code_that_is_given_again_must_give_the_stored_data(folder, settings, change):
    edit(*change)
    with pytest.raises(InputError, match="no longer"):
        resume(folder, settings)


def test_a_stop_that_has_not_been_reached_is_kept():
    info = json.loads(Path("prove/run.json").read_bytes())
    info["config"]["train"]["stop_at"] = 3
    Path("prove/run.json").write_text(json.dumps(info))
    assert resume("prove", report=False).steps[-1] == 3


def test_a_damaged_corpus_is_named_and_resuming_it_builds_it_again():
    (shard,) = Path("task/corpus/shards").glob("*.tokens.npy")
    whole = shard.read_bytes()
    shard.unlink()
    with pytest.raises(InputError, match="folscope resume task/corpus"):
        resume("task", OF_TASK)
    folscope("resume", "task/corpus", *sets(task="own.py:reverse"))
    assert shard.read_bytes() == whole


def stopped_in_its_build(monkeypatch, start):
    def build(*_):
        raise OutOfTime

    with monkeypatch.context() as patch:
        patch.setattr(building, "build", build)
        start()


def test_a_run_that_was_stopped_while_its_corpus_was_built_resumes(monkeypatch):
    stopped_in_its_build(monkeypatch, lambda: tiny_task.run("new", minutes=5))
    with pytest.raises(InputError, match=r"--set task=FILE\.py:reverse"):
        resume("new")
    steps = set()
    resume("new", {"task": tiny_task.reverse}, report=False, callback=lambda step, _: steps.add(step))
    assert open_run("new").steps[-1] == max(steps) == 12


def test_so_does_a_sweep_with_its_claims_and_its_settings_for_slurm(monkeypatch):
    settings = sets(claims="own.py:shrinks", slurm__partition="long")
    stopped_in_its_build(
        monkeypatch, lambda: folscope("sweep", "sweep.toml", "--out", "new", "--arm", "main", *settings)
    )
    assert "--set claims=own.py:shrinks" in folscope("resume", "new", code=2).err
    resumed = resume("new", {"task": "own.py:reverse", "claims": "own.py:shrinks"}, report=False)
    assert [run.steps[-1] for run in resumed.runs] == [4] and "shrinks" in Path("new/claims.json").read_text()
    assert read_sweep_info(Path("new")).slurm == {"partition": "long"}
