from random import Random

import pytest
from dialogues import corrupted, driven, garbage

from folscope.data.definition import OPTIONS, Example
from folscope.logic import formula as f
from folscope.logic.calculi import rewrite_steps
from folscope.logic.catalogue import catalogue
from folscope.logic.skeleton import formula_key
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import parse, parse_formula
from folscope.logic.tasks import simplify
from folscope.logic.tasks.simplify import other_letter

WORDS = getattr(simplify.simplify, OPTIONS)["vocabulary"]


@pytest.fixture(scope="module")
def problems():
    return [problem for seed in range(3) for problem in simplify.simplify(Random(seed), "test")]


def formula_of(prompt):
    return spaced.read(prompt.removeprefix("simplify"))


def test_the_judge_accepts_the_rewriters_chains(problems):
    for problem in problems:
        answers = {step.prompt: step.answer for step in problem.steps}
        assert driven(simplify.judge(problem, problem.answer), answers.get).is_right
    rules = {step.answer.split()[0] for problem in problems for step in problem.steps}
    assert rules == {*simplify.RULES, "none"}


def test_every_step_that_the_judge_allows_keeps_the_meaning(problems):
    for step in (step for problem in problems[:80] for step in problem.steps):
        formula = formula_of(step.prompt)
        assert all(is_valid(f.equivalence(formula, result)) for _, result in rewrite_steps.rewrites(formula))


@pytest.mark.parametrize(
    ("start", "answers", "verdict"),
    [
        ("( ¬ ¬ p ∧ ¬ ¬ q )", ["DN ( ¬ ¬ p ∧ q )", "DN ( q ∧ p )", "none"], "simplified"),
        ("( ¬ ¬ p ∧ ¬ ¬ q )", ["DN ( p ∧ q )"], "wrong step"),  # two steps
        ("( ¬ ¬ p ∧ ¬ ¬ q )", ["DM ( p ∧ ¬ ¬ q )"], "wrong step"),
        ("( p ∧ p )", ["E8 p"], "wrong step"),  # the rule for ∨
        ("( ¬ ¬ p ∧ ¬ ¬ q )", ["DN ( p ∧ ¬ ¬ q )", "none"], "stopped early"),
        ("¬ ¬ p", ["DN p", "DN ¬ ¬ p"], "endless"),
        ("p", [f"DN {'¬ ¬ ' * count}p" for count in range(1, 10)], "endless"),
        ("¬ ¬ p", ["DN"], "malformed"),
    ],
)
def test_any_correct_single_step_is_right_if_the_chain_ends(start, answers, verdict, monkeypatch):
    monkeypatch.setattr(simplify, "MOST_STEPS", 8)
    rest = iter(answers[1:])
    outcome = driven(simplify.judge(Example(f"simplify {start}", ""), answers[0]), lambda _: next(rest))
    assert outcome[:2] == (verdict == "simplified", verdict)
    assert not list(rest)


def test_corrupted_steps_fail_or_keep_the_meaning(problems):
    random, accepted = Random(0), 0
    for problem in problems:
        for answer in (corrupted(random, problem.answer, WORDS), garbage(random, WORDS)):
            chain = driven(simplify.checked(problem.prompt, answer), lambda _: "")
            assert chain.verdict != "simplified"
            right = [] if chain.verdict == "wrong step" else chain.results
            assert all(is_valid(f.equivalence(formula_of(problem.prompt), result)) for result in right)
            accepted += len(right)
    assert accepted < 0.03 * len(problems)


def test_no_training_step_has_the_form_of_a_test_problem(problems):
    trained = {
        formula_key(formula_of(step.prompt))
        for seed in range(3)  # the same draws as the tests had
        for problem in simplify.simplify(Random(seed), "train")
        for step in problem.steps
    }
    assert trained.isdisjoint(formula_key(formula_of(problem.prompt)) for problem in problems)


def test_a_planted_side_of_a_held_out_rule_is_never_yielded(monkeypatch):
    sides = [*catalogue()["C6"].forms[0].sides, *catalogue()["C9"].forms[0].sides]
    harmless = parse_formula("p ∧ p")
    expressions = iter([*sides, *(f.negation(f.negation(side)) for side in sides), harmless])
    monkeypatch.setattr(simplify, "expression", lambda *_: next(expressions))
    monkeypatch.setattr(simplify, "_is_for_tests", lambda *_: False)
    assert next(simplify.simplify(Random(0), "train")).form == formula_key(harmless)


def test_a_corrupted_twin_is_a_right_step_with_another_letter(problems):
    twins = [(twin, problem) for problem in problems if (twin := other_letter(Random(0), problem))]
    assert len(twins) > 0.8 * len(problems)
    for twin, problem in twins:
        assert twin.answer != problem.answer
        assert next(simplify.checked(twin.prompt, twin.answer))  # the checker asks on only after a right step


def test_a_users_left_side_goes_to_the_model_and_the_result_comes_back():
    prompt, back = simplify.question(parse_formula("∀y (Cat(y) ∨ (Cat(y) ∧ Cat(tom) ∧ rain))"))
    assert prompt == "simplify ( p ∨ ( p ∧ q ∧ r ) )"
    assert back(spaced.read("p")) == parse("∀y Cat(y)").conclusions[0]
    assert formula_key(formula_of(prompt)) in simplify._forms_of(parse("A(b) ∨ (A(c) ∧ d ∧ A(b)) ↔ A(b)"))
    with pytest.raises(spaced.Inexpressible, match="it has →"):
        simplify.question(parse_formula("p ∧ (q → p)"))
