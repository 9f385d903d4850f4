"""Whatever a model writes, a verdict of the checker is true."""

from collections import Counter
from random import Random

import pytest
from dialogues import corrupted, driven, garbage

from folscope.logic import formula as f
from folscope.logic.calculi import branches, proof_text, tableau
from folscope.logic.calculi.pruning import pruned, rewritten
from folscope.logic.formula import Applied, Atom, Compound, Quantified, Statement
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Dialect, parse
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.tasks import prove
from folscope.logic.tasks.prove_shapes import KINDS, shaped_statement
from folscope.logic.tasks.random_formulas import Grammar

WORDS = spaced.WORDS + tableau.WORDS


def checked(statement, model, is_fixed=True, most_steps=None):
    *premises, conclusion = map(spaced.write, statement.formulas)
    root = branches.root(premises, conclusion, is_fixed)
    return driven(branches.checked(root, model(root), is_fixed, most_steps), model)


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
    signed = random.choice(tableau.signed_formulas(branch))
    sign, formula = signed.text[0], signed.formula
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


def passes(branch, answer, is_fixed=True):
    return driven(branches.checked(branch, answer, is_fixed, most_steps=1), None).steps[0].is_right


def adversary(random, guess=guess, is_fixed=True):
    """It guesses until the checker lets a step pass, so it takes every liberty that the checker allows."""

    def model(branch):
        for attempt in range(100):
            answer = ["closed", "open"][attempt] if attempt < 2 else guess(random, branch)
            if passes(branch, answer, is_fixed):
                return answer
        return garbage(random, WORDS)

    return model


def element(term, world, bound):
    if type(term) is Applied and world.domain:
        term = Applied(term.function, tuple(element(argument, world, bound) for argument in term.arguments))
        return term if term in world.domain else world.same_as.get(term, world.domain[0])
    return bound.get(term) or world.same_as.get(term, term)


def holds(formula, world, bound):
    if type(formula) is Atom:
        terms = tuple(element(term, world, bound) for term in formula.terms)
        assert not world.domain or set(terms) <= set(world.domain)
        return terms[0] == terms[1] if formula.name == "=" else world.values.get(Atom(formula.name, terms), False)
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
        proof_text.as_text(result._replace(steps=pruned(result.steps)), renaming)
    if result.verdict == "failed":
        proof_text.fault(result, renaming, "choosing")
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
        assert [step[:3] for step in result.steps] == [(step.branch, step.answer, "") for step in steps]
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


def whole_language(random, count):
    """Statements of each kind, with their renamings and the choosing teacher's steps."""
    while count:
        statement = shaped_statement(random, list(KINDS)[count % len(KINDS)])
        renaming = Renaming.of(statement, spaced.WHOLE)
        try:
            steps = tableau.steps(renaming.statement, 40, "choosing")
        except tableau.Unfinished:
            continue
        count -= 1
        yield statement, renaming, steps


def test_the_choosing_teachers_verdicts_are_true_and_its_corrupted_steps_fail_or_are_sound():
    random, rules, rejected = Random(3), Counter(), Counter()
    for statement, renaming, steps in whole_language(random, 160):
        answers = {step.branch: step.answer for step in steps}
        result = checked(renaming.statement, answers.__getitem__, is_fixed=False)
        assert [step.answer for step in result.steps] == [
            step.answer.split(" ; ")[-1] for step in steps if step.rule != "choice"
        ]
        assert result.verdict != "failed"
        assert_is_true(result, statement, renaming)
        rules.update(step.rule for step in steps)
        for step in random.choices(steps, k=3):
            answer = corrupted(random, step.answer.split(" ; ")[-1], [*spaced.WHOLE.words, "T", "F", "|", ":"])
            wrong = answers | {step.branch: answer}
            result = checked(renaming.statement, lambda branch, wrong=wrong: wrong.get(branch, ""), is_fixed=False)
            assert_is_true(result, statement, renaming)
            if step.rule != "choice":  # which always points to something
                rejected[result.verdict == "failed" and result.steps[-1].answer == wrong[step.branch]] += 1
    assert rules["T="] > 20 and rejected[True] > 0.95 * rejected.total()


