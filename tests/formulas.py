"""Hypothesis strategies for formulas."""

from hypothesis import strategies as st

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Quantified, Statement

LETTERS = st.sampled_from([Atom(name) for name in "pqrs"])
TERMS = st.sampled_from(["x", "y", "tom", "zoë"])
ATOMS = st.builds(Atom, st.sampled_from(["P", "Likes", "E", "Top-10"]), st.lists(TERMS, max_size=2).map(tuple))


def compounds(parts, ops):
    def build(op, operands):
        return Compound(op, tuple(operands[: {f.NOT: 1, f.IMPLIES: 2}.get(op)]))

    return st.builds(build, st.sampled_from(ops), st.lists(parts, min_size=2, max_size=4))


SIMPLE = st.recursive(LETTERS, lambda parts: compounds(parts, "¬∧∨"), max_leaves=14)
FIRST_ORDER = st.recursive(
    ATOMS | st.sampled_from([f.TRUE, f.FALSE]) | st.builds(Atom, st.just("="), st.tuples(TERMS, TERMS)),
    lambda parts: (
        compounds(parts, "¬∧∨⊕⊙→↔") | st.builds(Quantified, st.sampled_from("∀∃"), st.sampled_from("xy"), parts)
    ),
    max_leaves=10,
)
SOME = st.lists(FIRST_ORDER, min_size=1, max_size=3).map(tuple)
STATEMENTS = st.builds(Statement, SOME, SOME) | st.builds(Statement, st.just(()), st.tuples(FIRST_ORDER))
