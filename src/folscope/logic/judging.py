"""What a model wrote after some premises or a left side, judged by the prover."""

from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from folscope.logic import formula as f
from folscope.logic.english import parsing
from folscope.logic.formula import Atom, Formula, Quantified, Statement
from folscope.logic.marks import links, marks
from folscope.logic.parser import Malformed, parse
from folscope.logic.printer import show
from folscope.logic.prover import is_valid, prove

Kind = Literal["exact", "other valid", "trivial", "wrong name", "wrong logic", "malformed", "too long"]
KINDS: tuple[Kind, ...] = get_args(Kind)
CORRECT = ("exact", "other valid")
_SECONDS = 2.0  # to find a counter-example that can be shown
_REMEMBERED = 1 << 14  # a model gets the same prompts at its next measurement, and gives many of the same answers


class Reading(NamedTuple):
    """A completed statement, in its two parts. With `is_equivalence`, the one given formula is a left side."""

    given: tuple[Formula, ...]
    written: tuple[Formula, ...]
    is_equivalence: bool

    @property
    def statement(self) -> Statement:
        return f.equivalence(*self.given, *self.written) if self.is_equivalence else Statement(self.given, self.written)


class Judgement(NamedTuple):
    kind: Kind
    verdict: Literal["valid", "invalid", "unknown", "malformed"]
    counter_example: str = ""


def read_completion(prompt: str, text: str) -> Reading | None:
    """`prompt` ends in its sign, and `text` begins with it. None if the rest is no conclusion of that prompt."""
    if parsing.looks_english(prompt):
        return _read_english(prompt, text)
    ends = links(text)
    if ends[:1] != [len(prompt)]:  # a looser sign came later
        return None
    try:
        parse(text)  # a part may begin with ⊢, which the whole cannot have there
        given = _given(prompt)
        stops = [*(end - 1 for end in ends[1:]), len(text)]
        parts = [parse(text[start:stop]) for start, stop in zip(ends, stops, strict=True)]
    except Malformed:
        return None
    return Reading(given, tuple(f.joined(f.AND, *part.formulas) for part in parts), prompt.endswith(f.IFF))


@lru_cache(maxsize=_REMEMBERED)
def _given(prompt: str) -> tuple[Formula, ...]:
    return parse(prompt[:-1] + ", True ⊨ True").premises[:-1]


def _read_english(prompt: str, text: str) -> Reading | None:
    try:
        statement, _, prompt_length = parsing.read(text)
    except Malformed:
        return None
    if prompt_length != len(prompt):
        return None
    if statement.sides:
        return Reading(statement.sides[:1], statement.sides[1:], is_equivalence=True)
    return Reading(statement.premises, statement.conclusions, is_equivalence=False)


def judge(prompt: str, text: str, reference: str | None = None) -> Judgement:
    """With a counter-example if it is invalid. `reference` is the whole statement as the test set has it."""
    judgement = classify(prompt, text, reference)
    if judgement.verdict in ("valid", "malformed"):
        return judgement
    reading = read_completion(prompt, text)
    assert reading is not None
    verdict, counter_example = prove(reading.statement, _SECONDS)
    return Judgement(judgement.kind, "invalid" if verdict == "invalid" else judgement.verdict, counter_example)


@lru_cache(maxsize=_REMEMBERED)
def classify(prompt: str, text: str, reference: str | None = None) -> Judgement:
    """As `judge`, but with no counter-example, and so with no dependence on the clock."""
    if text == reference:
        return Judgement("exact", "valid")
    reading = read_completion(prompt, text)
    if reading is None:
        return Judgement("malformed", "malformed")
    if parsing.looks_english(prompt):  # it is judged as its formula, so another wording of the reference is exact
        text, reference = show(reading.statement), reference and show(parsing.read(reference).statement)
        if text == reference:
            return Judgement("exact", "valid")
    valid = is_valid(reading.statement)
    if valid:
        return Judgement("trivial" if _is_trivial(reading) else "other valid", "valid")
    kind: Kind = "wrong name" if _has_wrong_name(reading, text, reference) else "wrong logic"
    return Judgement(kind, "unknown" if valid is None else "invalid")


def _is_trivial(reading: Reading) -> bool:
    """Tell whether a valid completion only repeats what was given.

    A conclusion does if it always holds once its given parts are replaced by their truth values. A side of an
    equivalence does if it holds the left side whole; one that always holds, as in `p ∨ ¬p ↔ True`, does not.
    """
    last = reading.written[-1]
    if reading.is_equivalence:
        return _holds_whole(last, reading.given[0])
    premises = f.conjuncts(*reading.given)
    return _follows(_without_given_parts(last, premises))


def _without_given_parts(formula: Formula, premises: list[Formula], bound: tuple[str, ...] = ()) -> Formula:
    """Replace each largest part that is given by True, and each whose negation is given by False."""
    if f.free_terms(formula).isdisjoint(bound):
        if _is_given(formula, premises):
            return f.TRUE
        if _is_given(f.negation(formula), premises):
            return f.FALSE
    if isinstance(formula, Quantified):
        bound = (*bound, formula.variable)
    return f.map_parts(formula, lambda part: _without_given_parts(part, premises, bound))


def _is_given(formula: Formula, premises: list[Formula]) -> bool:
    """Tell whether it follows from one of several premises, says the same as a lone premise, or always holds."""
    if not any(_follows(formula, premise) for premise in premises):
        return False
    return len(premises) > 1 or _follows(premises[0], formula) or _follows(formula)


def _follows(conclusion: Formula, *premises: Formula) -> bool:
    return bool(is_valid(Statement(premises, (conclusion,))))


def _holds_whole(side: Formula, left: Formula) -> bool:
    """Whether the left side stands in it again, perhaps with padding such as `∨ False`."""
    side, left = (f.unordered(formula, under_quantifiers=True) for formula in (side, left))
    while isinstance(side, Quantified) and isinstance(left, Quantified) and side[:2] == left[:2]:
        side, left = side.body, left.body
    is_padded = any(Counter(f.operands(left, op)) <= Counter(f.operands(side, op)) for op in (f.AND, f.OR))
    return is_padded or left in f.nodes(side)


def _has_wrong_name(reading: Reading, text: str, reference: str | None) -> bool:
    """It has a name that was not given, or it is the reference but for its names."""
    if _names(*reading.written) - _names(*reading.given):
        return True
    return reference is not None and _without_names(text) == _without_names(reference)


def _names(*formulas: Formula) -> set[str]:
    atoms: list[Atom] = f.atoms(*formulas)
    constants = set().union(*map(f.free_terms, formulas))
    return {atom.name for atom in atoms} | {term for term in constants if not f.VARIABLE_NAME.fullmatch(term)}


@lru_cache(maxsize=_REMEMBERED)
def _without_names(text: str) -> str:
    return " ".join("name" if symbol.endswith("_mention") else symbol for _, _, symbol in marks(text))
