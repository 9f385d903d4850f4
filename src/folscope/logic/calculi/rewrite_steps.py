"""A checker of single rewriting steps. It lists all that the rules allow, and shares no code with `rewriter.py`.

As there, a rule holds for any number of operands in any order. So a rule and its mirror image are one law.
"""

from collections.abc import Iterator
from functools import cache
from itertools import permutations

from folscope.logic import formula as f
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Compound, Formula

Law = tuple[str, str]  # a rule's title in the catalogue, and the main connective of what it simplifies


def is_step(rule: str, before: Formula, after: Formula) -> bool:
    """Tell whether one use of a rule, in either direction, turns one formula into the other, in any order."""
    laws = _laws().get(rule, set())
    for start, end in [(before, after), (after, before)]:
        if _unordered(end) in (_unordered(result) for law, result in rewrites(start) if law in laws):
            return True
    return False


def rewrites(formula: Formula) -> Iterator[tuple[Law, Formula]]:
    """Yield every way to simplify a formula by one step."""
    if type(formula) is not Compound:
        return
    op, parts = formula
    if op == f.NOT:
        yield from (((title, op), result) for title, result in _of_negation(parts[0]))
    elif op in (f.AND, f.OR):
        yield from (((title, op), result) for title, result in _of_operands(op, parts))
    for place, part in enumerate(parts):
        for law, result in rewrites(part):
            yield law, _changed(op, parts, {place: [result]}) if op != f.NOT else f.negation(result)


def _of_negation(inner: Formula) -> Iterator[tuple[str, Formula]]:
    if type(inner) is Compound and inner.op == f.NOT:
        yield "double negation", inner.parts[0]
    elif type(inner) is Compound and inner.op in (f.AND, f.OR):
        yield "De Morgan's law", Compound(_dual(inner.op), tuple(map(f.negation, inner.parts)))


def _of_operands(op: str, parts: tuple[Formula, ...]) -> Iterator[tuple[str, Formula]]:
    decisive, neutral = (f.FALSE, f.TRUE) if op == f.AND else (f.TRUE, f.FALSE)
    for place, part in enumerate(parts):
        if part == decisive:
            yield "domination", decisive
        if part == neutral:
            yield "identity", _changed(op, parts, {place: []})
        if f.has_op(part, op):
            yield "association", _changed(op, parts, {place: list(f.operands(part, op))})
    dual = _dual(op)
    for (i, one), (j, other) in permutations(enumerate(parts), 2):
        if one == other:
            yield "idempotence", _changed(op, parts, {j: []})
        if other == f.negation(one):
            yield "contradiction" if op == f.AND else "excluded middle", _changed(op, parts, {i: [decisive], j: []})
        if not f.has_op(other, dual):
            continue
        members, others = f.operands(one, dual), f.operands(other, dual)
        if set(members) <= set(others):
            yield "absorption", _changed(op, parts, {j: []})
        for place, member in enumerate(others):
            rest = _changed(dual, others, {place: []})
            if member == f.negation(one) or one == f.negation(member):
                yield "cancellation", _changed(op, parts, {j: [rest]})
            if len(members) > 1 and member in members:
                inside = Compound(op, (_changed(dual, members, {members.index(member): []}), rest))
                yield "distribution", _changed(op, parts, {i: [Compound(dual, (member, inside))], j: []})


def _dual(op: str) -> str:
    return f.OR if op == f.AND else f.AND


def _changed(op: str, parts: tuple[Formula, ...], changes: dict[int, list[Formula]]) -> Formula:
    """Replace the operand at each of some places by none, one or several."""
    return f.joined(op, *(new for place, part in enumerate(parts) for new in changes.get(place, [part])))


def _unordered(formula: Formula) -> str:
    if type(formula) is not Compound:
        return repr(formula)
    parts = list(map(_unordered, formula.parts))
    return f"{formula.op}({','.join(sorted(parts) if formula.op in (f.AND, f.OR) else parts)})"


@cache
def _laws() -> dict[str, set[Law]]:
    def main_connective(sides: tuple[Formula, ...]) -> str:
        return next(side.op for side in sides if type(side) is Compound)

    trained = [rule for rule in catalogue().values() if not rule.held_out]
    return {
        rule.name: {(rule.title, main_connective(form.sides)) for form in rule.forms if form.sides} for rule in trained
    }
