"""The procedures that a model learns to carry out: Smullyan's signed tableaux, one step at a time.

A step reads a branch. If the branch has an atom with both signs, it is closed. Otherwise a teacher picks a formula to
expand, and if none is left, the branch is open. `branches.py` checks steps, and shares no code with this.

- `fixed` takes the last formula of a branch that is sorted for it. It knows neither functions nor equality.
- `choosing` takes a step that does not split the proof, if the branch shows one.
- `random` takes any formula.

A step on another formula than the last, or with a function term, has two turns. The first points to the formula, and
the second expands it. Small models copy reliably from the end of a prompt, but mix up like formulas from within it.
Nor do they learn to spot a replacement at a glance, so `choosing` writes out its search for one.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from random import Random
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement, Term, Truth
from folscope.logic.syntax.spaced import SMALL, WHOLE, Alphabet, read, read_terms, write, write_term

FIXED, CHOOSING, RANDOM = TEACHERS = "fixed", "choosing", "random"
CLOSED, OPEN, CHOICE = "closed", "open", "choice"
WORDS = ("T", "F", "|", "/", CLOSED, OPEN)
_SMALL_FORMULA = 2  # binary connectives. The choosing teacher looks no further into a formula
_LONGEST_TERM = 3  # words, of a term that is put in for a variable
_MANY_CONSTANTS = 5  # from then on, a tableau may never end, and a witness is first sought among the old ones
_OLD_WITNESSES = ("a", "b")
_TERMS = frozenset((*WHOLE.constants, *WHOLE.functions))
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
    """The tableau needs more steps, words or constants than it may have. Some never end."""


class Step(NamedTuple):
    """One turn. After a choice, `branch` has only what was pointed to."""

    branch: str
    answer: str
    rule: str  # such as "F→", or "closed", "open" or "choice"
    size: int = 0  # the connectives in the formula that it expands
    statement: Statement | None = None  # the one whose tableau begins with this branch, if there is one


class _Signed(NamedTuple):
    """A signed formula. T∀ and F∃ hold for every term, and `used` has those that they were applied to."""

    text: str
    sign: bool
    formula: Formula
    used: tuple[Term, ...] = ()

    @classmethod
    def of(cls, sign: bool, formula: Formula) -> "_Signed":
        return cls(f"{_SIGN[sign]} {write(formula)}", sign, formula)

    @property
    def is_literal(self) -> bool:
        return type(self.formula) in (Atom, Truth)

    @property
    def is_universal(self) -> bool:
        return type(self.formula) is Quantified and self.sign == (self.formula.quantifier == f.FORALL)


class _Move(NamedTuple):
    """What a teacher decides. A quantifier takes a term for each child, and a literal the equation that rewrites it."""

    target: _Signed
    terms: tuple[Term, ...] = ()
    equation: _Signed | None = None


class _Branch:
    """A branch, with what it shows. Each formula is listed once, the literals first."""

    def __init__(self, formulas: Sequence[_Signed], teacher: str) -> None:
        self.is_fixed = teacher == FIXED
        distinct: dict[str, _Signed] = {}
        for signed in formulas:
            distinct.setdefault(signed.text, signed)
        self.literals = [signed for signed in distinct.values() if signed.is_literal]
        self.others = [signed for signed in distinct.values() if not signed.is_literal]
        if self.is_fixed:  # universals come next, the least used last
            self.others.sort(key=lambda signed: -len(signed.used) if signed.is_universal else 1)
        self.formulas = self.literals + self.others
        self.equations = [signed for signed in reversed(self.literals) if signed.text.startswith(f"T {f.EQUALS}")]
        self.text = " ".join(map(self.listed, self.formulas))
        self.values: dict[Formula, bool] = {signed.formula: signed.sign for signed in self.literals}
        self.words = self.text.split()

    def listed(self, signed: _Signed) -> str:
        """Write a formula, and the terms that it was applied to. A model that chooses must read those first."""
        if not signed.used:
            return signed.text
        used = " ".join(["/", *map(write_term, signed.used)])
        return f"{signed.text} {used}" if self.is_fixed else f"{signed.text[0]} {used}{signed.text[1:]}"

    @property
    def is_closed(self) -> bool:
        return any(_value(signed.formula, self.values) != signed.sign for signed in self.literals)

    @property
    def constants(self) -> tuple[str, ...]:
        """The alphabet's constants, up to the last that the branch has."""
        words = set(self.words)
        return WHOLE.constants[
            : max((n for n, constant in enumerate(WHOLE.constants, 1) if constant in words), default=0)
        ]

    def terms(self) -> list[Term]:
        """List the terms that a universal must be applied to: the constants, and then those within the literals."""
        arguments = (term for signed in self.literals if type(signed.formula) is Atom for term in signed.formula.terms)
        return list(dict.fromkeys([*(self.constants or WHOLE.constants[:1]), *f.subterms(arguments)]))

    def witness(self) -> str:
        """Return a new constant."""
        unused = (SMALL if self.is_fixed else WHOLE).constants[len(self.constants) :]
        if not unused:
            raise Unfinished
        return unused[0]


