from itertools import combinations, islice
from random import Random

import pytest
from dialogues import corrupted, garbage

from folscope.data.definition import OPTIONS, Example
from folscope.data.lookup import find
from folscope.data.splits import ProblemsConfig, Splits, form_key, keys_of
from folscope.logic import formula as f
from folscope.logic.calculi import inference_rules
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Statement
from folscope.logic.skeleton import Ban
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import parse
from folscope.logic.syntax.printer import show_formula
from folscope.logic.tasks import conclude
from folscope.logic.tasks import problems as logic_problems

WORDS = getattr(conclude.conclude, OPTIONS)["vocabulary"]


@pytest.fixture(scope="module")
def problems():
    return [problem for seed in range(4) for problem in conclude.conclude(Random(seed), "test")]


def premises_of(problem):
    return tuple(map(spaced.read, " ".join(problem.prompt.split()[1:-1]).split(",")))


def conclusion_of(answer):
    return spaced.read(answer.split("∴")[-1])


def test_each_answer_follows_from_premises_that_can_hold(problems):
    for problem in problems:
        assert is_valid(Statement(premises_of(problem), (conclusion_of(problem.answer),)))
        assert is_valid(Statement(premises_of(problem), (f.FALSE,))) is False
        assert set(f"{problem.prompt} {problem.answer}".split()) <= set(WORDS)


def test_every_rule_of_inference_comes_with_and_without_idle_premises(problems):
    rules = [name for name, rule in catalogue().items() if rule.family == "inference"]
    pairs = {(problem.tags["rule"], problem.tags["idle"]) for problem in problems}
    assert pairs == {(rule, idle) for rule in rules for idle in range(3)}


@pytest.mark.parametrize(
    ("premises", "expected"),
    [
        ("( p → ¬ q ) , ( r ∨ s ) , p", "p = → ¬ q · , r · ∨ s · , p ="),
        ("( ¬ ( q ∧ p ) ∧ ( r → ( p ∧ q ) ) )", "¬ ( q ∧ p ) ≠ , r · → ( p ∧ q ) ≠"),
        ("( ( p ∧ q ) → r ) , q , p", "( p ∧ q ) = → r · , q · , p ·"),
        ("( ( p → q ) → r ) , ( q → p )", "( p → q ) · → r · , q · → p ·"),
        ("( p ∨ p ) , ( q ↔ p )", "p · ∨ p · , ( q ↔ p ) ·"),
    ],
)
def test_the_working_marks_the_parts_that_other_premises_have_or_oppose(premises, expected):
    assert conclude.working(conclude.premises_of(premises)) == expected


def drawn_by_rule(premises):
    drawn = {instance.conclusion for instance in inference_rules.instances(premises)}
    return drawn.pop() if len(drawn) == 1 else None


def test_the_answer_does_not_depend_on_the_order_of_the_premises(problems):
    for problem in problems:
        turned, answer = drawn_by_rule(premises_of(problem)[::-1]), conclusion_of(problem.answer)
        assert turned == answer or (turned.op, turned.parts[::-1]) == ("∨", answer.parts)


@pytest.mark.parametrize(
    ("premises", "expected"),
    [
        ("(Teacher(x) → ¬Honest(x)) ∧ Teacher(x)", "¬Honest(x)"),
        ("rain ∧ (rain → wet)", "wet"),
        ("¬(b ∧ a), r → s, q ∨ (a ∧ b)", "q"),
        ("¬s ∨ p, r → s, p → q", "¬r ∨ q"),
        ("Cat(tom), rain", "∃x Cat(x)"),
        ("∀y Likes(y, tom)", "Likes(tom, tom)"),
        ("p → q, q", None),
        ("p → q, q → r, p", None),  # two rules apply
    ],
)
def test_a_users_premises_go_to_the_model_and_the_conclusion_comes_back(premises, expected):
    prompt, renaming = conclude.question(parse(f"{premises} ⊨ True").premises)
    drawn = drawn_by_rule(premises_of(Example(prompt, "")))
    assert (drawn and show_formula(renaming.back(drawn))) == expected


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("( p → r )", "exact"),
        ("nonsense MT ∴ ( p → r )", "exact"),
        ("( p → r ) ∴", "malformed"),
        ("( ¬ p ∨ r )", "other valid"),
        ("( p → q )", "trivial"),
        ("( ( ( p → q ) ∧ ( q → r ) ) ∨ s )", "trivial"),
        ("⊤", "trivial"),
        ("( r → p )", "wrong name"),
        ("( p ∧ r )", "wrong logic"),
        ("( p → r", "malformed"),
    ],
)
def test_the_judge_takes_any_valid_conclusion_that_is_not_trivial(answer, kind):
    outcome = conclude.judge(Example("given ( q → r ) , ( p → q ) ⊨", "q = → r · , p · → q = HS ∴ ( p → r )"), answer)
    assert outcome[:2] == (kind in ("exact", "other valid"), kind)


def test_the_judge_accepts_nothing_invalid_and_never_raises(problems):
    random = Random(0)
    for problem in problems:
        for answer in (garbage(random, WORDS), corrupted(random, problem.answer, WORDS)):
            if conclude.judge(problem, answer).is_right:
                assert is_valid(Statement(premises_of(problem), (conclusion_of(answer),)))


def needed_premises(example):
    """By the prover, and not by the rules: the fewest premises from which the answer follows."""
    facts = f.conjuncts(f.Compound(f.AND, premises_of(example)))
    subsets = (some for size in range(1, len(facts) + 1) for some in combinations(facts, size))
    return next(filter(is_valid, (Statement(some, (conclusion_of(example.answer),)) for some in subsets)))


def test_no_test_shares_its_instance_of_a_rule_with_training_whatever_the_idle_premises():
    by_modus_ponens = {"rule": ["MP"], "quantifiers": 0}
    splits = Splits(find("conclude"), ProblemsConfig(tests=12, train=by_modus_ponens, test=by_modus_ponens))
    tested = {logic_problems.form_of(needed_premises(problem)) for problem in splits.test}
    trained = {logic_problems.form_of(needed_premises(problem)) for problem in islice(splits.training(), 150)}
    assert len(tested) == 12 and tested.isdisjoint(trained)


def test_a_held_out_statement_is_kept_from_training_with_its_idle_premises():
    problem = next(problem for problem in conclude.conclude(Random(0), "train") if problem.tags["idle"])
    whole = Statement(premises_of(problem), (conclusion_of(problem.answer),))
    assert form_key(logic_problems.form_of(whole)) in keys_of(problem)


def test_a_planted_held_out_rule_is_never_yielded_even_among_idle_premises(monkeypatch):
    modus_ponens = [form for form in inference_rules.inferences() if form.rule == "MP"]
    monkeypatch.setattr(conclude, "_BLANK_SIZES", {0: 3, 1: 1})

    def plain_ones():
        random = Random(0)
        drawn = [conclude._problem(random, modus_ponens[0], idle) for idle in [0, 1, 2] * 30]
        plain = [problem for problem in filter(None, drawn) if problem.answer.split()[-2] == "∴"]
        return [p for p in plain if any(f"( {letter} → {p.answer[-1]} )" in p.prompt for letter in lone_letters(p))]

    def lone_letters(problem):
        return [spaced.write(fact) for fact in f.conjuncts(f.Compound(f.AND, premises_of(problem))) if fact[1] == ()]

    assert {problem.tags["idle"] for problem in plain_ones()} == {0, 1, 2}
    ban = Ban([("MP", catalogue()["MP"].forms[0])])
    monkeypatch.setattr(logic_problems, "_held_out_rules", lambda: ban)
    assert not plain_ones()
