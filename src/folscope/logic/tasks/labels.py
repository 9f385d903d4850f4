"""What linear probes read in the tasks on formulas: labels for the words of a prompt in the spaced notation."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from folscope.data.definition import Example, Labels
from folscope.logic import formula as f
from folscope.logic.calculi.branches import without_working
from folscope.logic.syntax.spaced import BINARY, WHOLE

_OPPOSITE: dict[str | None, str] = {"T": "F", "F": "T"}


def labels(step: Example) -> Labels:
    """Label each binary connective with `depth` and `main connective`, and the start of the answer with `rule`."""
    words = step.prompt.split()
    connectives = connectives_by_bracket(words)
    is_main = {at: _begins_formula(words, bracket) for bracket, at in connectives.items()}
    depths = accumulate((word == "(") - (word == ")") for word in words)
    return {
        "depth": [depth if at in is_main else None for at, depth in enumerate(depths)],
        "main connective": [is_main.get(at) for at in range(len(words))],
        "rule": step.tags.get("rule"),
    }


def tableau_labels(step: Example) -> Labels:
    """Add the `sign` of each subformula, and the binary `connective to expand`, where the answer begins."""
    first = without_working(step.answer).split()[0]
    signs = list(_signs(step.prompt.split()))
    return {**labels(step), "sign": signs, "connective to expand": first if first in BINARY else None}


def connectives_by_bracket(words: Sequence[str]) -> dict[int, int]:
    """Return the place of each binary connective, by that of its opening bracket."""
    connectives: dict[int, int] = {}
    unclosed = []
    for at, word in enumerate(words):
        if word == "(":
            unclosed.append(at)
        elif word == ")":
            unclosed.pop()
        elif word in BINARY:
            connectives.setdefault(unclosed[-1], at)
    return connectives


def _begins_formula(words: Sequence[str], at: int) -> bool:
    return at == 0 or words[at - 1] not in WHOLE.words


def _signs(words: Sequence[str]) -> Iterator[str | None]:
    """Yield, at each binary connective, the sign that the tableau will give its subformula.

    Under ↔, ⊕ or ⊙ it gets both, and in a left operand it depends on a connective that is yet to be read: so None.
    """
    sign: str | None = None  # of the subformula that begins at the next word
    enclosing: list[str | None] = []
    for word in words:
        yield enclosing[-1] if word in BINARY else None
        if word in _OPPOSITE:
            sign = word
        elif word == f.NOT:
            sign = _OPPOSITE.get(sign)
        elif word == "(":
            enclosing.append(sign)
            sign = None
        elif word == ")":
            enclosing.pop()
        elif word in BINARY:
            sign = enclosing[-1] if word in (f.AND, f.OR, f.IMPLIES) else None