def alphabet_of(teacher: str) -> Alphabet:
    """Return the names that a teacher's problems may have."""
    return SMALL if teacher == FIXED else WHOLE


def steps(
    statement: Statement, most: int, teacher: str = FIXED, longest: float = float("inf"), random: Random | None = None
) -> list[Step]:
    """Return the steps of a statement's tableau, up to the first open branch.

    The statement must have one conclusion and binary connectives, and its constants must be the alphabet's first.
    It may take `most` steps, each of `longest` words with its branch.
    """
    root = [*(_Signed.of(True, premise) for premise in statement.premises), _Signed.of(False, statement.conclusions[0])]
    waiting, taken = [root], list[Step]()
    for number in count(1):
        branch = _Branch(waiting.pop(), teacher)
        turns, below = _step(branch, teacher, random)
        taken += turns
        if len(branch.words) + turns[0].answer.count(" ") + 1 > longest or (number > most and turns[0].rule != OPEN):
            raise Unfinished
        waiting += reversed(below)
        if turns[0].rule == OPEN or not waiting:
            break
    return taken


def step_on(branch: str, teacher: str) -> Step:
    """Return the last turn of a teacher's step on any branch. It may raise `Unfinished`."""
    return _step(_Branch(signed_formulas(branch), teacher), teacher, Random(0))[0][-1]


def pointer_to(formula: str, listed: Sequence[str]) -> str:
    """Return a formula's first words, up to its first quantifier or atom. If a later one shares those, return all."""
    words = formula.split()
    end = next(place for place, word in enumerate(words) if place and word not in ("/", "(", f.NOT, *_TERMS)) + 1
    while words[end : end + 1] and words[end] in _TERMS:
        end += 1
    start = " ".join(words[:end])
    is_shared = any(f"{later} ".startswith(f"{start} ") for later in listed[listed.index(formula) + 1 :])
    return formula if is_shared else start


def signed_formulas(branch: str) -> list[_Signed]:
    """Read a branch, as any teacher's is listed."""
    formulas = []
    for text in branch.replace("T ", "\nT ").replace("F ", "\nF ").splitlines()[1:]:
        before, _, after = text[1:].partition("/")
        unread = after.split()[::-1]
        used = read_terms(unread, WHOLE)
        formula = read(" ".join([before, *unread[::-1]]), WHOLE)
        formulas.append(_Signed.of(text[0] == "T", formula)._replace(used=used))
    return formulas


