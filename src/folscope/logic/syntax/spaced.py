"""The notation of the step-by-step tasks: one token between spaces for each sign and each name.

Every formula with a binary connective is bracketed, and an atom's terms follow its letter: `∀ x ( p x → ¬ q x a )`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified, Statement, Truth
from folscope.logic.syntax.parser import MAX_NESTING, Malformed

LETTERS = tuple("pqrstuvwklmn")
CONSTANTS = tuple("abcde")
VARIABLES = tuple("xyz")
BINARY = (f.AND, f.OR, f.IMPLIES, f.IFF, f.XOR, f.XNOR)
TOP, BOTTOM = "⊤", "⊥"
WORDS = (*LETTERS, *CONSTANTS, *VARIABLES, *BINARY, f.NOT, f.FORALL, f.EXISTS, TOP, BOTTOM, "(", ")")
_MOST_PARTS = 10_000


class Inexpressible(Exception):
    """The notation has no way to write a statement."""


def write(formula: Formula) -> str:
    """Write a formula with a space between its tokens."""
    if type(formula) is Atom:
        return " ".join((formula.name, *formula.terms))
    if type(formula) is Compound:
        if formula.op == f.NOT:
            return f"{f.NOT} {write(formula.parts[0])}"
        return "( " + f" {formula.op} ".join(map(write, formula.parts)) + " )"
    if type(formula) is Quantified:
        return f"{formula.quantifier} {formula.variable} {write(formula.body)}"
    return TOP if formula == f.TRUE else BOTTOM


def read(text: str) -> Formula:
    """Read a formula in this notation, or raise `Malformed`."""
    unread = text.split()[::-1]
    try:
        formula = _read_one(unread)
    except (IndexError, RecursionError):
        raise Malformed("the formula is unfinished") from None
    if unread:
        raise Malformed(f'"{unread[-1]}" comes after the end of the formula')
    if text.count(" ") > MAX_NESTING and f.nesting(formula) > MAX_NESTING:
        raise Malformed(f"nested more than {MAX_NESTING} levels deep")
    return formula


def _read_one(unread: list[str]) -> Formula:
    word = unread.pop()
    if word in LETTERS:
        terms = []
        while unread and unread[-1] in CONSTANTS + VARIABLES:
            terms.append(unread.pop())
        return Atom(word, tuple(terms))
    if word in (TOP, BOTTOM):
        return Truth(word == TOP)
    if word == f.NOT:
        return f.negation(_read_one(unread))
    if word in (f.FORALL, f.EXISTS) and unread[-1] in VARIABLES:
        return Quantified(word, unread.pop(), _read_one(unread))
    if word != "(":
        raise Malformed(f'a formula cannot begin with "{word}"')
    parts, op = [_read_one(unread)], unread[-1]
    while op in BINARY and unread[-1] == op:
        unread.pop()
        parts.append(_read_one(unread))
    if unread.pop() != ")" or len(parts) < 2:
        raise Malformed("a bracket must hold one connective and its operands")
    return Compound(op, tuple(parts))


def binary(formula: Formula) -> Formula:
    """Give each connective two operands: p ∧ q ∧ r is (p ∧ q) ∧ r, and p ↔ q ↔ r is (p ↔ q) ∧ (q ↔ r).

    That deepens a long run, and repeats the sides of a chain. It raises `Inexpressible` if the result is too large.
    """
    result, size = _binary(formula), 0
    for nesting, level in enumerate(f.levels(result)):
        size += len(level)
        if nesting > MAX_NESTING:
            raise Inexpressible(f"it is nested more than {MAX_NESTING} levels deep once each connective is bracketed")
        if size > _MOST_PARTS:
            raise Inexpressible(f"a formula has more than {_MOST_PARTS:,} atoms and connectives")
    return result


def _binary(formula: Formula) -> Formula:
    formula = f.map_parts(formula, _binary)
    if type(formula) is not Compound or len(formula.parts) <= 2:
        return formula
    op, parts = formula
    if op == f.IFF:
        op, parts = f.AND, tuple(Compound(f.IFF, pair) for pair in pairwise(parts))
    return reduce(lambda left, right: Compound(op, (left, right)), parts)


def links(statement: Statement) -> list[Statement]:
    """Return the links of a chain, with binary connectives. It may raise `Inexpressible`."""
    return [link.map(binary) for link in statement.links]


def with_first_constants(statement: Statement) -> Statement:
    """Rename a statement's constants to a, b and so on, in order of first use."""
    used = dict.fromkeys(term for atom in f.atoms(*statement.formulas) for term in atom.terms if term in CONSTANTS)
    names = dict(zip(used, CONSTANTS, strict=False))
    if all(old == new for old, new in names.items()):
        return statement
    return statement.map(lambda formula: f.rename_terms(formula, names))


