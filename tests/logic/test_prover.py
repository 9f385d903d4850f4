from functools import reduce
from itertools import pairwise
from random import Random

import pytest
import sympy

from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic.catalogue import catalogue
from folscope.logic.solvers import truth_table
from folscope.logic.solvers.prover import is_consistent, is_valid, is_valid_by_z3, prove
from folscope.logic.syntax.parser import parse, parse_formula

FORMS = [form for rule in catalogue().values() for form in rule.forms]
SYMPY = {
    "¬": sympy.Not,
    "∧": sympy.And,
    "∨": sympy.Or,
    "⊕": sympy.Xor,
    "→": sympy.Implies,
    "⊙": lambda *parts: reduce(sympy.Equivalent, parts),
    "↔": lambda *parts: sympy.And(*(sympy.Equivalent(*pair) for pair in pairwise(parts))),
}


def test_every_catalogue_rule_is_proved():
    assert len(FORMS) == 80
    assert all(is_valid(form) and is_valid_by_z3(form) for form in FORMS)
    assert sum(bool(rule.forms) for rule in catalogue().values()) == 75


def test_the_catalogue_is_the_studys(data):
    theirs = [line.split("\t") for line in (data.parent / "rules.tsv").read_text("utf-8").splitlines()[1:]]
    assert [parse(row[3]) for row in theirs if row[3]] == FORMS
    assert {row[0]: int(row[5]) for row in theirs if row[5]} == {
        name: rule.tokens for name, rule in catalogue().items()
    }


@pytest.mark.parametrize(
    "printed",
    [
        "¬(p ⊕ q) ↔ (¬p ⊕ ¬q)",
        "¬(p ⊙ q) ↔ (¬p ⊙ ¬q)",
        "(p ∧ ((a ∧ b) ∨ q ∨ r)) ↔ (((p ∧ a) ∧ b) ∨ (p ∧ q) ∨ (p ∨ r)) ↔ (((p ∧ a) ∧ b) ∨ (p ∧ (q ∨ r)))",
        "∃x P(x) ⊨ P(a)",
    ],
    ids=["NX", "NN", "C5", "EG"],
)
def test_the_studys_misprinted_rules_are_refuted(printed):
    verdict, counter_example = prove(parse(printed))
    assert verdict == "invalid" and counter_example


@pytest.mark.parametrize(
    ("text", "consistent"),
    [
        ("∀x (P(x) → Q(x)) ∧ P(a)", True),
        ("P(a) ∧ ¬P(b)", True),
        ("∃x ∃y ¬(x = y)", True),
        ("∃x ∃y (R(x, y) ∧ ¬R(y, x))", True),
        ("∀x P(x) ∧ ¬P(a)", False),
        ("¬(a = a)", False),
        ("a = b ∧ P(a) ∧ ¬P(b)", False),
    ],
)
def test_consistency_in_worlds_of_one_thing_and_of_more(text, consistent):
    assert is_consistent([parse_formula(text)]) is consistent


def random_pair(rng, depth):
    """The same formula as ours and as SymPy's."""
    if depth == 0 or rng.random() < 0.2:
        name = rng.choice("pqr")
        return f.Atom(name), sympy.Symbol(name)
    op = rng.choice(list(SYMPY))
    ours, theirs = zip(
        *(random_pair(rng, depth - 1) for _ in range({"¬": 1, "→": 2}.get(op, rng.randint(2, 3)))), strict=True
    )
    return f.Compound(op, ours), SYMPY[op](*theirs)


def test_the_prover_agrees_with_z3_and_sympy():
    rng, verdicts = Random(0), []
    for _ in range(400):
        (premise, their_premise), (conclusion, their_conclusion) = random_pair(rng, 3), random_pair(rng, 2)
        statement = f.Statement((premise,), (conclusion,))
        verdicts.append(not sympy.satisfiable(their_premise & ~their_conclusion))
        assert is_valid(statement) == is_valid_by_z3(statement) == verdicts[-1]
    assert 50 < sum(verdicts) < 350


def test_a_counter_example_makes_the_statement_false():
    assert prove(parse("p → q, q ⊨ p")).counter_example == "p = False, q = True"


def test_a_statement_over_thirty_variables_gets_its_verdict_in_time():
    chain = ", ".join(f"p{n} → p{n + 1}" for n in range(29))
    assert prove(parse(f"{chain} ⊨ p0 → p29"), seconds=1).verdict == "valid"
    assert prove(parse(f"{chain} ⊨ p29 → p0"), seconds=1).verdict == "invalid"


def test_the_smallest_counter_example_is_found():
    """Each thing must point at one that is not itself, and two things can do that in one way only."""
    world = "with only #1, #2: R(#1, #1) = False, R(#1, #2) = True, R(#2, #1) = True, R(#2, #2) = False"
    assert prove(parse("∀x ∃y R(x, y) ⊨ ∃x R(x, x)")) == ("invalid", world)


def test_a_statement_with_only_infinite_counter_examples_is_unknown_at_the_limit():
    order = "∀x ∃y L(x, y), ∀x ∀y ∀z ((L(x, y) ∧ L(y, z)) → L(x, z)) ⊨ ∃x L(x, x)"
    assert prove(parse(order), seconds=0.2).verdict == "unknown"


@pytest.mark.parametrize("count", [2, 3, 10, 11])
@pytest.mark.parametrize("sign", "⊕⊙")
def test_long_parity_chains_agree_with_parity_on_every_row(sign, count):
    chain = parse_formula(f" {sign} ".join(f"p{n}" for n in range(count)))
    rows = truth_table.table(chain, truth_table.columns(f.atoms(chain)), truth_table.all_rows(count))
    for row in range(2**count):
        assert rows >> row & 1 == (row.bit_count() if sign == "⊕" else count - row.bit_count() + 1) % 2


def test_a_users_false_rule_is_refused_with_a_counter_example(tmp_path):
    (tmp_path / "own.csv").write_text('rule,statement\nGood,"p ∧ q ⊨ p"\nAC,"p → q, q ⊨ p"\n', "utf-8")
    with pytest.raises(InputError, match=r'own.csv:3: rule "AC" is false. Counter-example: p = False, q = True'):
        catalogue(tmp_path / "own.csv")
