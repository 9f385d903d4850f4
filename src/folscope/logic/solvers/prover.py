"""Verdicts on statements: by truth table where that is small, else by z3."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Compound, Formula, Statement
from folscope.logic.solvers import smt, truth_table
from folscope.logic.syntax.printer import show_formula

SECONDS = 10.0


class Verdict(NamedTuple):
    verdict: Literal["valid", "invalid", "unknown"]
    counter_example: str = ""


def as_formula(statement: Statement) -> Formula:
    """Return the formula that is valid exactly when the statement is."""
    if len(statement.formulas) == 1:
        return statement.conclusions[0]
    links = [f.joined(f.AND, *statement.premises or (f.TRUE,)), *statement.conclusions]
    return f.joined(f.AND, *(Compound(f.IMPLIES, pair) for pair in pairwise(links)))


def prove(statement: Statement, seconds: float = SECONDS) -> Verdict:
    """Decide a statement within a time limit, with a counter-example if it is invalid."""
    claim = as_formula(statement)
    if (by_table := _by_table(claim)) is not None:
        return by_table
    refuted, world = smt.find_model([f.negation(claim)], seconds)
    return Verdict("unknown") if refuted is None else Verdict("invalid" if refuted else "valid", world)


def is_valid(statement: Statement) -> bool | None:
    """Decide a statement with no dependence on the clock. Return None if z3 gives up."""
    by_table = _by_table(as_formula(statement))
    return by_table.verdict == "valid" if by_table else is_valid_by_z3(statement)


def is_valid_by_z3(statement: Statement) -> bool | None:
    """Decide a statement by z3 alone, as a check on the truth tables. Return None if it gives up."""
    refuted = smt.satisfiable([f.negation(as_formula(statement))])
    return None if refuted is None else not refuted


def is_consistent(formulas: Sequence[Formula]) -> bool | None:
    """Tell whether all can hold at once. A domain of one element is tried first, since a truth table decides that."""
    is_small = len({atom.name for atom in f.atoms(*formulas)}) <= truth_table.MAX_ATOMS
    return (is_small and truth_table.has_one_element_model(*formulas)) or smt.satisfiable(formulas)


def _by_table(claim: Formula) -> Verdict | None:
    distinct = list(dict.fromkeys(f.atoms(claim)))
    if len(distinct) > truth_table.MAX_ATOMS or not f.is_propositional(claim):
        return None
    full = truth_table.all_rows(len(distinct))
    false_rows = full ^ truth_table.table(claim, truth_table.columns(distinct), full)
    if not false_rows:
        return Verdict("valid")
    row = false_rows.bit_length() - 1
    values = (f"{show_formula(atom)} = {bool(row >> place & 1)}" for place, atom in enumerate(distinct))
    return Verdict("invalid", ", ".join(values) or "it is false as it stands")
