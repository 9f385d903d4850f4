"""The program around a model that writes a tableau: it keeps the open branches, and checks each step.

It works on words alone, and shares no code with the generator of proofs. It has no table of rules either: a step on a
connective is right if its branches cover exactly the rows of that connective's truth table which give the sign.
"""

from collections.abc import Callable, Generator, Iterable
from itertools import product
from typing import Literal, NamedTuple

Words = tuple[str, ...]  # a signed formula: T or F, and then the formula
Branch = dict[Words, Words]  # each formula that is still in use, with the constants that it has been applied to

MOST_STEPS = 2000
_CONSTANTS = frozenset("abcde")
_TRUTH_FUNCTIONS: dict[str, Callable[..., bool]] = {
    "¬": lambda a: not a,
    "∧": lambda a, b: a and b,
    "∨": lambda a, b: a or b,
    "→": lambda a, b: b or not a,
    "↔": lambda a, b: a == b,
    "⊙": lambda a, b: a == b,
    "⊕": lambda a, b: a != b,
}
_UNIVERSAL = (("T", "∀"), ("F", "∃"))


class CheckedStep(NamedTuple):
    """A step and its ruling. A right step used the formula `expanded`, and added `children` to the new branches."""

    branch: str
    answer: str
    is_right: bool
    expanded: Words = ()
    children: tuple[tuple[Words, ...], ...] = ()


class Tableau(NamedTuple):
    """A checked tableau, with its steps depth first. `literals` are those of the open branch that refutes it."""

    verdict: Literal["proved", "refuted", "failed"]
    steps: list[CheckedStep]
    literals: tuple[Words, ...] = ()


def root(premises: Iterable[str], conclusion: str) -> str:
    """Write the first branch, on which the premises are true and the conclusion is false."""
    signed = [*(("T", *premise.split()) for premise in premises), ("F", *conclusion.split())]
    return _written(_extended({}, signed))


def checked(first_branch: str, answer: str) -> Generator[str, str, Tableau]:
    """Check the answer to the first branch. Yield each further branch, and check the answer that is sent to it.

    The statement must be as `spaced.links` and `spaced.Renaming` leave it: connectives are binary, no variable is free,
    and none is bound again within its own scope.
    """
    waiting = [_extended({}, signed_formulas(first_branch.split()))]
    steps: list[CheckedStep] = []
    while waiting and len(steps) < MOST_STEPS:
        branch = waiting.pop()
        if steps:
            answer = yield _written(branch)
        step, below = _checked_step(branch, answer)
        steps.append(step)
        if not step.is_right:
            return Tableau("failed", steps)
        if answer == "open":
            return Tableau("refuted", steps, tuple(filter(_is_literal, branch)))
        waiting += reversed(below)
    return Tableau("failed" if waiting else "proved", steps)


def _checked_step(branch: Branch, answer: str) -> tuple[CheckedStep, list[Branch]]:
    """Check one step, and return the branches below it. It may expand any formula of the branch."""
    text = _written(branch)
    if answer == "closed":
        return CheckedStep(text, answer, _is_closed(branch)), []
    if answer == "open":
        return CheckedStep(text, answer, _is_complete(branch) and not _is_closed(branch)), []
    rule, _, written = answer.partition(" ")
    children = tuple(tuple(signed_formulas(child.split())) for child in written.split("|"))
    for formula in reversed(branch):
        if _is_literal(formula) or _main_sign(formula)[0] != rule:
            continue
        rest = {other: used for other, used in branch.items() if other != formula}
        if rule in _TRUTH_FUNCTIONS:
            is_right = _covers_truth_table(formula, children)
        else:
            constant = _constant_of_instance(formula, children, branch)
            is_right = constant is not None
            if constant and formula[:2] in _UNIVERSAL:
                rest[formula] = (*branch[formula], constant)
        if is_right:
            return CheckedStep(text, answer, True, formula, children), [_extended(rest, child) for child in children]
    return CheckedStep(text, answer, False), []


def signed_formulas(words: list[str]) -> list[Words]:
    starts = [0, *(place for place, word in enumerate(words) if place and word in ("T", "F"))]
    return [tuple(words[start:stop]) for start, stop in zip(starts, [*starts[1:], len(words)], strict=True)]


def _is_literal(formula: Words) -> bool:
    return formula[1] not in ("(", "¬", "∀", "∃")


def _main_sign(formula: Words) -> tuple[str, list[Words]]:
    """Return the main connective or quantifier, and its operands."""
    if formula[1] != "(":
        return formula[1], [formula[2:]]
    depth = 0
    for place, word in enumerate(formula):
        depth += (word == "(") - (word == ")")
        if depth == 1 and word in _TRUTH_FUNCTIONS and word != "¬":
            return word, [formula[2:place], formula[place + 1 : -1]]
    raise ValueError(f"not a formula: {' '.join(formula)}")


def _covers_truth_table(formula: Words, children: tuple[tuple[Words, ...], ...]) -> bool:
    connective, operands = _main_sign(formula)
    if any(signed[:1] not in (("T",), ("F",)) or signed[1:] not in operands for child in children for signed in child):
        return False
    distinct = list(dict.fromkeys(operands))
    for row in product([True, False], repeat=len(distinct)):
        value = dict(zip(distinct, row, strict=True))
        holds = _TRUTH_FUNCTIONS[connective](*(value[operand] for operand in operands)) == (formula[0] == "T")
        is_covered = any(all(value[signed[1:]] == (signed[0] == "T") for signed in child) for child in children)
        if holds != is_covered:
            return False
    return True


def _constant_of_instance(formula: Words, children: tuple[tuple[Words, ...], ...], branch: Branch) -> str | None:
    """Return the constant that a step put in. A witness must be new to the branch, and any other to its formula."""
    sign, _, variable, *body = formula
    taken = branch[formula] if formula[:2] in _UNIVERSAL else _constants(branch)
    for constant in sorted(_CONSTANTS.difference(taken)):
        if children == (((sign, *(constant if word == variable else word for word in body)),),):
            return constant
    return None


def _constants(branch: Branch) -> frozenset[str]:
    return _CONSTANTS.intersection(word for formula, used in branch.items() for word in formula + used)


def _is_closed(branch: Branch) -> bool:
    """Tell whether an atom, or any other formula, has both signs."""
    has_both_signs = any(("F", *formula[1:]) in branch for formula in branch if formula[0] == "T")
    return has_both_signs or ("T", "⊥") in branch or ("F", "⊤") in branch


def _is_complete(branch: Branch) -> bool:
    """Tell whether only literals are left, and universals that were applied to every constant, and to one at least."""
    constants = _constants(branch)
    return all(
        _is_literal(formula) or (formula[:2] in _UNIVERSAL and bool(used) and constants.issubset(used))
        for formula, used in branch.items()
    )


def _extended(branch: Branch, added: Iterable[Words]) -> Branch:
    """Add formulas to a branch. Its order is: literals, universals with the least used last, the rest by age."""
    both = branch | {formula: () for formula in added if formula not in branch}
    literals = [formula for formula in both if _is_literal(formula)]
    universals = sorted((formula for formula in both if formula[:2] in _UNIVERSAL), key=lambda one: -len(both[one]))
    return {formula: both[formula] for formula in [*literals, *universals, *both]}


def _written(branch: Branch) -> str:
    return " ".join(" ".join((*formula, "/", *used) if used else formula) for formula, used in branch.items())
