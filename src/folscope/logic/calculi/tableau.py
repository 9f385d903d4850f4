"""The procedure that a model learns to carry out: Smullyan's signed tableaux, one step at a time.

A step reads a branch. If the branch has an atom with both signs, it is closed. Otherwise its last formula is expanded,
and if that cannot be done, the branch is open. `branches.py` checks steps, and shares no code with this.
"""

from collections.abc import Iterator
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement, Truth
from folscope.logic.syntax.spaced import CONSTANTS, write

CLOSED, OPEN = "closed", "open"
WORDS = ("T", "F", "|", "/", CLOSED, OPEN)
_SIGN = {True: "T", False: "F"}
_BOTH, _NEITHER = ((True, 0), (True, 1)), ((False, 0), (False, 1))
_LEFT_ONLY, _RIGHT_ONLY = ((True, 0), (False, 1)), ((False, 0), (True, 1))
# For a sign and a connective: each new branch, as the signs that it gives to operands.
_RULES: dict[tuple[bool, str], list[tuple[tuple[bool, int], ...]]] = {
    (True, f.NOT): [((False, 0),)],
    (False, f.NOT): [((True, 0),)],
    (True, f.AND): [_BOTH],
    (False, f.AND): [((False, 0),), ((False, 1),)],
    (True, f.OR): [((True, 0),), ((True, 1),)],
    (False, f.OR): [_NEITHER],
    (True, f.IMPLIES): [((False, 0),), ((True, 1),)],
    (False, f.IMPLIES): [_LEFT_ONLY],
    (True, f.IFF): [_BOTH, _NEITHER],
    (False, f.IFF): [_LEFT_ONLY, _RIGHT_ONLY],
    (True, f.XNOR): [_BOTH, _NEITHER],
    (False, f.XNOR): [_LEFT_ONLY, _RIGHT_ONLY],
    (True, f.XOR): [_LEFT_ONLY, _RIGHT_ONLY],
    (False, f.XOR): [_BOTH, _NEITHER],
}


class Unfinished(Exception):
    """The tableau needs more steps or constants than it may have. Some never end."""


class Step(NamedTuple):
    branch: str
    answer: str
    rule: str  # such as "F→", or "closed" or "open"
    size: int = 0  # the connectives in the formula that it expands
    statement: Statement | None = None  # the one whose tableau begins with this branch, if there is one


class _Signed(NamedTuple):
    """A signed formula. T∀ and F∃ hold for every constant, and `used` counts those that they were applied to."""

    text: str
    sign: bool
    formula: Formula
    used: int = 0


def steps(statement: Statement, most: int) -> list[Step]:
    """Return the steps of a statement's tableau, up to the first open branch.

    The statement must have one conclusion and binary connectives, and its constants must be the first of `CONSTANTS`.
    """
    root = [*(_signed(True, premise) for premise in statement.premises), _signed(False, statement.conclusions[0])]
    taken: list[Step] = []
    for step in _below(_arranged(root)):
        taken.append(step)
        if step.rule == OPEN:
            break
        if len(taken) > most:
            raise Unfinished
    return taken


def _below(branch: list[_Signed]) -> Iterator[Step]:
    text = " ".join(map(_with_ticks, branch))
    if _has_contradiction(branch):
        yield Step(text, CLOSED, CLOSED)
        return
    *rest, last = branch
    sign, formula = last.sign, last.formula
    if type(formula) is Compound:
        op = formula.op
        children = [[_signed(new, formula.parts[place]) for new, place in child] for child in _RULES[sign, op]]
    elif type(formula) is Quantified and (constant := _constant_for(last, text)):
        op = formula.quantifier
        children = [[_signed(sign, f.rename_terms(formula.body, {formula.variable: constant}))]]
        if _is_universal(last):
            rest.append(last._replace(used=last.used + 1))
    else:
        yield Step(text, OPEN, OPEN)
        return
    written = " | ".join(" ".join(signed.text for signed in child) for child in children)
    yield Step(text, f"{op} {written}", _SIGN[sign] + op, f.operators(formula), _as_statement(branch))
    for child in children:
        yield from _below(_arranged(rest + child))


def _as_statement(branch: list[_Signed]) -> Statement | None:
    denied = tuple(signed.formula for signed in branch if not signed.sign)
    if len(denied) != 1 or any(signed.used for signed in branch):
        return None
    return Statement(tuple(signed.formula for signed in branch if signed.sign), denied)


def _signed(sign: bool, formula: Formula) -> _Signed:
    return _Signed(f"{_SIGN[sign]} {write(formula)}", sign, formula)


def _is_universal(signed: _Signed) -> bool:
    return type(signed.formula) is Quantified and signed.sign == (signed.formula.quantifier == f.FORALL)


def _arranged(branch: list[_Signed]) -> list[_Signed]:
    """List each formula once: literals, then universals with the least used last, then the others as written."""
    distinct: dict[str, _Signed] = {}
    for signed in branch:
        distinct.setdefault(signed.text, signed)

    def rank(signed: _Signed) -> tuple[int, int]:
        if type(signed.formula) in (Atom, Truth):
            return 0, 0
        return (1, -signed.used) if _is_universal(signed) else (2, 0)

    return sorted(distinct.values(), key=rank)


def _with_ticks(signed: _Signed) -> str:
    return " ".join((signed.text, "/", *CONSTANTS[: signed.used])) if signed.used else signed.text


def _has_contradiction(branch: list[_Signed]) -> bool:
    literals = [signed for signed in branch if type(signed.formula) in (Atom, Truth)]
    true = {f.TRUE, *(signed.formula for signed in literals if signed.sign)}
    false = {f.FALSE, *(signed.formula for signed in literals if not signed.sign)}
    return not true.isdisjoint(false)


def _constant_for(signed: _Signed, branch: str) -> str | None:
    """Choose a constant: for a universal the branch's next, or the first if it has none; for a witness a new one."""
    words = set(branch.split())
    present = max((number for number, constant in enumerate(CONSTANTS, 1) if constant in words), default=0)
    if _is_universal(signed):
        return CONSTANTS[signed.used] if signed.used < max(1, present) else None
    if present == len(CONSTANTS):
        raise Unfinished
    return CONSTANTS[present]
