from random import Random

import pytest
from dialogues import garbage

from folscope.logic import formula as f
from folscope.logic.formula import Statement
from folscope.logic.inputs.reader import read
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed, parse
from folscope.logic.syntax.printer import show
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.syntax.spaced import Inexpressible
from folscope.logic.tasks.random_formulas import Grammar


def test_a_random_formula_has_its_size_and_is_read_as_it_was_written():
    random = Random(0)
    weights = dict.fromkeys((f.NOT, *spaced.BINARY), 1)
    grammar = Grammar(random, {"p": 0, "q": 1, "r": 2}, weights, "ab", truth_share=0.1)
    for size in list(range(15)) * 20:
        formula = grammar.formula(size, random.randrange(4))
        assert spaced.read(spaced.write(formula)) == formula
        assert f.operators(formula) == size
        assert f.free_terms(formula) <= {"a", "b"}


def test_any_words_are_refused_or_read_as_they_stand():
    random, accepted = Random(0), 0
    for _ in range(3000):
        text = garbage(random, spaced.WORDS)
        try:
            formula = spaced.read(text)
        except Malformed:
            continue
        accepted += 1
        assert spaced.write(formula) == text
    assert accepted > 100


@pytest.mark.parametrize(
    ("text", "renamed"),
    [
        ("Cat(tom) → Cat(mother(tom)) ⊨ q", "( p → q ) , r"),
        ("∀y Likes(y, b) ⊨ Likes(a, b) ∧ Likes(a)", "∀ x p x a , ( p b a ∧ q b )"),
        ("∀y (P(y) → ∃x R(y, x)) ⊨ P(z)", "∀ x ( p x → ∃ y q x y ) , p a"),
    ],
)
def test_names_are_replaced_in_order_of_first_use_and_come_back(text, renamed):
    renaming = Renaming.of(read(text).statement)
    assert " , ".join(map(spaced.write, renaming.statement.formulas)) == renamed
    assert renaming.statement.map(renaming.back) == read(text).statement


@pytest.mark.parametrize("text", ["∀x (P(x) → ∃x ¬P(x))", "(∀x P(x)) ∨ (∀y ∃x R(y, x))", "(∃x P(x)) ∧ ¬(P(x))"])
def test_no_variable_is_captured_on_the_way_there_and_back(text):
    (formula,) = parse(text).formulas
    renaming = Renaming.of(Statement((), (formula,)))
    assert is_valid(f.equivalence(formula, renaming.back(renaming.statement.conclusions[0])))


def test_a_letter_that_the_statement_lacks_does_not_take_one_of_its_names():
    assert Renaming.of(parse("q ∨ ¬q")).back(spaced.read("q")) != f.Atom("q")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a = b ⊨ b = a", "equality"),
        ("∀x P(f(x))", "function term"),
        ("∀x ∀y ∀z ∀w R(x, y, z, w)", "nested quantifiers"),
        (" ∨ ".join(f"P{number}" for number in range(13)), "predicates or atoms"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_reason(text, reason):
    with pytest.raises(Inexpressible, match=reason):
        Renaming.of(read(text).statement)


def test_a_chain_is_split_into_links_with_binary_connectives():
    assert list(map(show, spaced.links(parse("p ∧ q ∧ r ⊨ q ⊨ q ∨ r")))) == ["(p ∧ q) ∧ r ⊨ q", "q ⊨ q ∨ r"]
    assert list(map(show, spaced.links(parse("p ↔ q ↔ r")))) == ["p ↔ q", "q ↔ r"]


def test_the_whole_alphabet_has_functions_and_equality():
    statement = read("∀y ∃x (mother(y) = x ∧ Loves(x, pair(y, tom)))").statement
    renaming = Renaming.of(statement, spaced.WHOLE)
    (text,) = map(spaced.write, renaming.statement.formulas)
    assert text == "∀ x ∃ y ( = f1 x y ∧ p y g1 x a )"
    assert spaced.read(text, spaced.WHOLE) == renaming.statement.conclusions[0]
    assert renaming.with_own_variables.map(renaming.back) == statement


def test_substitution_enters_function_terms_and_spares_bound_variables():
    before, after = (read(f"P(f({x}, g({x}))) ∧ (∀x Q(f(x, a)))").statement.conclusions[0] for x in ("x", "tom"))
    assert f.rename_terms(before, {"x": "tom"}) == after
