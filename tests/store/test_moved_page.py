"""An earlier release's report is known for ours even if its page is gone."""

import json

import pytest

from folscope.errors import InputError
from folscope.store.report_folder import PAGE, PHASES, ReportFolder

FALL = {"step": 20.0, "low": 18.0, "high": 23.0, "change": -1.5, "start": 10.0, "end": 40.0, "level": 3.0}
OURS = ["figures/losses.svg", "figures/losses.pdf", "figures/losses.csv", "tables/transitions.csv", "tables/goal.csv"]
USERS = ["figures/skills.pdf", "tables/timeline.csv", "figures/mine.svg", "figures/mine.pdf", "figures/mine.csv"]


def left_behind(folder, phases):
    for name in [*OURS, *USERS]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("before")
    (folder / PHASES).write_text(json.dumps(phases))
    return folder


@pytest.mark.parametrize("phases", [{"train/loss": []}, {"train/loss": [FALL], "test/accuracy": []}])
def test_its_files_are_replaced_even_after_a_kill_and_the_users_are_kept(tmp_path, phases):
    ReportFolder(left_behind(tmp_path, phases)).reserve(PAGE, PHASES)
    report = ReportFolder(tmp_path)
    report.reserve(PAGE, PHASES, *OURS)
    for name in USERS[:2]:
        with pytest.raises(InputError, match="no record of writing"):
            report.reserve(name)
    report.remove_outdated()
    assert [(tmp_path / name).read_text() for name in USERS] == ["before"] * len(USERS)


@pytest.mark.parametrize("phases", [{}, [], {"warm-up": [0, 100]}, {"stages": [{"step": 3}]}])
def test_a_users_phases_json_vouches_for_nothing(tmp_path, phases):
    report = ReportFolder(left_behind(tmp_path, phases))
    for name in [PHASES, *OURS]:
        with pytest.raises(InputError, match="no record of writing"):
            report.reserve(name)


def test_a_users_page_in_place_of_the_moved_one_is_not_replaced(tmp_path):
    (left_behind(tmp_path, {"train/loss": []}) / PAGE).write_text("mine")
    with pytest.raises(InputError, match=PAGE):
        ReportFolder(tmp_path).reserve(PAGE)
