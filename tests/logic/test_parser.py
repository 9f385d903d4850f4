import contextlib

import pytest
from formulas import STATEMENTS
from hypothesis import given
from hypothesis import strategies as st

from folscope.logic.formula import Atom
from folscope.logic.syntax.parser import MAX_LENGTH, Malformed, marks, parse, parse_formula
from folscope.logic.syntax.printer import show


@given(STATEMENTS)
def test_printing_then_parsing_gives_the_same_tree(statement):
    assert parse(show(statement)) == statement


@given(STATEMENTS.filter(lambda statement: len(statement.premises) != 1))
def test_the_study_notation_reads_back_too(statement):
    assert parse(show(statement, "study")) == statement


@given(STATEMENTS)
def test_marks_cover_every_character_but_spaces(statement):
    text = show(statement)
    assert "".join(text[start:end] for start, end, _ in marks(text)) == text.replace(" ", "")


@given(st.text("pqP(x),[]∀∃¬∧∨→↔⊨=.-|& ", max_size=20))
def test_any_text_is_malformed_or_survives_printing(text):
    with contextlib.suppress(Malformed):
        statement = parse(text)
        assert parse(show(statement)).conclusions == statement.conclusions


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("¬p ∧ q ∨ r ⊕ s → t → u", "((((¬p) ∧ q) ∨ r) ⊕ s) → (t → u)"),
        ("p ⊕ q ⊙ r", "(p ⊕ q) ⊙ r"),
        ("∀x P(x) → Q(x)", "∀x (P(x) → Q(x))"),
        ("∀x P(x) → Q(a)", "(∀x P(x)) → Q(a)"),
        ("(∀x P(x)) → Q(x)", "((∀x P(x))) → (Q(x))"),
        ("p → q, p → q → q ∨ r", "p → q, p ⊨ q ⊨ q ∨ r"),
    ],
)
def test_precedence_and_peoples_habits(typed, meant):
    assert parse(typed) == parse(meant)


@pytest.mark.parametrize("name", ["E", "I", "S", "N", "And", "Exists", "Or", "Not"])
def test_names_that_are_special_elsewhere_are_ordinary(name):
    assert parse_formula(f"{name}(a) ∧ {name}(a)").parts == (Atom(name, ("a",)),) * 2


@pytest.mark.parametrize(
    ("text", "column"), [("(p ∧ q → p", 1), ("p ∧ ∨ q", 5), ("p ∧ q)", 6), ("(p, q) → p", 3), ("p ∧", 4)]
)
def test_a_fault_is_reported_at_its_column(text, column):
    with pytest.raises(Malformed) as caught:
        parse(text)
    assert caught.value.column == column


@pytest.mark.parametrize(
    "text",
    ["¬" * 5000 + "p", "p → " * 5000 + "p", "(p ∧ " * 3000 + "p" + ")" * 3000, "p" * (MAX_LENGTH + 1)],
    ids=range(4),
)
def test_statements_past_the_limits_are_refused(text):
    with pytest.raises(Malformed, match=r"nested more than|longer than"):
        parse(text)
