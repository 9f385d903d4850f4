from itertools import islice
from random import Random

import pytest
from dialogues import driven

from folscope.data.definition import OPTIONS
from folscope.logic import formula as f
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Atom, Compound
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Dialect, parse
from folscope.logic.tasks import prove
from folscope.logic.tasks.problems import form_of, forms_in, is_held_out

HELD_OUT = [form for rule in catalogue().values() if rule.held_out for form in rule.forms]
LONG = "(p ∧ " * 27 + "p" + ")" * 27  # as a premise, it takes 28 steps: twice as many as are trained on


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_judge_accepts_each_reference_proof_with_its_verdict(split):
    vocabulary = set(getattr(prove.prove, OPTIONS)["vocabulary"])
    for problem in prove.prove(Random(0), split):
        answers = {step.prompt: step.answer for step in problem.steps}
        outcome = driven(prove.judge(problem, problem.answer), answers.get)
        assert outcome[:2] == (True, "proved" if problem.tags["verdict"] == "valid" else "refuted")
        assert not driven(prove.judge(problem, ""), answers.get).is_right
        assert {word for pair in answers.items() for word in " ".join(pair).split()} <= vocabulary


def disguised(random, statement):
    """With other letters, and the operands of ∧ and ∨ in another order."""
    letters = dict(zip(dict.fromkeys(f.atoms(*statement.formulas)), random.sample(spaced.LETTERS, 12), strict=False))

    def changed(formula):
        if type(formula) is Atom:
            return Atom(letters[formula])
        parts = list(map(changed, formula.parts))
        if formula.op in (f.AND, f.OR):
            random.shuffle(parts)
        return Compound(formula.op, tuple(parts))

    return statement.map(changed)


def test_a_planted_link_of_a_held_out_rule_is_never_yielded(monkeypatch):
    random = Random(0)
    planted = [link for form in HELD_OUT for _ in range(5) for link in spaced.links(disguised(random, form))]
    harmless = parse("p ⊨ p ∨ q")
    statements = iter([*planted, harmless])
    monkeypatch.setattr(prove, "training_statement", lambda *_: next(statements))
    monkeypatch.setattr(prove, "LONGEST_STEP", 10_000)
    assert next(prove.prove(random, "train")).form == form_of(harmless)


def test_a_held_out_rule_is_not_trained_on_as_the_rest_of_a_longer_proof(monkeypatch):
    harmless = parse("p ⊨ p ∨ q")
    statements = iter([parse("(p ∨ r) → q, ¬q ⊨ (¬p ∧ ¬r) ∧ s"), harmless])  # its first branch is C1
    monkeypatch.setattr(prove, "training_statement", lambda *_: next(statements))
    assert next(prove.prove(Random(0), "train")).form == form_of(harmless)


def test_no_trained_rule_is_taken_for_a_held_out_one():
    trained = [form for rule in catalogue().values() if not rule.held_out for form in rule.forms]
    assert not [link for form in trained for link in spaced.links(form) if is_held_out(link)]


def test_a_users_statement_keeps_out_its_form_under_any_names(tmp_path):
    (tmp_path / "held-out.txt").write_text("# mine\nCat(tom) → Cat(ann), Cat(tom) ⊨ Cat(ann)\n", "utf-8")
    forms = list(forms_in(tmp_path / "held-out.txt"))
    assert form_of(parse("r, r → s ⊨ s")) in forms
    assert form_of(parse("s, r → s ⊨ r")) not in forms


@pytest.mark.parametrize(
    ("statement", "rule", "weight"),
    [
        ("¬p ⊨ q", "T¬", 0.25),
        ("q ∨ ¬r, ¬p ⊨ q", "T¬", 0.25),
        ("¬p ⊨ ¬q", "F¬", 1),
        ("p ⊨ p ∨ q", "F∨", 0.4),
        (f"{LONG} ⊨ q", "T∧", 0.2),
        (f"{LONG} ⊨ ∀x q(x)", "F∀", 1),
    ],
)
def test_training_favours_a_negation_beside_another_and_a_new_constant(monkeypatch, statement, rule, weight):
    monkeypatch.setattr(prove, "training_statement", lambda *_: parse(statement))
    monkeypatch.setattr(prove, "LONGEST_STEP", 10_000)
    steps = prove.problem(Random(0), 1, False, None).steps
    assert next(step.weight for step in steps if step.tags["rule"] == rule) == weight


@pytest.mark.parametrize("teacher", ["choosing", "random"])
def test_the_judge_accepts_the_other_teachers_proofs_of_every_kind(teacher):
    problems = list(islice(prove.prove(Random(0), "test", teacher), 20))
    for problem in problems:
        answers = iter(step.answer for step in problem.steps)
        outcome = driven(prove.judge(problem, next(answers)), lambda _, answers=answers: next(answers))
        assert outcome.kind == ("proved" if problem.tags["verdict"] == "valid" else "refuted")
    assert {problem.tags["kind"] for problem in problems} >= {"monadic", "relations", "functions", "equality"}


def test_the_judge_accepts_the_drills_and_a_function_term_is_put_in_on_a_turn_of_its_own():
    problems = list(prove.prove(Random(0), "train", "choosing"))
    for problem in problems:
        answers = iter(step.answer for step in problem.steps)
        assert driven(prove.judge(problem, next(answers)), lambda _, answers=answers: next(answers)).is_right
    instances = [step for problem in problems for step in problem.steps if step.tags["rule"] in ("T∀", "F∃")]
    with_functions = [step for step in instances if step.answer.split()[1] in spaced.WHOLE.functions]
    assert with_functions and all(":" in step.prompt for step in with_functions)


def test_a_form_sees_into_function_terms():
    def form(text):
        return form_of(parse(text, Dialect.FULL))

    assert form("∀x P(f(x)) ⊨ P(f(a))") == form("∀y Q(g(y)) ⊨ Q(g(tom))")
    assert len({form(f"∀x P(f(x)) ⊨ P({term})") for term in ["a", "f(a)", "g(a)", "f(f(a))"]}) == 4
    assert form("∀x P(f(x))") != form("∀x P(f(a))")
