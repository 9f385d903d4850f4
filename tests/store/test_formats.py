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
