"""A command's error recommends only flags that it has, unless it names the command that has them."""

import re
import shutil

import pytest
import tiny_task
from running import folscope as command
from typer.main import get_command

import folscope
from folscope.cli.main import app

TASK = """
import folscope

@folscope.task(judge=lambda problem, answer: True)
def lenient(random, split):
    yield folscope.Example(f"{random.randrange(30)} {random.randrange(30)}", "never ever so")
"""


def refusal(name, *arguments):
    message = command(name, *arguments, code=2).err
    own_flags = {flag for parameter in get_command(app).commands[name].params for flag in parameter.opts}
    assert set(re.findall(r"--[a-z-]+", re.sub(r"`folscope [^`]*`", "", message))) <= own_flags, message
    return message


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("advice")
    (folder / "task.py").write_text(TASK)
    task = f"{folder / 'task.py'}:lenient"
    return tiny_task.run(folder / "run", {"task": task, "train.steps": 3}).path, task


def test_score_takes_the_task_that_it_asks_for(judged, tmp_path):
    run, task = judged
    assert "--set task=FILE.py:lenient" in refusal("score", run, "--out", tmp_path / "a")
    command("score", run, "--out", tmp_path / "a", "--set", f"task={task}")
    assert folscope.open_run(tmp_path / "a").curve("test/accuracy").last == 1  # exact match would give 0
    assert folscope.score(run, tmp_path / "b", task=task).curve("test/accuracy").last == 1


@pytest.mark.parametrize(("setting", "cause"), [("task=prove", "no effect"), ("train.steps=3", "unknown key")])
def test_score_refuses_a_setting_that_would_have_no_effect(judged, tmp_path, setting, cause):
    assert cause in refusal("score", judged[0], "--out", tmp_path, "--set", setting)


def test_ask_does_not_recommend_the_flags_of_score(tmp_path):
    assert "only a run has steps" in refusal("ask", tmp_path, "p", "--step", 1)


def test_a_missing_corpus_gets_advice_that_suits_every_command(judged, tmp_path):
    run = shutil.copytree(judged[0], tmp_path / "run", ignore=shutil.ignore_patterns("corpus"))
    with pytest.raises(folscope.InputError, match="corpus is not there") as error:
        folscope.score(run, tmp_path / "scores")
    assert "--" not in str(error.value).removeprefix(str(run))  # `prove` gets it too, and has no --corpus
