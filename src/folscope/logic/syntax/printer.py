"""Statements as text, in the `plain` or the `study` notation."""

from collections.abc import Sequence
from typing import Literal

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement, Truth

Notation = Literal["plain", "study"]


def show(statement: Statement, notation: Notation = "plain") -> str:
    """Write a statement as text that parses to it again."""
    if statement.sides:
        return _line(f.IFF, statement.sides, bare=notation == "plain")
    if len(statement.formulas) == 1:
        return show_formula(statement.conclusions[0])
    premises = statement.premises or (Truth(True),)
    if notation == "plain":
        conclusions = map(show_formula, statement.conclusions)
        return f" {f.ENTAILS} ".join([", ".join(map(show_formula, premises)), *conclusions])
    return ", ".join([*map(_operand, premises[:-1]), _line(f.IMPLIES, premises[-1:] + statement.conclusions)])


def show_formula(formula: Formula) -> str:
    if isinstance(formula, Atom):
        if formula.name == f.EQUALS:
            return " = ".join(map(str, formula.terms))
        return _applied(formula)
    if isinstance(formula, Compound):
        return f.NOT + _operand(formula.parts[0]) if formula.op == f.NOT else _line(formula.op, formula.parts)
    if isinstance(formula, Quantified):
        body = formula.body
        bare = isinstance(body, Quantified | Truth) or (isinstance(body, Atom) and body.name != f.EQUALS)
        return f"{formula.quantifier}{formula.variable} " + ("{}" if bare else "({})").format(show_formula(body))
    return str(formula.value)


def _applied(atom: Atom) -> str:
    return f"{atom.name}({', '.join(map(str, atom.terms))})" if atom.terms else atom.name


def _operand(formula: Formula) -> str:
    binary = formula.op != f.NOT if isinstance(formula, Compound) else formula[0] == f.EQUALS
    return f"({show_formula(formula)})" if binary else show_formula(formula)


def _line(op: str, parts: Sequence[Formula], bare: bool = False) -> str:
    shown = []
    for place, part in enumerate(parts):
        if type(part) is Atom and part.name != f.EQUALS:
            shown.append(_applied(part))
            continue
        exposed = _exposed(part, bare)
        if exposed and any(exposed & f.free_terms(later) for later in parts[place + 1 :]):
            # Unbracketed, a reader would widen the quantifier's scope over the later operand.
            shown.append(f"({show_formula(part)})")
        else:
            shown.append(show_formula(part) if bare and not f.has_op(part, f.IFF) else _operand(part))
    return f" {op} ".join(shown)


def _exposed(formula: Formula, bare: bool) -> set[str]:
    """Return the variables of the quantifiers that are printed outside any bracket."""
    if isinstance(formula, Quantified):
        inner = _exposed(formula.body, False) if isinstance(formula.body, Quantified) else set()
        return inner | {formula.variable}
    if isinstance(formula, Compound) and (bare or formula.op == f.NOT):
        return set().union(*(_exposed(part, False) for part in formula.parts))
    return set()