def wild_guess(random, branch):
    """A step with any terms: an instance, witnesses that may be old, or a literal with a word changed."""
    signed = random.choice(tableau.signed_formulas(branch))
    sign, formula = signed.text[0], signed.formula
    terms = ["a", "a", "b", "c", "d", "x", "y", "f1 a", "f1 y", "g1 a b"]
    if type(formula) is Quantified:
        body = f"{spaced.write(formula.body)} "
        chosen = random.choices(terms, k=random.choice([1, 1, 2]))
        children = (f"{term} {sign} {body.replace(f' {formula.variable} ', f' {term} ').strip()}" for term in chosen)
        return f"{formula.quantifier} {' | '.join(children)}"
    if type(formula) is Atom:
        return f"= {signed.text.replace(f' {random.choice(terms)}', f' {random.choice(terms)}', 1)}"
    return guess(random, signed.text)


def test_an_adversary_gets_no_false_verdict_with_functions_and_equality():
    random, verdicts = Random(4), Counter()
    for statement, renaming, _ in whole_language(random, 120):
        result = checked(renaming.statement, adversary(random, wild_guess, False), is_fixed=False, most_steps=12)
        assert_is_true(result, statement, renaming)
        verdicts[result.verdict] += 1
    assert min(verdicts["proved"], verdicts["refuted"]) >= 5


@pytest.mark.parametrize(
    ("branch", "answer", "fault"),
    [
        ("T ∀ x ∃ y p x y", "∀ y T ∃ y p y y", "no instance"),  # the variable is captured
        ("T ∀ x ∃ y p x y", "∀ f1 y T ∃ y p f1 y y", "no instance"),
        ("T ∀ x p x", "∀ g1 a T p g1 a", "no instance"),  # half a term
        ("T ∀ x ( p x ∧ q x )", "∀ a T ( p a ∧ q b )", "no instance"),
        ("T / a ∀ x p x", "∀ a T p a", "not again"),
        ("T ∀ x p x", "∀ a T p a | b T p b", "one term"),
        ("F p a T ∃ x p x", "∃ a T p a", "not a new constant"),
        ("F p a T ∃ x p x", "∃ b T p b | a T p a", "not a new constant"),  # the old witness comes last
        ("F p f1 a T ∃ x p x", "∃ f1 a T p f1 a", "not a new constant"),
        ("T / b ∀ x q T ∃ x p x", "∃ b T p b", "not a new constant"),
        ("F = a b T p a", "= T p b", "no other equation"),
        ("T = a b T p a", "= F p b", "no other equation"),
        ("T = f1 a f1 b T p a", "= T p b", "no other equation"),
        ("T = a b", "= T = b b", "no other equation"),  # the equation would be lost
        ("T = a b T p c", "= c : a", "names no equation"),
        ("T = a b T p b", "= : b a", "one term before"),
        ("T = a b T p a", "= b : a", "no other literal"),
        ("T = f1 a b T p f1 f1 b", "= f1 a : b", "no other literal"),
        ("T = a b T p a F p b", "= b ; open", "does not hold"),
        ("F = a b", "closed", "nothing on the branch"),
        ("T = a a", "closed", "nothing on the branch"),
        ("T = a b T p a F p b", "open", "does not hold"),
        ("T = a b F = f1 a f1 b", "open", "does not hold"),
        ("T p a F p f1 a T ∀ x ( p x → p f1 x )", "open", "does not hold"),
    ],
)
def test_each_new_kind_of_mistake_is_named(branch, answer, fault):
    (step,) = driven(branches.checked(branch, answer, is_fixed=False), None).steps
    assert fault in step.fault


@pytest.mark.parametrize(
    ("pointer", "shown"),
    [
        ("T ( p :", "T ( p ∨ s ) :"),
        ("T ( p ∧ :", "T ( p ∧ q ) :"),
        ("T ( p ∧ r ) :", "T ( p ∧ q ) :"),
        ("T / a b ∀ :", "T / a ∀ x r x :"),  # the other has no constant left
        ("T / a ∀ : f1 a g1 b", "T / a ∀ x r x : f1 a"),
        ("= a : b", "= a T r a : b"),
        ("= c ; = a T s :  b", "= a T r a : b"),  # the working is not read
    ],
)
def test_a_pointer_chooses_the_last_formula_that_begins_most_like_it(pointer, shown):
    branch = "T = a b T r a T ( p ∧ q ) T / a ∀ x r x T ( p ∨ s ) T / a b ∀ x s F ( s → q )"
    checker = branches.checked(branch, pointer, is_fixed=False)
    assert next(checker) == shown
    with pytest.raises(StopIteration) as ended:
        checker.send("→ T s F q")  # right, but of another formula
    assert ended.value.value.verdict == "failed"


