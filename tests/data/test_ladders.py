"""Ladders of complexity and held-out combinations."""

import re
from itertools import islice
from random import Random

import pytest
import tiny_task
import torch
from tiny_task import reverse
from torch.nn.functional import one_hot

import folscope
from folscope import InputError
from folscope.data.lookup import find
from folscope.data.rungs import rung_of, stored_rungs
from folscope.data.splits import ProblemsConfig, Splits, form_key
from folscope.experiments.runs.measuring import inputs_of
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.tasks import prove
from folscope.logic.tasks.problems import tags_of
from folscope.model import weights
from folscope.model.backends.backend import Backend
from folscope.probes import ladders
from folscope.probes.subject import Subject
from folscope.store.run_folder import RunFolder


@pytest.mark.parametrize(
    ("tag", "rungs", "held"),
    [
        ("connectives", [9, 18, 36], {"depth": 5, "atoms": 4, "quantifiers": 0}),
        ("depth", [4, 9, 14], {"connectives": 18, "atoms": 4}),
        ("atoms", [1, 7, 12], {"connectives": 18, "depth": 5}),
        ("quantifiers", [0, 3, 12], {"connectives": 12, "depth": 5, "atoms": 4}),
        ("premises", [0, 5, 12], {"depth": 3}),
    ],
)
def test_a_ladder_of_prove_varies_one_tag_and_has_valid_and_invalid_problems_in_turn(tag, rungs, held):
    for rung in rungs:
        for number, problem in enumerate(islice(prove.ladders(Random(0), tag, rung), 4)):
            statement = prove.statement_of(problem.prompt)
            tags = tags_of(*statement.formulas) | {"premises": len(statement.premises)}
            assert tags.items() >= {tag: rung, **held}.items()
            assert is_valid_by_z3(statement) == (number % 2 == 0)
            assert is_valid_by_z3(statement._replace(premises=())) == (number % 2 == 0)


def test_a_rung_has_all_the_new_problems_if_there_are_too_few():
    def pairs(random, split):
        for _ in range(50):
            digits = random.choices("012", k=random.randint(1, 3))
            yield folscope.Example(" ".join(digits), "x", tags={"length": len(digits)})

    rung = rung_of(Splits(find(pairs), ProblemsConfig()), "length", 2, {form_key("0 0"), form_key("2 1")})
    assert sorted(problem.prompt for problem in rung.problems) == ["0 1", "0 2", "1 0", "1 1", "1 2", "2 0", "2 2"]


def test_a_rung_stays_half_valid_though_valid_forms_are_the_fewer():
    splits = Splits(find("prove"), ProblemsConfig(rung_problems=40))
    valid_forms = [form_key(problem.form) for problem in islice(splits.at_rung("connectives", 4), 0, 40, 2)]
    rung = rung_of(splits, "connectives", 4, set(valid_forms)).problems
    assert (len(rung), sum(problem.steps[-1].answer == "open" for problem in rung)) == (40, 20)


SMALL = {"task": reverse, "model.layers": 2, "model.heads": 2, "model.width": 32, "model.context": 32}
SMALL |= {"train.steps": 100, "train.batch": 16, "train.warmup": 10, "problems.tests": 10, "problems.count": 100}
SMALL |= {"probes.cheap": [], "probes.cheap_points": 1, "probes.expensive_points": 1, "problems.rung_problems": 12}


def test_any_task_gets_ladders_whose_accuracy_is_that_of_the_plain_model(tmp_path):
    settings = SMALL | {"problems.train.length": [2, 3], "problems.ladders.length": [3, 4]}
    run = folscope.run("concluder", tmp_path, settings, report=False)
    model, tokenizer = run.model(), run.tokenizer()
    trained = {row.split(" <|answer|>")[0] for step in range(1, 10) for row in run.seen(step).text}

    def is_right(step):
        ids = torch.tensor([0, *tokenizer.encode(f"{step.prompt} <|answer|> {step.answer}").ids, 0])
        start = len(step.prompt.split()) + 2
        return bool((model(ids[None, :-1])[0].argmax(-1) == ids[1:])[start - 1 :].all())

    rungs = list(stored_rungs(RunFolder(tmp_path).corpus()))
    assert [(rung.ladder, rung.value, len(rung.problems)) for rung in rungs] == [("length", 3, 12), ("length", 4, 12)]
    for _, length, problems, _ in rungs:
        assert all(len(step.prompt.split()) == 1 + length and step.prompt not in trained for step in problems)
        expected = sum(is_right(step) for step in problems) / 12
        assert run.curve(f"ladder/exact_match/length {length}").last == pytest.approx(expected)
    assert run.curve("ladder/exact_match/length 3").last > run.curve("ladder/exact_match/length 4").last


def test_a_rung_that_cannot_be_made_or_does_not_fit_is_refused(tmp_path):
    small = {"task": "prove", "train.steps": 1, "problems.tests": 1, "problems.rung_problems": 1}
    small |= {"problems.ladders.width": [3]}
    with pytest.raises(InputError, match='prove has no ladder "width"'):
        folscope.run("prover-small", tmp_path / "a", small)
    del small["problems.ladders.width"]
    with pytest.raises(InputError, match=r"rung 54 of connectives takes 3\d\d tokens"):
        folscope.run("prover-small", tmp_path / "b", small | {"problems.ladders.connectives": [54]})


