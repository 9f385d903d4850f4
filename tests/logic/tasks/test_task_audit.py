"""The audit of a corpus of tasks finds what a faulty build lets through."""

from dataclasses import replace
from itertools import cycle

import pytest

from folscope.data import building
from folscope.data.definition import Example
from folscope.data.lookup import find
from folscope.data.sampled import SampledRecipe
from folscope.data.splits import ProblemsConfig, Splits
from folscope.logic.syntax import spaced
from folscope.logic.tasks import conclude
from folscope.logic.tasks.task_audit import _keys, audit


def reverse(random, split):
    for _ in range(200):
        words = random.choices("abcdefgh", k=random.randint(2, 4))
        tags, parts = {"length": len(words), "first": words[0]}, [{"word": word} for word in words]
        yield Example(" ".join(words), " ".join(words[::-1]), tags, parts=parts)


def audited(folder, task, **problems):
    config = ProblemsConfig(**{"count": 60, "tests": 4} | problems)
    return audit(building.build(SampledRecipe([find(task)], config, 384), folder), sample=1000)


@pytest.mark.parametrize(
    ("task", "without"),
    [
        (reverse, {"length": 3, "first": ["a", "b"]}),
        ("conclude", {"outer": ["→"], "inner": ["¬"]}),
        ("prove", {"rule": ["F∧"]}),
    ],
)
def test_training_on_a_combination_that_was_to_be_left_out_is_a_fault(tmp_path, monkeypatch, task, without):
    assert audited(tmp_path / "sound", task, without=without)["faults"] == []
    monkeypatch.setattr(Splits, "_is_wanted", lambda *_: True)
    faults = audited(tmp_path / "broken", task, without=without)["faults"]
    assert faults and all("problems.without" in fault for fault in faults)


def test_the_audit_names_the_tags_that_it_cannot_check(tmp_path):
    assert audited(tmp_path, reverse, without={"word": ["a"], "length": 2})["unchecked"] == ["word"]


@pytest.mark.parametrize(("task", "ladder"), [(reverse, "reverse/length"), ("prove", "prove/connectives")])
def test_a_ladder_problem_that_is_trained_on_is_a_fault(tmp_path, monkeypatch, task, ladder):
    def of_the_rung(splits, _):
        return (replace(problem, form=1) for problem in splits.at_rung(ladder.partition("/")[2], 4))

    settings = {"ladders": {ladder: [4]}, "rung_problems": 4}
    sound = audited(tmp_path / "sound", task, **settings)
    assert (sound["ladder_problems"], sound["faults"]) == (4, [])
    monkeypatch.setattr(Splits, "training", of_the_rung)
    assert any("a ladder problem" in fault for fault in audited(tmp_path / "broken", task, **settings)["faults"])


def test_a_tests_instance_of_a_rule_beside_another_idle_premise_is_a_fault(tmp_path, monkeypatch):
    def with_idle_premise(splits, _):
        test = splits.test[0]
        unused = next(letter for letter in spaced.LETTERS if letter not in test.prompt.split())
        return cycle(
            [replace(test, prompt=test.prompt.replace(conclude.GIVEN, f"{conclude.GIVEN} {unused} ,"), form=1)]
        )

    monkeypatch.setattr(Splits, "training", with_idle_premise)
    (fault,) = audited(tmp_path, "conclude", count=1)["faults"]
    assert fault.startswith("the form of a test problem")


@pytest.mark.parametrize(("answer", "has_form"), [("= b ; open", False), ("open", False), ("= b : a", True)])
def test_an_open_branch_is_no_problem_of_its_own_whatever_its_working(answer, has_form):
    assert bool(_keys(Example("T = a b F p a", answer, {"task": "prove"}))) == has_form