def _step(branch: _Branch, teacher: str, random: Random | None) -> tuple[list[Step], list[list[_Signed]]]:
    """Take one step, and return its turns and the branches below it."""
    if branch.is_closed:
        return [Step(branch.text, CLOSED, CLOSED)], []
    move, passed = _chosen(branch, teacher, random)
    working = "".join(f"{f.EQUALS} {write_term(_sides(equation)[1])} ; " for equation in passed)
    if move is None:
        return [Step(branch.text, working + OPEN, OPEN)], []
    target, children = move.target, _children(move)
    written = [" ".join(signed.text for signed in child) for child in children]
    if move.terms and not branch.is_fixed:
        written = [f"{write_term(term)} {child}" for term, child in zip(move.terms, written, strict=True)]
    sign = f.EQUALS if move.equation else str(target.formula[0])
    rule = _SIGN[(move.equation or target).sign] + sign
    turns = [Step(branch.text, f"{sign} {' | '.join(written)}", rule, f.operators(target.formula))]
    if move.equation or target is not branch.formulas[-1] or not all(type(term) is str for term in move.terms):
        pointer, shown = _choice(move, branch)
        turns = [Step(branch.text, pointer, CHOICE), turns[0]._replace(branch=shown)]
    turns[0] = turns[0]._replace(answer=working + turns[0].answer, statement=_as_statement(branch))
    rest = [signed for signed in branch.formulas if signed is not target]
    if target.is_universal:
        rest.insert(branch.formulas.index(target), target._replace(used=target.used + move.terms))
    return turns, [rest + child for child in children]


def _choice(move: _Move, branch: _Branch) -> tuple[str, str]:
    """Return the answer that points to a move, and the prompt that follows. It names any term that needs the branch."""
    if move.equation:
        smaller, larger = map(write_term, _sides(move.equation))
        shown = f"{f.EQUALS} {larger} {move.target.text} : {smaller}"
        is_last = move == next(_replacements(move.equation, branch))
        pointer = f"{f.EQUALS} {larger} : {smaller}" if is_last else shown
        return pointer, shown
    next_constant = next((constant for constant in WHOLE.constants if constant not in move.target.used), None)
    terms = () if move.target.is_universal and move.terms == (next_constant,) else move.terms
    ending = " ".join([":", *map(write_term, terms)])
    shown = branch.listed(move.target)
    pointer = pointer_to(shown, list(map(branch.listed, branch.others)))
    return f"{pointer} {ending}", f"{shown} {ending}"


def _children(move: _Move) -> list[list[_Signed]]:
    sign, formula = move.target.sign, move.target.formula
    if type(formula) is Compound:
        return [[_Signed.of(new, formula.parts[place]) for new, place in child] for child in _RULES[sign, formula.op]]
    if type(formula) is Quantified:
        return [[_Signed.of(sign, f.rename_terms(formula.body, {formula.variable: term}))] for term in move.terms]
    assert type(formula) is Atom and move.equation
    smaller, larger = _sides(move.equation)
    return [[_Signed.of(sign, Atom(formula.name, tuple(f.replaced(one, {larger: smaller}) for one in formula.terms)))]]


def _as_statement(branch: _Branch) -> Statement | None:
    denied = tuple(signed.formula for signed in branch.formulas if not signed.sign)
    if len(denied) != 1 or "/" in branch.text:
        return None
    return Statement(tuple(signed.formula for signed in branch.formulas if signed.sign), denied)


def _value(formula: Formula, values: Mapping[Formula, bool]) -> bool | None:
    """Return a formula's truth value, if that of some literals settles it."""
    if type(formula) is Truth:
        return formula.value
    if type(formula) is Atom and formula.name == f.EQUALS and formula.terms[0] == formula.terms[1]:
        return True
    if type(formula) is not Compound:
        return values.get(formula)
    parts = [_value(part, values) for part in formula.parts]
    for sign in (True, False):
        if any(all(parts[place] == new for new, place in child) for child in _RULES[sign, formula.op]):
            return sign
    return None


