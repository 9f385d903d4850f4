"""The program around a model that writes a tableau: it keeps the open branches, and checks each step.

It works on words, and shares no code with the teachers. It has no table of rules either: a step on a connective is
right if its branches cover exactly the rows of that connective's truth table which give the sign.

An answer is `closed`, `open`, or a rule's sign and the new branches, with `|` between them. A quantifier's branch may
begin with the term that it puts in. A model that chooses may first point to a formula, by its first words and `:`. It
is then shown that formula alone, with any terms that it wrote after the `:`. With `= b : a` it asks for a literal in
which to replace b by a. Whatever comes before a `;` is the model's working, and is not read.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import permutations, product, takewhile
from operator import eq
from typing import Literal, NamedTuple, cast

from folscope.logic import formula as f
from folscope.logic.calculi.structures import TRUTH_FUNCTIONS, Structure, structure_of
from folscope.logic.syntax.parser import MAX_NESTING, Malformed
from folscope.logic.syntax.spaced import SMALL, WHOLE, read, read_terms

Words = tuple[str, ...]  # a term, or a signed formula: T or F, and then the formula
Branch = dict[Words, tuple[Words, ...]]  # each formula that is still in use, with the terms that it was applied to

MOST_STEPS = 2000
# In all the branches of a tableau together. A model that chooses can wander, on branches that grow ever slower to read.
_MOST_WORDS, _MOST_WORDS_IF_CHOSEN = 1_000_000, 200_000
_MOST_CASES = 2_000_000  # in evaluating a counter-example
_ARGUMENTS = dict.fromkeys(WHOLE.constants, 0) | dict(WHOLE.functions)
_UNIVERSAL = (("T", "∀"), ("F", "∃"))


class CheckedStep(NamedTuple):
    """A step and its ruling. It used the formula `expanded`, and added `children` to the new branches."""

    branch: str
    answer: str
    fault: str = ""  # of a wrong step. Any {} in it stands for `expanded`
    expanded: Words = ()
    children: tuple[tuple[Words, ...], ...] = ()
    terms: tuple[Words, ...] = ()  # that a quantifier's children were given
    needs: tuple[Words, ...] = ()  # the formulas that contradict each other, or the equation of a replacement
    sides: tuple[Words, ...] = ()  # of that equation: the one that is replaced, and the one that replaces it
    choice: str = ""  # the answer that pointed to `expanded`, if one came before this

    @property
    def is_right(self) -> bool:
        return not self.fault


class Tableau(NamedTuple):
    """A checked tableau, with its steps depth first. If it is refuted, the statement is false in `world`."""

    verdict: Literal["proved", "refuted", "failed"]
    steps: list[CheckedStep]
    world: Structure | None = None


class _Wrong(Exception):
    """A step is wrong. The arguments are the fault, and any formula that it speaks of."""


def root(premises: Iterable[str], conclusion: str, is_fixed: bool = True) -> str:
    """Write the first branch, on which the premises are true and the conclusion is false."""
    signed = [*(("T", *premise.split()) for premise in premises), ("F", *conclusion.split())]
    return _written(_extended({}, signed, is_fixed), is_fixed)


def checked(
    first_branch: str, answer: str, is_fixed: bool = True, most_steps: int | None = None
) -> Generator[str, str, Tableau]:
    """Check the answer to the first branch. Yield each further branch, and check the answer that is sent to it.

    The statement must be as `spaced.links` and `Renaming` leave it: connectives are binary, no variable is free, and
    none is bound again within its own scope. `is_fixed` says that the model learned from the fixed teacher.
    """
    first = branch_of(first_branch)
    waiting, steps, words = [_extended(first, [], is_fixed)], list[CheckedStep](), 0
    most_words = _MOST_WORDS if is_fixed else _MOST_WORDS_IF_CHOSEN
    while waiting and len(steps) < (most_steps or MOST_STEPS) and words < most_words:
        branch = waiting.pop()
        text = _written(branch, is_fixed)
        words += text.count(" ")
        step = CheckedStep(text, without_working((yield text) if steps else answer))
        try:
            chosen, shown = _pointed_to(step.answer, branch)
            if chosen:
                step = CheckedStep(text, without_working((yield shown)), choice=step.answer)
            if step.answer == "open":
                return Tableau("refuted", [*steps, step], _counter_example(branch, first, is_fixed))
            step = _closing(step, branch) if step.answer == "closed" else _expansion(step, branch, chosen)
        except _Wrong as wrong:
            return Tableau("failed", [*steps, CheckedStep(text, step.answer, *wrong.args)._replace(choice=step.choice)])
        steps.append(step)
        rest = {other: used for other, used in branch.items() if other != step.expanded}
        if step.expanded[:2] in _UNIVERSAL:
            rest = branch | {step.expanded: branch[step.expanded] + step.terms}
        waiting += [_extended(rest, child, is_fixed) for child in reversed(step.children)]
    return Tableau("failed" if waiting else "proved", steps)


def replayed(first_branch: str, answers: Iterable[str], is_fixed: bool) -> Tableau | None:
    """Check answers that were given before. Return None if they end before the tableau does."""
    first, *later = answers
    checker = checked(first_branch, first, is_fixed)
    try:
        next(checker)
        for answer in later:
            checker.send(answer)
    except StopIteration as ended:
        return cast(Tableau, ended.value)
    return None


def signed_formulas(words: Sequence[str]) -> list[Words]:
    """Cut words before each T and F."""
    starts = [0, *(place for place, word in enumerate(words) if place and word in ("T", "F"))]
    return [tuple(words[start:stop]) for start, stop in zip(starts, [*starts[1:], len(words)], strict=True)]


def branch_of(text: str) -> Branch:
    """Read a branch, in which a universal's terms follow a `/`."""
    branch: Branch = {}
    for signed in signed_formulas(text.split()):
        slash = (*signed, "/").index("/")
        used, after = _leading_terms(signed[slash + 1 :])
        branch[signed[:slash] + after] = used
    return branch


