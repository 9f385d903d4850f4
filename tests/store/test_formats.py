"""Folders that earlier releases wrote. Add an archive for each new format, and never replace one."""

import shutil
from pathlib import Path

import pytest
from running import folscope

from folscope import open_run


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name)
def folder(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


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