def _chosen(branch: _Branch, teacher: str, random: Random | None) -> tuple[_Move | None, list[_Signed]]:
    """Return a teacher's move, if there is one, and the equations that it first tried in vain."""
    if teacher == CHOOSING:
        return _best(branch)
    if teacher == FIXED:
        return _move_on(branch.others[-1], branch) if branch.others else None, []
    assert random is not None
    distinct = {tuple(_sides(equation)): equation for equation in branch.equations[::-1]}  # a = b and b = a are one
    moves = [move for equation in distinct.values() for move in _replacements(equation, branch)]
    moves += filter(None, (_move_on(signed, branch) for signed in branch.others))
    return random.choice(moves) if moves else None, []


def _move_on(signed: _Signed, branch: _Branch) -> _Move | None:
    """Return the usual step on a formula. There is none on a universal that was applied to every term."""
    if type(signed.formula) is Compound:
        return _Move(signed)
    if not signed.is_universal:
        return _Move(signed, (branch.witness(),))
    return next((_Move(signed, (term,)) for term in branch.terms() if term not in signed.used), None)


def _best(branch: _Branch) -> tuple[_Move | None, list[_Signed]]:
    """Prefer a step that does not split, and then a replacement. Among equals, the last comes first."""
    to_expand = [signed for signed in reversed(branch.others) if not signed.is_universal]
    for signed in to_expand:
        if _does_not_split(signed, branch):
            return _move_on(signed, branch), []
    for tried, equation in enumerate(branch.equations):
        if move := next(_replacements(equation, branch), None):
            return move, branch.equations[:tried]
    return next(_last_resorts(to_expand, branch), None), branch.equations


def _last_resorts(to_expand: Sequence[_Signed], branch: _Branch) -> Iterator[_Move]:
    """Yield the steps on universals, the least used first, and then those that split."""
    universals = [signed for signed in reversed(branch.others) if signed.is_universal]
    has_long_terms = False
    for signed in sorted(universals, key=lambda signed: len(signed.used)):
        if move := _move_on(signed, branch):
            has_long_terms |= (is_long := len(list(f.subterms(move.terms))) > _LONGEST_TERM)
            if not is_long:
                yield move
    yield from (_Move(signed) for signed in to_expand if type(signed.formula) is Compound)
    yield from (_Move(signed, (*_OLD_WITNESSES, branch.witness())) for signed in to_expand)
    if has_long_terms:
        raise Unfinished


def _does_not_split(signed: _Signed, branch: _Branch) -> bool:
    """Tell whether a step on this formula plainly leaves at most one branch to work on."""
    formula, is_small = signed.formula, signed.text.count("(") <= _SMALL_FORMULA
    if type(formula) is Quantified:  # only an outermost one is sure not to come again
        return formula.variable == WHOLE.variables[0] or len(branch.constants) < _MANY_CONSTANTS
    assert type(formula) is Compound
    children = _RULES[signed.sign, formula.op]
    if len(children) == 1:
        return is_small or signed is branch.others[-1] or f.FORALL in signed.text or f.EXISTS in signed.text
    parts = [_value(part, branch.values) if is_small else None for part in formula.parts]
    return any(parts[place] == (not new) for child in children for new, place in child)


def _replacements(equation: _Signed, branch: _Branch) -> Iterator[_Move]:
    """Yield the literals in which an equation's larger side can give way to its smaller one. That always ends."""
    smaller, larger = _sides(equation)
    for signed in reversed(branch.literals):
        has_it = type(signed.formula) is Atom and larger in f.subterms(signed.formula.terms)
        if has_it and smaller != larger and signed is not equation:
            yield _Move(signed, equation=equation)


def _sides(equation: _Signed) -> list[Term]:
    """Return an equation's sides, the shorter first, or else the earlier in the alphabet."""

    def rank(term: Term) -> tuple[int, list[int]]:
        words = write_term(term).split()
        return len(words), list(map(WHOLE.words.index, words))

    assert type(equation.formula) is Atom
    return sorted(equation.formula.terms, key=rank)
