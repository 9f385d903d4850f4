"""What a model wrote after some premises or a left side, judged by the prover."""

from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from folscope.logic import formula as f
from folscope.logic.english import parsing
from folscope.logic.formula import Compound, Formula, Quantified, Statement
from folscope.logic.solvers.prover import is_valid, prove
from folscope.logic.syntax.parser import Malformed, links, marks, parse
from folscope.logic.syntax.printer import show

Kind = Literal["exact", "other valid", "trivial", "wrong name", "wrong logic", "malformed", "too long"]
KINDS: tuple[Kind, ...] = get_args(Kind)
CORRECT = ("exact", "other valid")
_SECONDS = 2.0  # to find a counter-example that can be shown
_REMEMBERED = 1 << 14  # a model gets the same prompts at its next measurement, and gives many of the same answers


class Completion(NamedTuple):
    """A statement in two parts: the premises or the left side, and the conclusions or sides written after them."""

    given: tuple[Formula, ...]
    written: tuple[Formula, ...]
    is_equivalence: bool = False
    spelling: str = ""  # of the whole, if it was read from a model's formulas

    @classmethod
    def of(cls, statement: Statement) -> "Completion":
        if sides := statement.sides:
            return cls(sides[:1], sides[1:], is_equivalence=True)
        return cls(statement.premises, statement.conclusions)

    def then(self, *formulas: Formula) -> "Completion":
        return Completion(self.given, self.written + formulas, self.is_equivalence)

    @property
    def statement(self) -> Statement:
        return f.equivalence(*self.given, *self.written) if self.is_equivalence else Statement(self.given, self.written)

    @property
    def text(self) -> str:
        """The symbols to compare with a reference's. English has its formula's, so any wording of one is exact."""
        return self.spelling or show(self.statement)


class Judgement(NamedTuple):
    kind: Kind
    verdict: Literal["valid", "invalid", "unknown", "malformed"]
    counter_example: str = ""


@lru_cache(maxsize=_REMEMBERED)
def read_completion(prompt: str, answer: str) -> Completion | None:
    """Read what a model wrote after a prompt's last sign. Return None if that is no conclusion of the prompt."""
    text = f"{prompt} {answer}"
    try:
        if parsing.looks_english(prompt):
            english = parsing.read(text)
            return Completion.of(english.statement) if 0 < english.prompt <= len(prompt) else None
        ends = links(text)
        if len(prompt) not in ends:  # a looser sign came later
            return None
        parse(text)  # a part may begin with ⊢, which the whole cannot have there
        given = _given(text[: ends[0] - 1])
        stops = [*(end - 1 for end in ends[1:]), len(text)]
        parts = [parse(text[start:stop]) for start, stop in zip(ends, stops, strict=True)]
    except Malformed:
        return None
    return Completion(given, tuple(f.joined(f.AND, *part.formulas) for part in parts), prompt.endswith(f.IFF), text)


@lru_cache(maxsize=_REMEMBERED)
def _given(text: str) -> tuple[Formula, ...]:
    return parse(f"{text}, True ⊨ True").premises[:-1]


def judge(completion: Completion | None, reference: Completion | None = None) -> Judgement:
    """Classify a completion, and look for a counter-example if it is not valid."""
    judgement = classify(completion, reference)
    if completion is None or judgement.verdict == "valid":
        return judgement
    verdict, counter_example = prove(completion.statement, _SECONDS)
    return Judgement(judgement.kind, "invalid" if verdict == "invalid" else judgement.verdict, counter_example)


@lru_cache(maxsize=_REMEMBERED)
def classify(completion: Completion | None, reference: Completion | None = None) -> Judgement:
    """Sort a completion into its kind, with no dependence on the clock. None is one that could not be read."""
    if completion is None:
        return Judgement("malformed", "malformed")
    if reference and completion.text == reference.text:
        return Judgement("exact", "valid")
    valid = is_valid(completion.statement)
    if valid:
        return Judgement("trivial" if _is_trivial(completion) else "other valid", "valid")
    kind: Kind = "wrong name" if _has_wrong_name(completion, reference) else "wrong logic"
    return Judgement(kind, "unknown" if valid is None else "invalid")


def _is_trivial(completion: Completion) -> bool:
    """Tell whether a valid completion only repeats what was given.

    A conclusion does if it always holds once its given parts are replaced by their truth values. A side of an
    equivalence does if it holds the left side whole; one that always holds, as in `p ∨ ¬p ↔ True`, does not.
    """
    last = completion.written[-1]
    if completion.is_equivalence:
        return _holds_whole(last, completion.given[0])
    premises = f.conjuncts(*completion.given)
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
    """Tell whether a side repeats the left side, perhaps with padding such as `∨ False`."""
    side, left = (f.unordered(formula, under_quantifiers=True) for formula in (side, left))
    while isinstance(side, Quantified) and isinstance(left, Quantified) and side[:2] == left[:2]:
        side, left = side.body, left.body
    is_padded = any(Counter(f.operands(left, op)) <= Counter(f.operands(side, op)) for op in (f.AND, f.OR))
    return is_padded or left in f.nodes(side)


def _has_wrong_name(completion: Completion, reference: Completion | None) -> bool:
    """Tell whether a completion has a name that was not given, or is the reference but for its names."""
    if _names(*completion.written) - _names(*completion.given):
        return True
    return reference is not None and _without_names(completion.text) == _without_names(reference.text)


def _names(*formulas: Formula) -> set[str]:
    constants = {term for term in f.free_terms(Compound(f.AND, formulas)) if not f.VARIABLE_NAME.fullmatch(term)}
    return constants | {atom.name for atom in f.atoms(*formulas)}


@lru_cache(maxsize=_REMEMBERED)
def _without_names(text: str) -> str:
    return " ".join("name" if symbol.endswith("_mention") else symbol for _, _, symbol in marks(text))
