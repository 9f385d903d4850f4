"""The notation of the step-by-step tasks: one token between spaces for each sign and each name.

Every formula with a binary connective is bracketed, and an atom's terms follow its letter: `∀ x ( p x → ¬ q x a )`.
So do those of an equality. A function has a fixed number of arguments, so it needs no brackets: `= f1 a g1 x b`.
"""

from collections.abc import Mapping
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified, Statement, Term, Truth
from folscope.logic.syntax.parser import MAX_NESTING, Malformed

BINARY = (f.AND, f.OR, f.IMPLIES, f.IFF, f.XOR, f.XNOR)
TOP, BOTTOM = "⊤", "⊥"
_MOST_PARTS = 10_000


class Alphabet(NamedTuple):
    """The names that a model has words for. One with functions has equality too."""

    letters: tuple[str, ...]
    constants: tuple[str, ...]
    variables: tuple[str, ...]
    functions: Mapping[str, int]  # with their numbers of arguments

    @property
    def words(self) -> tuple[str, ...]:
        """Every token of the notation."""
        names = *self.letters, *self.constants, *self.variables, *self.functions
        signs = *BINARY, f.NOT, f.FORALL, f.EXISTS, TOP, BOTTOM, "(", ")"
        return (*names, *signs, f.EQUALS) if self.functions else (*names, *signs)


LETTERS, CONSTANTS, VARIABLES = tuple("pqrstuvwklmn"), tuple("abcde"), tuple("xyz")
SMALL = Alphabet(LETTERS, CONSTANTS, VARIABLES, {})
WHOLE = Alphabet(
    (*LETTERS, *(f"p{number}" for number in range(13, 33))),
    (*CONSTANTS, *(f"c{number}" for number in range(6, 13))),
    (*VARIABLES, "x4", "x5", "x6"),
    {"f1": 1, "f2": 1, "f3": 1, "f4": 1, "g1": 2, "g2": 2, "g3": 2, "h1": 3},
)
WORDS = SMALL.words


class Inexpressible(Exception):
    """The notation has no way to write a statement."""


def write(formula: Formula) -> str:
    """Write a formula with a space between its tokens."""
    if type(formula) is Atom:
        return " ".join((formula.name, *map(write_term, formula.terms)))
    if type(formula) is Compound:
        if formula.op == f.NOT:
            return f"{f.NOT} {write(formula.parts[0])}"
        return "( " + f" {formula.op} ".join(map(write, formula.parts)) + " )"
    if type(formula) is Quantified:
        return f"{formula.quantifier} {formula.variable} {write(formula.body)}"
    return TOP if formula == f.TRUE else BOTTOM


def write_term(term: Term) -> str:
    """Write a term, with a function before its arguments."""
    return term if isinstance(term, str) else " ".join((term.function, *map(write_term, term.arguments)))


def read(text: str, alphabet: Alphabet = SMALL) -> Formula:
    """Read a formula in this notation, or raise `Malformed`."""
    unread = text.split()[::-1]
    try:
        formula = _read_one(unread, alphabet)
    except (IndexError, RecursionError):
        raise Malformed("the formula is unfinished") from None
    if unread:
        raise Malformed(f'"{unread[-1]}" comes after the end of the formula')
    if text.count(" ") > MAX_NESTING and f.nesting(formula) > MAX_NESTING:
        raise Malformed(f"nested more than {MAX_NESTING} levels deep")
    return formula


def read_terms(unread: list[str], alphabet: Alphabet) -> tuple[Term, ...]:
    """Pop as many terms as come next off a stack of words. An unfinished one raises `IndexError`."""
    terms = []
    while unread and (unread[-1] in alphabet.constants + alphabet.variables or unread[-1] in alphabet.functions):
        terms.append(_read_term(unread, alphabet))
    return tuple(terms)


def _read_term(unread: list[str], alphabet: Alphabet, depth: int = 0) -> Term:
    if depth > MAX_NESTING:
        raise Malformed(f"a term is nested more than {MAX_NESTING} levels deep")
    word = unread.pop()
    if word in alphabet.functions:
        return Applied(word, tuple(_read_term(unread, alphabet, depth + 1) for _ in range(alphabet.functions[word])))
    if word not in alphabet.constants + alphabet.variables:
        raise Malformed(f'a term cannot begin with "{word}"')
    return word


def _read_one(unread: list[str], alphabet: Alphabet) -> Formula:
    word = unread.pop()
    if word in alphabet.letters:
        return Atom(word, read_terms(unread, alphabet))
    if word == f.EQUALS and alphabet.functions:
        return Atom(word, (_read_term(unread, alphabet), _read_term(unread, alphabet)))
    if word in (TOP, BOTTOM):
        return Truth(word == TOP)
    if word == f.NOT:
        return f.negation(_read_one(unread, alphabet))
    if word in (f.FORALL, f.EXISTS) and unread[-1] in alphabet.variables:
        return Quantified(word, unread.pop(), _read_one(unread, alphabet))
    if word != "(":
        raise Malformed(f'a formula cannot begin with "{word}"')
    parts, op = [_read_one(unread, alphabet)], unread[-1]
    while op in BINARY and unread[-1] == op:
        unread.pop()
        parts.append(_read_one(unread, alphabet))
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
    terms = f.subterms(term for atom in f.atoms(*statement.formulas) for term in atom.terms)
    used = dict.fromkeys(str(term) for term in terms if term in WHOLE.constants)
    names = dict(zip(used, WHOLE.constants, strict=False))
    if all(old == new for old, new in names.items()):
        return statement
    return statement.map(lambda formula: f.rename_terms(formula, names))