def test_the_teacher_tries_each_equation_from_the_last_until_one_rewrites_a_literal():
    statement = prove.statement_of("T = a b T p b T q b T = f1 a c F r a")
    turns = [(step.branch.endswith(": a"), step.answer) for step in tableau.steps(statement, 10, "choosing")]
    assert turns == [
        (False, "= f1 a ; = b : a"),
        (True, "= T q a"),
        (False, "= f1 a ; = b : a"),
        (True, "= T p a"),
        (False, "= f1 a ; = b ; open"),
    ]


@pytest.mark.parametrize("teacher", ["choosing", "random"])
def test_a_teachers_replacements_meet_the_checkers_prompts_and_survive_pruning(teacher):
    random, replacements = Random(6), 0
    for _ in range(40):
        problem = prove.shaped_problem(random, "equality", True, teacher)
        answers, prompts = [step.answer for step in problem.steps], []
        later = iter(answers[1:])

        def next_answer(prompt, prompts=prompts, later=later):
            prompts.append(prompt)
            return next(later)

        assert driven(prove.checker_of(problem, answers[0]), next_answer).verdict == "proved"
        assert prompts == [step.prompt for step in problem.steps[1:]]
        short = branches.replayed(problem.prompt, prove.tidy(problem, answers), is_fixed=False)
        assert short.verdict == "proved"
        replacements += sum(bool(step.sides) for step in short.steps)
    assert replacements > 20


def test_closing_an_old_witness_proves_nothing():
    answers = iter(["closed", "open"])
    checker = branches.checked("F p a T ∃ x p x", "∃ a T p a | b T p b", is_fixed=False)
    assert driven(checker, lambda _: next(answers)).verdict == "refuted"


def test_a_pruned_proof_is_a_proof_and_loses_its_idle_steps():
    random, lengths = Random(5), Counter()
    statement = Renaming.of(parse("p, s → t, p → q, u → v, q → r, w ∨ k ⊨ r")).statement
    for _ in range(30):
        turns = tableau.steps(statement, 500, "random", random=random)
        steps = branches.replayed(turns[0].branch, [turn.answer for turn in turns], is_fixed=False).steps
        short = branches.replayed(steps[0].branch, rewritten(pruned(steps), steps[0].branch), is_fixed=False)
        assert short.verdict == "proved"
        lengths[len(steps) > 5, len(short.steps)] += 1
    assert lengths[True, 5] >= 25  # two implications and three closings
    assert {short for _, short in lengths} == {5}


def replayed(text, answers, teacher="choosing"):
    statement = parse(text, Dialect.FULL)
    renaming = Renaming.of(statement, tableau.alphabet_of(teacher))
    *premises, conclusion = map(spaced.write, renaming.statement.formulas)
    result = branches.replayed(branches.root(premises, conclusion, teacher == "fixed"), answers, teacher == "fixed")
    assert_is_true(result, statement, renaming)
    return result


def test_a_printed_counter_example_holds_where_a_witness_took_the_letter_of_a_constant():
    """The universal is never applied, so the disjunction holds only if mary is the witness."""
    answers = ["∨ T ∀ x r x | T q b", "∃ b T q b", "open"]
    assert replayed("R(john), P(mary) ∨ ∀x Q(x), ∃x P(x) ⊨ S", answers).verdict == "refuted"


@pytest.mark.parametrize(("depth", "verdict"), [(100, "refuted"), (101, "failed"), (400, "failed"), (600, "failed")])
def test_a_term_that_is_too_deep_is_a_wrong_step(depth, verdict):
    term = "f1 " * depth + "a"
    assert replayed("∀x ¬P(x) ⊨ Q", [f"∀ {term} T ¬ p {term}", "open"]).verdict == "failed"  # ¬ is left
    assert replayed("∀x R ⊨ Q", [f"∀ {term} T p", "open"]).verdict == verdict
    assert replayed("∀x P(x) ⊨ Q", [f"∀ T p {term}"]).verdict == "failed"


def test_a_model_of_the_fixed_teacher_may_have_inherited_further_constants():
    assert replayed("∃x P(x) ⊨ Q", ["∃ c6 T p c6", "open"], "fixed").verdict == "refuted"


def test_an_equation_makes_a_tower_of_functions_one_element():
    tower = "f(" * 60 + "a" + ")" * 60
    assert replayed(f"f(a) = a, P({tower}) ⊨ Q", ["open"]).world.domain == ("a",)