def parts_of(answer: str) -> tuple[str, list[list[Words]]]:
    """Split an answer into its rule and the pieces of each child."""
    rule, _, written = answer.partition(" ")
    return rule, [signed_formulas(child.split()) for child in written.split("|")]


def without_working(answer: str) -> str:
    """Return what an answer says after its last `;`, or all of it if nothing follows."""
    return answer.rpartition(";")[2].strip() or answer


def _pointed_to(answer: str, branch: Branch) -> tuple[list[Words], str]:
    """Return the formula that an answer points to, if any, and the prompt that shows it.

    It is no literal, nor a universal without a constant left, unless the answer names a term. For a replacement, it is
    a literal that has the term to be replaced.
    """
    before, colon, after = answer.partition(":")
    if not colon:
        return [], ""
    pointer, (named, _) = tuple(before.split()), _leading_terms(tuple(after.split()))
    if pointer[:1] == ("=",):
        old, start = _leading_terms(pointer[1:])
        if len(old) != 1 or len(named) != 1:
            raise _Wrong("a replacement must name one term before the colon, and one after it")
        chosen, shown = _most_like(start, _to_rewrite(old[0], named[0], branch), branch), ["=", *old[0]]
    else:
        constants = {(constant,) for constant in _constants(branch)}
        others = [one for one in branch if not _is_literal(one) and (named or not constants <= set(branch[one]))]
        chosen, shown = _most_like(pointer, others, branch), []
    shown += [listed(formula, branch[formula], is_fixed=False) for formula in chosen]
    return chosen, " ".join([*shown, ":", *map(" ".join, named)])


def _to_rewrite(old: Words, new: Words, branch: Branch) -> list[Words]:
    """List the literals in which an equation of the branch lets one term replace another."""
    forms = ("T", "=", *old, *new), ("T", "=", *new, *old)
    equation = next((formula for formula in reversed(branch) if formula in forms), None)
    if equation is None:
        raise _Wrong("it names no equation of the branch")
    others = [formula for formula in branch if _is_literal(formula) and formula != equation]
    if not (having := [one for one in others if set(_replaced(one, old, new)) != {one}]):
        raise _Wrong("no other literal has the side of {} that it would replace", equation)
    return having


def _most_like(start: Words, formulas: Sequence[Words], branch: Branch) -> list[Words]:
    """Return the last of the formulas that shares the most first words with `start`, if there are any."""

    def shared(formula: Words) -> int:
        return sum(takewhile(bool, map(eq, listed(formula, branch[formula], is_fixed=False).split(), start)))

    return sorted(formulas, key=shared)[-1:]


def _constants(branch: Branch) -> list[str]:
    """List a branch's constants. No domain is empty, so it has one at least."""
    on_branch = {word for formula, used in branch.items() for words in (formula, *used) for word in words}
    return [constant for constant in WHOLE.constants if constant in on_branch] or ["a"]