def has_negated_implication(text):
    """By counting brackets."""
    for match in re.finditer(r"¬ \(", text):
        depth = 0
        for word in text[match.start() + 1 :].split():
            depth += (word == "(") - (word == ")")
            if depth == 0 or (depth == 1 and word == "→"):
                break
        if word == "→":
            return True
    return False


def rules(problem):
    return {step.tags["rule"] for step in problem.steps}


@pytest.mark.parametrize(
    ("combination", "has_it"),
    [
        ({"outer": "¬", "inner": "→"}, lambda problem: any(has_negated_implication(s.prompt) for s in problem.steps)),
        ([{"rule": "F→"}, {"rule": "T∨"}], lambda problem: rules(problem) >= {"F→", "T∨"}),
        (
            {"rule": "F∧", "size": "3-99"},
            lambda problem: any(s.tags["rule"] == "F∧" and s.tags["size"] >= 3 for s in problem.steps),
        ),
    ],
)
def test_a_held_out_combination_is_in_every_test_and_in_no_training_problem(combination, has_it):
    held_out = Splits(find("prove"), ProblemsConfig(without=combination, tests=8))
    assert len(held_out.test) == 8 and all(map(has_it, held_out.test))
    assert not any(map(has_it, islice(held_out.training(), 150)))
    control = Splits(find("prove"), ProblemsConfig(test=combination, tests=8))
    assert control.test == held_out.test
    assert any(map(has_it, islice(control.training(), 150)))


@pytest.mark.parametrize("test", [{}, {"length": 3}])
def test_a_mistyped_combination_is_refused(test, monkeypatch):
    monkeypatch.setattr("folscope.data.splits._PATIENCE", 500)
    with pytest.raises(InputError, match=r'problems.without: "reverse" has no tag "lenght". Did you mean "length"'):
        Splits(find(reverse), ProblemsConfig(without={"lenght": 2}, test=test)).test  # noqa: B018


def test_an_answer_that_does_not_end_is_wrong(tmp_path):
    def constant(random, split):
        for _ in range(100):
            digits = random.choices("0123456789", k=random.randint(2, 4))
            yield folscope.Example(" ".join(digits), "yes", tags={"length": len(digits)})

    run = RunFolder(tiny_task.run(tmp_path, {"task": constant, "problems.ladders.length": [4], "train.steps": 1}).path)
    inputs = inputs_of(run, run.corpus())
    yes, end = inputs.codec.tokenizer.token_to_id("yes"), inputs.codec.end

    def exact_match(word_after_yes):
        model = weights.load(run.snapshot(None))
        size = model.config.vocabulary
        model.forward = lambda ids, *_: one_hot(torch.where(ids == yes, word_after_yes, yes), size).float()
        subject = Subject(model, 1, inputs)
        subject.backend = Backend(model)
        return next(record.value for record in ladders.measure(subject) if record.metric == "exact_match")

    assert (exact_match(end), exact_match(yes)) == (1, 0)


def test_the_form_of_a_trained_step_is_not_new_to_a_ladder(tmp_path):
    def shorten(random, split):
        for _ in range(200):
            digits = random.choices("01", k=random.choice([2, 8]))
            text, tail = " ".join(digits), " ".join(digits[-2:])
            steps = [folscope.Example(text, tail), folscope.Example(tail, "done", form=tail)]
            yield folscope.Example(text, tail, tags={"length": len(digits)}, steps=steps)

    settings = {"task": shorten, "problems.count": 40, "problems.train.length": [8, 8], "train.steps": 1}
    settings |= {"problems.test.length": [8, 8], "problems.ladders.length": [2]}
    corpus = RunFolder(tiny_task.run(tmp_path, settings).path).corpus()
    assert corpus.trained_forms() >= {form_key(tail) for tail in ("0 0", "0 1", "1 0", "1 1")}
    assert not list(stored_rungs(corpus))


def test_a_rungs_accuracy_is_the_judges_and_a_task_gets_its_options(tmp_path):
    @folscope.task(judge=lambda problem, answer: problem.data == "anything")
    def lenient(random, split, accepts="nothing"):
        for _ in range(100):
            digits = random.choices("0123456789", k=random.randint(2, 4))
            yield folscope.Example(" ".join(digits), "yes", tags={"length": len(digits)}, data=accepts)

    settings = {"task": lenient, "problems.ladders.length": [4], "problems.rung_problems": 5, "train.steps": 30}
    strict = tiny_task.run(tmp_path / "strict", settings)
    assert (strict.curve("ladder/exact_match/length 4").last, strict.curve("ladder/accuracy/length 4").last) == (1, 0)
    run = tiny_task.run(tmp_path / "lenient", settings | {"problems.options.accepts": "anything"})
    assert run.curve("ladder/accuracy/length 4").last == 1
    assert run.measure("pass_at_k", steps=[30]).curve("ladder/pass@16/length 4").last == 1
    with pytest.raises(InputError, match=r'"lenient" has no argument "accept"\. Did you mean "accepts"'):
        tiny_task.run(tmp_path / "typo", settings | {"problems.options.accept": "anything"})
