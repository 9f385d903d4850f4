"""Simplification of formulas over ∧, ∨ and ¬, one named rule at a time.

The rules are the catalogue's, widened to any number of operands in any order. Each one moves a negation
inwards, or removes a bracket or an operand, so rewriting ends.
"""

from itertools import combinations
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula
from folscope.logic.solvers import truth_table


class Step(NamedTuple):
    rule: str
    result: Formula


class _Laws(NamedTuple):
    """A connective's constants and its rules' names. A pair names the form and its mirror image."""

    dual: str
    neutral: Formula
    decisive: Formula
    identity: tuple[str, str]
    domination: tuple[str, str]
    complement: tuple[str, str]
    idempotence: str
    absorption: str
    cancellation: str


_LAWS = {
    f.AND: _Laws(f.OR, f.TRUE, f.FALSE, ("E2", "E6"), ("E3", "E7"), ("E10", "E12"), "E9", "E14", "E16"),
    f.OR: _Laws(f.AND, f.FALSE, f.TRUE, ("E1", "E5"), ("E0", "E4"), ("E11", "E13"), "E8", "E18", "E23"),
}


def simplify(formula: Formula) -> list[Step]:
    """Return the steps to a formula that no rule changes. Each is proved equal to the first by truth table."""
    column = truth_table.columns(list(dict.fromkeys(f.atoms(formula))))
    full = truth_table.all_rows(len(column))
    meaning = truth_table.table(formula, column, full)
    steps = []
    settled: set[Formula] = set()
    while step := _rewrite(formula, settled):
        formula = step.result
        if truth_table.table(formula, column, full) != meaning:
            raise AssertionError(f"rule {step.rule} changed the meaning of a formula: {formula}")
        steps.append(step)
    return steps


def _rewrite(formula: Formula, settled: set[Formula]) -> Step | None:
    """Take one step. Negations are pushed in from the outside, so ¬True never arises; all else works from inside."""
    if type(formula) is not Compound:
        return None
    op, parts = formula
    if op == f.NOT:
        return _push_negation(parts[0])
    if formula in settled:
        return None
    for place, part in enumerate(parts):
        if type(part) is not Atom and (step := _rewrite(part, settled)):
            return Step(step.rule, Compound(op, (*parts[:place], step.result, *parts[place + 1 :])))
    step = _among_operands(op, parts) or _into_brackets(op, parts)
    if step is None:
        settled.add(formula)
    return step


def _push_negation(inner: Formula) -> Step | None:
    if type(inner) is not Compound:
        return None
    if inner.op == f.NOT:
        return Step("DN", inner.parts[0])
    return Step("DM", Compound(_LAWS[inner.op].dual, tuple(map(f.negation, inner.parts))))


def _without(op: str, parts: tuple[Formula, ...], place: int) -> Formula:
    return f.joined(op, *parts[:place], *parts[place + 1 :])


def _among_operands(op: str, parts: tuple[Formula, ...]) -> Step | None:
    laws = _LAWS[op]
    if laws.decisive in parts:
        return Step(laws.domination[parts[0] == laws.decisive], laws.decisive)
    if laws.neutral in parts:
        place = parts.index(laws.neutral)
        return Step(laws.identity[place == 0], _without(op, parts, place))
    for place, part in enumerate(parts):
        if part in parts[:place]:
            return Step(laws.idempotence, _without(op, parts, place))
        if type(part) is Compound:
            if part.op == op:
                return Step("AS", Compound(op, parts[:place] + part.parts + parts[place + 1 :]))
            if part.op == f.NOT and part.parts[0] in parts:
                first, second = sorted((place, parts.index(part.parts[0])))
                rest = (*parts[:first], laws.decisive, *parts[first + 1 : second], *parts[second + 1 :])
                return Step(laws.complement[place == first], f.joined(op, *rest))
    return None


def _into_brackets(op: str, parts: tuple[Formula, ...]) -> Step | None:
    laws = _LAWS[op]
    inner = [f.operands(part, laws.dual) for part in parts]
    brackets = [place for place, members in enumerate(inner) if len(members) > 1]
    for place in brackets:
        members = set(inner[place])
        if any(other != place and members.issuperset(inner[other]) for other in range(len(parts))):
            return Step(laws.absorption, _without(op, parts, place))
        for position, member in enumerate(inner[place]):
            if f.opposite(member) in parts:
                shorter = _without(laws.dual, inner[place], position)
                return Step(laws.cancellation, Compound(op, (*parts[:place], shorter, *parts[place + 1 :])))
    for first, second in combinations(brackets, 2):
        for position, shared in enumerate(inner[first]):
            if shared in inner[second]:
                left = _without(laws.dual, inner[first], position)
                right = _without(laws.dual, inner[second], inner[second].index(shared))
                factored = Compound(laws.dual, (shared, Compound(op, (left, right))))
                rest = (*parts[:first], factored, *parts[first + 1 : second], *parts[second + 1 :])
                return Step("Dist", f.joined(op, *rest))
    return None