def _leading_terms(words: Words) -> tuple[tuple[Words, ...], Words]:
    """Split off the terms without variables that some words begin with."""
    terms, start, missing = [], 0, 1
    for place, word in enumerate(words):
        if word not in _ARGUMENTS:
            break
        if not (missing := missing + _ARGUMENTS[word] - 1):
            terms.append(words[start : place + 1])
            start, missing = place + 1, 1
    return tuple(terms), words[start:]


def _closing(step: CheckedStep, branch: Branch) -> CheckedStep:
    if not (clash := _contradiction(branch)):
        raise _Wrong("nothing on the branch is contradicted")
    return step._replace(needs=clash)


def _contradiction(branch: Branch) -> tuple[Words, ...]:
    """Return a formula that cannot hold, or one with both signs, or nothing."""
    for formula in branch:
        is_irreflexive = formula[:2] == ("F", "=") and len(set(_leading_terms(formula[2:])[0])) == 1
        if is_irreflexive or formula in (("T", "⊥"), ("F", "⊤")):
            return (formula,)
        if formula[0] == "T" and ("F", *formula[1:]) in branch:
            return formula, ("F", *formula[1:])
    return ()


def _counter_example(branch: Branch, first: Branch, is_fixed: bool) -> Structure:
    """Read a world off a branch that has only literals and universals left, and evaluate the statement in it."""
    if clash := _contradiction(branch):
        raise _Wrong("the branch is closed, as {} is contradicted", clash[-1])
    constants = _constants(branch)
    literals = {signed: read(" ".join(signed[1:]), WHOLE) for signed in branch if _is_literal(signed)}
    true = f.atoms(*(atom for signed, atom in literals.items() if signed[0] == "T"))
    world = structure_of(true, [*constants, *(term for atom in f.atoms(*literals.values()) for term in atom.terms)])
    depth = len({word for signed in first for word in signed}.intersection(WHOLE.variables))
    for formula, used in branch.items():
        if not (_is_literal(formula) or formula[:2] in _UNIVERSAL):
            raise _Wrong("{} is still to be expanded", formula)
        if is_fixed and not _is_literal(formula) and any((constant,) not in used for constant in constants):
            raise _Wrong("{} has not been applied to every constant", formula)
    if len(world.domain) ** depth > _MOST_CASES:
        raise _Wrong("its counter-example is too large to be checked")
    for signed in first:
        if world.holds(read(" ".join(signed[1:]), WHOLE), {}) != (signed[0] == "T"):
            raise _Wrong("{} does not hold, with its sign, in the least world of the branch", signed)
    return world


def _expansion(step: CheckedStep, branch: Branch, chosen: Sequence[Words]) -> CheckedStep:
    """Check a step on the formula that was chosen, or else on any. A fault is of the last that it could mean."""
    rule, pieces = parts_of(step.answer)
    faults = []
    for formula in chosen or list(branch)[::-1]:
        if rule != ("=" if _is_literal(formula) else _main_sign(formula)[0]):
            continue
        attempt = step._replace(expanded=formula, children=tuple(map(tuple, pieces)))
        try:
            if rule in TRUTH_FUNCTIONS:
                return _on_connective(attempt)
            return _readable(_replacement(attempt, branch) if rule == "=" else _on_quantifier(attempt, branch))
        except _Wrong as wrong:
            faults.append(_Wrong(*wrong.args, formula))
    if chosen and not faults:
        raise _Wrong("it does not name the main sign of {}", *chosen)
    raise faults[0] if faults else _Wrong("it does not begin with the main sign of a formula on the branch")


def _readable(step: CheckedStep) -> CheckedStep:
    """Refuse a step that puts in terms too deep to be evaluated or printed."""
    if step.answer.count(" ") > MAX_NESTING:
        try:
            for term in step.terms:
                read_terms(list(reversed(term)), WHOLE)
            for (signed,) in step.children:
                read(" ".join(signed[1:]), WHOLE)
        except Malformed:
            raise _Wrong(f"it nests a term of {{}} more than {MAX_NESTING} levels deep") from None
    return step


def _is_literal(formula: Words) -> bool:
    return formula[1] not in ("(", "¬", "∀", "∃")


def _main_sign(formula: Words) -> tuple[str, list[Words]]:
    """Return the main connective or quantifier, and its operands."""
    if formula[1] != "(":
        return formula[1], [formula[2:]]
    depth = 0
    for place, word in enumerate(formula):
        depth += (word == "(") - (word == ")")
        if depth == 1 and word in TRUTH_FUNCTIONS and word != "¬":
            return word, [formula[2:place], formula[place + 1 : -1]]
    raise ValueError(f"not a formula: {' '.join(formula)}")


