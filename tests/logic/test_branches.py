"""Whatever a model writes, a verdict of the checker is true."""

from collections import Counter
from random import Random

import pytest
from dialogues import corrupted, driven, garbage

from folscope.logic import formula as f
from folscope.logic.calculi import branches, proof_text, tableau
from folscope.logic.formula import Atom, Compound, Quantified, Statement
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import parse
from folscope.logic.syntax.spaced import Renaming
from folscope.logic.tasks.random_formulas import Grammar

WORDS = spaced.WORDS + tableau.WORDS


def checked(statement, model):
    *premises, conclusion = map(spaced.write, statement.formulas)
    root = branches.root(premises, conclusion)
    return driven(branches.checked(root, model(root)), model)


def users_statement(random):
    """Small, so that many are valid. Its variables shadow each other, and its constants may be called x."""
    quantifiers = random.choice([0, 1, 1, 2])
    arities = {"p": 1, "q": random.choice([0, 1, 2])}
    grammar = Grammar(random, arities, dict.fromkeys((f.NOT, *spaced.BINARY), 1), ["tom", "x", "a"], truth_share=0.05)

    def shadowed(formula):
        if type(formula) is Quantified:
            return Quantified(formula.quantifier, random.choice([formula.variable, "x"]), shadowed(formula.body))
        return Compound(formula.op, tuple(map(shadowed, formula.parts))) if type(formula) is Compound else formula

    formulas = [shadowed(grammar.formula(random.randrange(3), random.randint(0, quantifiers))) for _ in range(3)]
    return Statement(tuple(formulas[: random.randrange(3)]), (formulas[2],))


def guess(random, branch):
    """A step of a plausible shape, on any formula of the branch and with any constant."""
    signed = random.choice(branches.signed_formulas(branch.split()))
    sign, formula = signed[0], spaced.read(" ".join(signed[1:]).partition("/")[0])
    if type(formula) is Quantified:
        constant = random.choice("aabcd")
        body = [constant if word == formula.variable else word for word in spaced.write(formula.body).split()]
        return " ".join([formula.quantifier, sign, *body])
    if type(formula) is not Compound:
        return random.choice(["closed", "open"])
    children = [
        " ".join(f"{random.choice('TF')} {spaced.write(part)}" for part in parts)
        for parts in random.choices([formula.parts, formula.parts[:1], formula.parts[-1:]], k=random.randint(1, 2))
    ]
    return f"{formula.op} {' | '.join(children)}"


def adversary(random):
    """It guesses until the checker lets a step pass, so it takes every liberty that the checker allows."""

    def model(branch):
        pairs = [" ".join(signed).partition(" / ") for signed in branches.signed_formulas(branch.split())]
        state = {tuple(text.split()): tuple(used.split()) for text, _, used in pairs}
        for attempt in range(100):
            answer = ["closed", "open"][attempt] if attempt < 2 else guess(random, branch)
            if branches._checked_step(state, answer)[0].is_right:
                return answer
        return garbage(random, WORDS)

    return model


def holds(formula, world, bound):
    if type(formula) is Atom:
        terms = tuple(bound.get(term) or world.same_as.get(term, term) for term in formula.terms)
        assert not world.domain or set(terms) <= set(world.domain)
        return world.values.get(Atom(formula.name, terms), False)
    if type(formula) is Quantified:
        assert world.domain
        cases = [holds(formula.body, world, bound | {formula.variable: element}) for element in world.domain]
        return all(cases) if formula.quantifier == f.FORALL else any(cases)
    if type(formula) is not Compound:
        return formula.value
    values = [holds(part, world, bound) for part in formula.parts]
    a, b = values[0], values[-1]
    return {"¬": not a, "∧": a and b, "∨": a or b, "→": a <= b, "↔": a == b, "⊙": a == b, "⊕": a != b}[formula.op]


def assert_is_true(result, statement, renaming):
    proof_text.as_text(result, renaming)
    assert len(proof_text.as_dicts(result, renaming)) == len(result.steps)
    if result.verdict == "proved":
        assert is_valid_by_z3(statement) is True
    if result.verdict == "refuted":
        world = proof_text.counter_example(result, renaming)
        assert all(holds(premise, world, {}) for premise in statement.premises)
        assert not holds(statement.conclusions[0], world, {})


def test_an_adversary_gets_no_false_verdict_and_no_false_counter_example(monkeypatch):
    monkeypatch.setattr(branches, "MOST_STEPS", 20)
    random, cases = Random(0), Counter()
    for _ in range(400):
        statement = users_statement(random)
        renaming = Renaming.of(statement)
        result = checked(renaming.statement, adversary(random))
        assert_is_true(result, statement, renaming)
        cases[result.verdict, f.is_propositional(*statement.formulas)] += 1
        if result.verdict == "refuted":
            assert is_valid_by_z3(statement) is not True
            cases["a constant left the branch"] += bool(proof_text.counter_example(result, renaming).same_as)
    assert min(cases[verdict, kind] for verdict in ("proved", "refuted") for kind in (True, False)) >= 10
    assert cases["a constant left the branch"] >= 5


def test_reference_steps_pass_and_corrupted_ones_fail_or_are_sound():
    random, rejected, tried = Random(1), 0, 0
    for _ in range(150):
        statement = users_statement(random)
        renaming = Renaming.of(statement)
        try:
            steps = tableau.steps(renaming.statement, 60)
        except tableau.Unfinished:
            continue
        answers = {step.branch: step.answer for step in steps}
        result = checked(renaming.statement, answers.__getitem__)
        assert [step[:3] for step in result.steps] == [(step.branch, step.answer, True) for step in steps]
        assert_is_true(result, statement, renaming)
        for step in random.choices(steps, k=6):
            wrong = answers | {step.branch: corrupted(random, step.answer, WORDS)}
            result = checked(renaming.statement, lambda branch, wrong=wrong: wrong.get(branch, ""))
            assert_is_true(result, statement, renaming)
            tried += 1
            rejected += result.verdict == "failed" and result.steps[-1].branch == step.branch
    assert rejected > 0.98 * tried > 700


def test_garbage_proves_nothing():
    random = Random(2)
    renaming = Renaming.of(parse("∀x (P(x) → q) ⊨ P(a) → q"))
    for _ in range(1000):
        result = checked(renaming.statement, lambda _: garbage(random, WORDS))
        assert result.verdict == "failed"
        assert "wrong step" in proof_text.as_text(result, renaming)


@pytest.mark.parametrize(
    ("branch", "answers"),
    [
        ("F p a T ∃ x p x", ["∃ T p a"]),  # the witness is not new
        ("F p a T ∀ x p x", ["open"]),
        ("F p a T ∀ x p x", ["∀ T p b", "open"]),  # a is left out
        ("F q T ∀ x ( p x ∧ ¬ p x )", ["open"]),  # no domain is empty
        ("F q T ∀ x p x", ["∀ T p a", "∀ T p a"]),
        ("F p T ( p ∨ q )", ["∨ T p"]),
        ("T p F ( p ∧ q )", ["∧ F p F q"]),
        ("T p a F p b", ["closed"]),
        ("T p F p", ["open"]),
    ],
)
def test_the_classic_mistakes_fail_where_they_are_made(branch, answers):
    rest = iter(answers[1:])
    result = driven(branches.checked(branch, answers[0]), lambda _: next(rest))
    assert [step.is_right for step in result.steps] == [True] * (len(answers) - 1) + [False]
