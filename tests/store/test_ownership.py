"""A command replaces or removes only what it wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import folscope

from folscope.errors import InputError
from folscope.store import contents
from folscope.store.files import claim, is_marked, write_json
from folscope.store.report_folder import LISTING, ReportFolder
from folscope.store.run_folder import RunFolder
from folscope.store.run_info import Begun
from folscope.training import checkpoints

USERS_JSON = json.dumps({"format": 1, "config": {"rate": 0.1}})


def with_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def log_at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"step": np.arange(1, 6), "loss": 1 / np.arange(1, 6)}).to_csv(path, index=False)
    return path


@pytest.fixture
def run(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path)
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("report RUN", ["phases.json", "report.html", "figures/curves.pdf", "tables/transitions.csv"]),
        ("sweep smoke", ["corpora/mine.txt", "configs/main-seed0.toml"]),
        ("sweep smoke", ["sweep.json"]),
        ("run smoke", ["run.json", "tokenizer.json"]),
        ("score RUN", ["run.json"]),
        ("branch RUN --at 1", ["run.json"]),
        ("corpus build smoke", ["recipe.json", "tokenizer.json"]),
        ("corpus build smoke", ["manifest.json"]),
        ("corpus export RUN/corpus", ["README.md"]),
        ("export RUN", ["config.json"]),
    ],
)
def test_a_users_folder_is_not_taken_for_a_commands_by_the_names_in_it(command, names, run, tmp_path):
    mine = with_files(tmp_path / "mine", dict.fromkeys(names, USERS_JSON))
    before = everything_in(mine)
    words = [word.replace("RUN", str(run)) for word in command.split()]
    assert str(mine) in folscope(*words, "--out", mine, code=2).err
    assert everything_in(mine) == before


@pytest.mark.parametrize("marker", ["why.json", "writer.json"])
@pytest.mark.parametrize("text", [USERS_JSON, "[]", "not JSON"])
def test_no_marker_counts_by_its_name_alone(marker, text, tmp_path):
    with (
        pytest.raises(InputError, match="not written by folscope"),
        claim(with_files(tmp_path, {marker: text}), marker),
    ):
        pass


@pytest.mark.parametrize("begun", [{"format": 1}, {"format": 2, "kind": "begun"}, Begun().model_dump()])
def test_a_run_that_any_release_has_only_begun_is_known(begun, tmp_path):
    write_json(tmp_path / "run.json", begun)
    assert is_marked(tmp_path, "run.json")


def test_a_report_does_not_replace_that_of_another_source(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = log_at(tmp_path / "a/metrics.csv"), log_at(tmp_path / "b/metrics.csv")
    folscope("report", first)
    before = everything_in(tmp_path)
    assert "holds the report of a/metrics.csv" in folscope("report", second, code=2).err
    assert str(run) in folscope("report", first, "--out", run, code=2).err
    assert everything_in(tmp_path) == before
    folscope("report", "a/metrics.csv")


def test_a_logs_page_does_not_give_its_local_path(tmp_path):
    folscope(
        "report", log_at(tmp_path / "a/metrics.csv"), log_at(tmp_path / "b/metrics.csv"), "--out", tmp_path / "out"
    )
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "a/metrics.csv, b/metrics.csv" in page and tmp_path.name not in page


@pytest.mark.parametrize("name", ["phases.json", "report.html", "tables/transitions.csv", "figures/losses.pdf"])
def test_a_users_file_in_a_runs_folder_is_not_overwritten(name, run):
    with_files(run, {name: "mine"})
    assert name in folscope("report", run, code=2).err
    assert (run / name).read_text() == "mine"


FALL = {"step": 20.0, "low": 18.0, "high": 23.0, "change": -1.5}
OLD_FILES = dict.fromkeys(["figures/losses.pdf", "figures/mine.png", "tables/transitions.csv"], "old")


@pytest.mark.parametrize("marks", [{"report.html": "old"}, {"phases.json": json.dumps({"train/loss": [FALL]})}])
def test_an_earlier_releases_report_is_set_aside_whole_and_its_verdicts_stay(marks, tmp_path):
    verdicts = {"claims.json": json.dumps({"mine": {"code": "0", "runs": [], "judged": {}}})}
    report = ReportFolder(with_files(tmp_path, OLD_FILES | marks | verdicts))
    assert not (tmp_path / "superseded").exists()  # reading a folder moves nothing
    report.reserve("report.html", "phases.json", "figures/losses.pdf")
    report.remove_outdated()
    kept = {tmp_path / "superseded/report" / name: text.encode() for name, text in (OLD_FILES | marks).items()}
    assert everything_in(tmp_path / "superseded") == kept and report.has("claims.json")


@pytest.mark.parametrize("phases", [{}, [], {"warm-up": [0, 100]}, {"stages": [{"step": 3}]}])
def test_a_users_phases_json_is_not_taken_for_a_reports(phases, tmp_path):
    report = ReportFolder(with_files(tmp_path, OLD_FILES | {"phases.json": json.dumps(phases)}))
    for name in ["phases.json", "figures/losses.pdf"]:
        with pytest.raises(InputError, match="no record of writing"):
            report.reserve(name)


def test_a_listing_cannot_name_a_file_outside_its_folder(tmp_path):
    with_files(tmp_path, {"mine.txt": "mine", f"out/{LISTING}": '{"sources": ["."], "files": ["../mine.txt"]}'})
    ReportFolder(tmp_path / "out").remove_outdated()
    assert (tmp_path / "mine.txt").exists()


def test_a_users_copies_beside_the_stored_steps_are_left_alone(run):
    names = ["checkpoints/00000009-best.safetensors", "snapshots/9.safetensors", "records/loss/9.parquet"]
    with_files(run, dict.fromkeys(names, "mine"))
    assert checkpoints.step_of(checkpoints.latest(run / "checkpoints")) == 2
    RunFolder(run).forget_after(0)
    contents.discard(run / "records")
    assert all((run / name).exists() for name in names) and not (run / "records/train").exists()