def _on_connective(step: CheckedStep) -> CheckedStep:
    connective, operands = _main_sign(step.expanded)
    if any(one[:1] not in (("T",), ("F",)) or one[1:] not in operands for child in step.children for one in child):
        raise _Wrong("it writes something other than the operands of {}")
    distinct = list(dict.fromkeys(operands))
    for row in product([True, False], repeat=len(distinct)):
        value = dict(zip(distinct, row, strict=True))
        holds = TRUTH_FUNCTIONS[connective](*(value[operand] for operand in operands)) == (step.expanded[0] == "T")
        is_covered = any(all(value[one[1:]] == (one[0] == "T") for one in child) for child in step.children)
        if holds != is_covered:
            raise _Wrong("it leaves out a case in which {} holds" if holds else "it allows a case in which {} fails")
    return step


def _on_quantifier(step: CheckedStep, branch: Branch) -> CheckedStep:
    """Check instances. A universal takes one new term. A witness may be old in every child but the last."""
    formula, is_universal = step.expanded, step.expanded[:2] in _UNIVERSAL
    on_branch = {(word,) for other, used in branch.items() for words in (other, *used) for word in words}
    taken = set(branch[formula]) if is_universal else on_branch
    constants = sorted(((constant,) for constant in SMALL.constants), key=taken.__contains__)  # if it names none
    terms = []
    for *named, instance in step.children:
        candidates = [term for term in named if _leading_terms(term) == ((term,), ())] if named else constants
        term = next((term for term in candidates if instance == _instance(formula, term)), None)
        if term is None or len(named) > 1:
            raise _Wrong("it writes no instance of {}")
        terms.append(term)
    if is_universal and (len(terms) > 1 or terms[0] in taken):
        raise _Wrong("{} must be applied to one term, and not again to the same")
    if not is_universal and (terms[-1] in taken or len(terms[-1]) > 1):
        raise _Wrong("the witness for {} is not a new constant")
    return step._replace(children=tuple(child[-1:] for child in step.children), terms=tuple(terms))


def _instance(formula: Words, term: Words) -> Words:
    sign, _, variable, *body = formula
    return sign, *(put for word in body for put in (term if word == variable else (word,)))


def _replacement(step: CheckedStep, branch: Branch) -> CheckedStep:
    """Check that an equation turns a literal into an equivalent one, which takes its place."""
    for equation in branch:
        if equation[:2] == ("T", "=") and equation != step.expanded:
            for old, new in permutations(_leading_terms(equation[2:])[0]):
                results = set(_replaced(step.expanded, old, new)) - {step.expanded}
                if any(step.children == ((result,),) for result in results):
                    return step._replace(needs=(equation,), sides=(old, new))
    raise _Wrong("no other equation on the branch turns {} into that")


def _replaced(literal: Words, old: Words, new: Words) -> Iterator[Words]:
    """Yield a literal with each one occurrence of a term replaced, and then with all."""
    places = [place for place in range(2, len(literal)) if literal[place : place + len(old)] == old]
    everywhere = literal
    for place in reversed(places):
        yield literal[:place] + new + literal[place + len(old) :]
        everywhere = everywhere[:place] + new + everywhere[place + len(old) :]
    yield everywhere


def _extended(branch: Branch, added: Iterable[Words], is_fixed: bool) -> Branch:
    """Add formulas to a branch, which lists its literals and then the rest, as they arose.

    For the fixed teacher, the universals come after the literals, the least used last.
    """
    both = branch | {formula: () for formula in added if formula not in branch}
    literals = [formula for formula in both if _is_literal(formula)]
    universals = [formula for formula in both if is_fixed and formula[:2] in _UNIVERSAL]
    universals.sort(key=lambda formula: -len(both[formula]))
    return {formula: both[formula] for formula in [*literals, *universals, *both]}


def listed(formula: Words, used: Sequence[Words], is_fixed: bool) -> str:
    """Write a formula as a branch lists it, with the terms that it was applied to."""
    terms = ("/", *(word for term in used for word in term)) if used else ()
    return " ".join(formula + terms if is_fixed else formula[:1] + terms + formula[1:])


def _written(branch: Branch, is_fixed: bool) -> str:
    return " ".join(listed(formula, used, is_fixed) for formula, used in branch.items())