@dataclass(frozen=True)
class Renaming:
    """A user's names as this notation's, in order of first use, and back.

    Without a quantifier, terms do not matter to a proof, so each atom is one letter unless `keep_terms` is set.
    """

    statement: Statement
    atoms: dict[str, Atom]  # by letter: the user's whole atom, or a predicate with no terms
    terms: dict[str, str]  # the user's name of each constant, and the first of each variable

    @classmethod
    def of(cls, statement: Statement, keep_terms: bool = False) -> "Renaming":
        letters: dict[tuple[Atom, int], str] = {}
        constants: dict[str, str] = {}
        variables: dict[str, str] = {}
        keeps_terms = keep_terms or not f.is_propositional(*statement.formulas)

        def renamed(formula: Formula, bound: dict[str, str], level: int) -> Formula:
            if type(formula) is Compound:
                return Compound(formula.op, tuple(renamed(part, bound, level) for part in formula.parts))
            if type(formula) is Quantified:
                variable = _nth(VARIABLES, level, "nested quantifiers")
                variables.setdefault(variable, formula.variable)
                body = renamed(formula.body, bound | {formula.variable: variable}, level + 1)
                return Quantified(formula.quantifier, variable, body)
            if type(formula) is not Atom:
                return formula
            if formula.name == f.EQUALS or (keeps_terms and any(type(term) is Applied for term in formula.terms)):
                raise Inexpressible("it has equality" if formula.name == f.EQUALS else "it has a function term")
            terms = formula.terms if keeps_terms else ()
            key = (Atom(formula.name) if keeps_terms else formula), len(terms)
            if key not in letters:
                letters[key] = _nth(LETTERS, len(letters), "predicates or atoms")
            for term in terms:
                if term not in bound and term not in constants:
                    constants[term] = _nth(CONSTANTS, len(constants), "constants")
            return Atom(letters[key], tuple(bound.get(term) or constants[term] for term in terms))

        ours = statement.map(lambda formula: renamed(formula, {}, 0))
        names = {letter: name for name, letter in constants.items()}
        for word, preferred in [*variables.items(), *((word, word) for word in CONSTANTS + VARIABLES)]:
            if word not in names:
                names[word] = next(name for name in _primed(preferred) if name not in names.values())
        return cls(ours, {letter: atom for (atom, _), letter in letters.items()}, names)

    def back(self, formula: Formula) -> Formula:
        """Put a formula in the user's names. A letter that the statement lacks gets a name that it does not use."""
        if type(formula) is Compound:
            return Compound(formula.op, tuple(map(self.back, formula.parts)))
        if type(formula) is Quantified:
            return Quantified(formula.quantifier, self.terms[formula.variable], self.back(formula.body))
        if type(formula) is not Atom:
            return formula
        taken = {atom.name for atom in self.atoms.values()}
        atom = self.atoms.get(formula.name) or Atom(next(name for name in _primed(formula.name) if name not in taken))
        return Atom(atom.name, atom.terms + tuple(self.terms[term] for term in formula.terms))


def _nth(words: tuple[str, ...], number: int, what: str) -> str:
    if number >= len(words):
        raise Inexpressible(f"it has more than {len(words)} {what}")
    return words[number]


def _primed(name: str) -> Iterator[str]:
    while True:
        yield name
        name += "'"
