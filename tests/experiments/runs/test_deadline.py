"""`--minutes`. The tests move the clock, so that none depends on the machine's speed."""

import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pandas as pd
import pytest
from running import folscope

import folscope as api
from folscope import deadline
from folscope.experiments.runs import measuring
from folscope.experiments.sweeps import launch
from folscope.training import loop

HOUR = 3600


@pytest.fixture
def clock(monkeypatch):
    """`leave(seconds)` skips to that long before the alarm."""
    skipped = [0.0]
    monkeypatch.setattr(deadline, "time", SimpleNamespace(time=lambda: time.time() + skipped[0]))
    monkeypatch.setattr(deadline, "_process_start", deadline.time.time)

    def leave(seconds):
        skipped[0] += deadline.seconds_left() - seconds
        signal.raise_signal(signal.SIGALRM)

    return SimpleNamespace(leave=leave)


def once_before(monkeypatch, module, name, condition, action):
    original, waiting = getattr(module, name), [action]

    def replacement(*arguments, **options):
        if waiting and condition(*arguments):
            waiting.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(module, name, replacement)


def records(folder):
    return api.open_run(folder).metrics().query("metric != 'tokens_per_second'").reset_index(drop=True)


def test_a_run_that_is_stopped_at_each_stage_goes_on_to_the_records_of_an_unbroken_one(
    smoke, tmp_path, monkeypatch, clock
):
    from folscope.api import reporting
    from folscope.study.corpus import study_recipe

    once_before(monkeypatch, study_recipe, "generated_sets", lambda *_: True, lambda: clock.leave(-1))
    once_before(monkeypatch, loop, "_load", lambda _, step, __: step == 13, lambda: clock.leave(1))
    once_before(monkeypatch, measuring, "measure", lambda _, __, subject: subject.step == 30, lambda: clock.leave(-1))
    monkeypatch.setattr(reporting, "conclude", lambda *_: clock.leave(-1))
    for progress in ["filled with examples", "saved at step 12 of 30", "saved at step 30 of 30", "report is not"]:
        stopped = folscope("run", "smoke", "--out", tmp_path, "--minutes", 60)
        assert progress in stopped.err.splitlines()[-1] and not stopped.out
    pd.testing.assert_frame_equal(records(tmp_path), records(smoke), check_exact=True)


def test_from_python_an_unfinished_call_gives_none(corpus_folder, tmp_path, monkeypatch, clock):
    once_before(monkeypatch, loop, "_load", lambda _, step, __: step == 3, lambda: clock.leave(1))
    settings = {"train.stop_at": 4, "probes.cheap": [], "probes.expensive": []}
    calls = [api.run("smoke", tmp_path, settings, corpus=corpus_folder, report=False, minutes=59.5) for _ in range(2)]
    assert calls[0] is None and calls[1].steps[-1] == 4
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_job_ends_by_the_commands_deadline_and_is_no_failure(tmp_path, capsys):
    jobs = [launch.python_job(name, lambda: time.sleep(HOUR), tmp_path / name, tmp_path / "log") for name in "ab"]
    with deadline.within(60), pytest.MonkeyPatch.context() as patch:
        assert float(deadline.for_job()[deadline.VARIABLE]) < time.time() + HOUR
        patch.setattr(deadline, "for_job", lambda: {deadline.VARIABLE: str(time.time() + 3)})
        launch.carry_out(jobs, launch.LocalExecutor(1, on_gpu=False), launch.Progress("runs", 2))
    assert "0 of 2 runs have finished" in capsys.readouterr().err
    assert (tmp_path / "log").read_text().count("Time is up") == 1


def test_a_command_that_ignores_the_alarm_is_ended_all_the_same():
    deaf = (
        "import signal, time\nfrom folscope import deadline\n"
        "with deadline.for_process(0.001): signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(3600)"
    )
    ended = subprocess.run([sys.executable, "-c", deaf], capture_output=True, text=True)
    assert ended.returncode == 0 and "Time is up" in ended.stderr


@pytest.mark.parametrize("minutes", ["0", "-1", "nan", "inf"])
@pytest.mark.parametrize(
    "command", [["run", "smoke"], ["sweep", "smoke"], ["branch", "x", "--at", 1], ["why", "x", "--curve", "y"]]
)
def test_minutes_must_be_a_positive_number(tmp_path, command, minutes):
    assert "above 0" in folscope(*command, "--out", tmp_path, "--minutes", minutes, code=2).err
