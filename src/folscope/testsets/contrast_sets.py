"""Minimal pairs that come in twos, so that no liking for one conclusion can win them.

A valid statement is edited throughout into a second valid one, and then the two swap conclusions. Each conclusion
is right once and wrong once, so a model that ignores the premises scores exactly a half.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement, Truth
from folscope.logic.marks import links
from folscope.logic.parser import parse
from folscope.logic.printer import Notation, show
from folscope.logic.prover import is_valid

_DUALS = {f.AND: f.OR, f.OR: f.AND, f.FORALL: f.EXISTS, f.EXISTS: f.FORALL}


class Contrast(NamedTuple):
    valid: str
    with_twins_conclusion: str
    twin: str
    twin_with_first_conclusion: str


@cache
def contrasts_of(schema: str, notation: Notation) -> dict[str, list[Contrast]]:
    """By kind of edit, those in which the prover confirms that both swaps are invalid."""
    by_edit: dict[str, list[Contrast]] = {}
    for edit, edited in _twins(parse(schema)) if links(schema) else ():
        twin = show(edited, notation)
        cut, twin_cut = links(schema)[0], links(twin)[0]
        contrast = Contrast(schema, schema[:cut] + twin[twin_cut:], twin, twin[:twin_cut] + schema[cut:])
        if [is_valid(parse(text)) for text in contrast] == [True, False, True, False]:
            by_edit.setdefault(edit, []).append(contrast)
    return by_edit


def _twins(statement: Statement) -> Iterator[tuple[str, Statement]]:
    arities = {atom.name: len(atom.terms) for atom in f.atoms(*statement.formulas) if atom.name != f.EQUALS}
    for first, second in combinations(arities, 2):
        if arities[first] == arities[second]:
            yield "swap two predicates", _swapped(statement, first, second)
    for name in arities:
        yield "negate a predicate", _negated(statement, name)
    if statement.sides:
        yield "swap ∧ and ∨", statement.map(_dual)


def _swapped(statement: Statement, first: str, second: str) -> Statement:
    def renamed(atom: Atom, _: object) -> Atom:
        return atom._replace(name={first: second, second: first}.get(atom.name, atom.name))

    return statement.map(lambda formula: f.substitute(formula, renamed))


def _negated(statement: Statement, name: str) -> Statement:
    def flipped(formula: Formula) -> Formula:
        if isinstance(formula, Atom):
            return f.negation(formula) if formula.name == name else formula
        if isinstance(formula, Compound):
            first = formula.parts[0]
            if formula.op == f.NOT and isinstance(first, Atom) and first.name == name:
                return first
            return Compound(formula.op, tuple(map(flipped, formula.parts)))
        return formula._replace(body=flipped(formula.body)) if isinstance(formula, Quantified) else formula

    return statement.map(flipped)


def _dual(formula: Formula) -> Formula:
    if isinstance(formula, Compound):
        return Compound(_DUALS.get(formula.op, formula.op), tuple(map(_dual, formula.parts)))
    if isinstance(formula, Quantified):
        return Quantified(_DUALS[formula.quantifier], formula.variable, _dual(formula.body))
    return Truth(not formula.value) if isinstance(formula, Truth) else formula
