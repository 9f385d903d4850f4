"""Truth tables as integers: bit r is the formula's value in row r."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

from folscope.logic import formula as f
from folscope.logic.formula import AND, IFF, IMPLIES, NOT, OR, XOR, Atom, Compound, Formula, Truth

MAX_ATOMS = 16


@cache
def _columns(count: int) -> list[int]:
    full = all_rows(count)
    return [full // ((1 << (1 << place)) + 1) << (1 << place) for place in range(count)]


def all_rows(count: int) -> int:
    """Return the table of True over `count` atoms."""
    return (1 << (1 << count)) - 1


def columns(atoms: Sequence[Atom]) -> dict[Atom, int]:
    """Return the table of each of these distinct atoms. Atom i is true in the rows whose bit i is set."""
    return dict(zip(atoms, _columns(len(atoms)), strict=True))


def table(formula: Formula, column: Mapping[Atom, int], full: int) -> int:
    """Return the table of a formula with no quantifier, from those of its atoms and that of True."""
    if type(formula) is Atom:
        return column[formula]
    if type(formula) is not Compound:
        assert isinstance(formula, Truth), "quantifiers have no truth table"
        return full if formula.value else 0
    op, parts = formula
    if op == NOT:
        return full ^ table(parts[0], column, full)
    if op == AND:
        rows = full
        for part in parts:
            rows &= table(part, column, full)
        return rows
    if op == OR:
        rows = 0
        for part in parts:
            rows |= table(part, column, full)
        return rows
    tables = [table(part, column, full) for part in parts]
    if op == IMPLIES:
        return (full ^ tables[0]) | tables[1]
    if op == IFF:
        rows = full
        for left, right in pairwise(tables):
            rows &= full ^ left ^ right
        return rows
    rows = tables[0]
    for other in tables[1:]:
        rows ^= other if op == XOR else full ^ other
    return rows


def has_one_element_model(*formulas: Formula) -> bool:
    """Tell whether all can hold in a domain of one element, where quantifiers and terms make no difference."""
    atoms = f.atoms(*formulas)
    predicates = columns(list(dict.fromkeys(Atom(atom.name) for atom in atoms)))
    full = all_rows(len(predicates))
    column = {atom: full if atom.name == f.EQUALS else predicates[Atom(atom.name)] for atom in atoms}
    return bool(table(f.without_quantifiers(Compound(AND, formulas)), column, full))
