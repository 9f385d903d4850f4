"""A user's names as the words of the spaced notation, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified, Statement, Term
from folscope.logic.syntax.spaced import SMALL, WHOLE, Alphabet, Inexpressible

_OWN = "?"  # before a user's variable, so that it is no word of the notation


@dataclass(frozen=True)
class Renaming:
    """A statement in a model's words. Names are taken in order of first use, and variables by their depth.

    Without a quantifier or equality, terms do not matter to a proof. Each atom is then one letter, unless `keep_terms`
    is set.
    """

    statement: Statement
    with_own_variables: Statement  # the same, but `back` gives each variable the name that it had
    atoms: dict[str, Atom]  # by letter: the user's whole atom, or a predicate with no terms
    terms: dict[str, str]  # the user's name of each constant and function, and the first of each variable

    @classmethod
    def of(cls, statement: Statement, alphabet: Alphabet = SMALL, keep_terms: bool = False) -> "Renaming":
        """Rename a statement, or raise `Inexpressible`."""
        words = _Words(alphabet, keep_terms or not f.is_propositional(*statement.formulas))
        ours = statement.map(lambda formula: words.formula(formula, {}, by_depth=True))
        with_own_variables = statement.map(lambda formula: words.formula(formula, {}, by_depth=False))
        names = {word: name for name, word in words.constants.items()}
        own = {_OWN + name: name for name in words.own_variables}
        unused = {word: word for word in (*WHOLE.constants, *alphabet.variables, *WHOLE.functions)}
        functions = {word: name for (name, _), word in words.functions.items()}
        names |= _apart(own, names) | functions
        names |= _apart({word: name for word, name in unused.items() if word not in names}, names)
        names |= _apart(words.first_variables, {word: names[word] for word in alphabet.constants})
        return cls(ours, with_own_variables, {letter: atom for (atom, _), letter in words.letters.items()}, names)

    def back(self, formula: Formula) -> Formula:
        """Put a formula in the user's names. A letter that the statement lacks gets a name that it does not use."""
        if type(formula) is Quantified:
            return Quantified(formula.quantifier, self.terms[formula.variable], self.back(formula.body))
        if type(formula) is not Atom:
            return f.map_parts(formula, self.back)
        taken = {atom.name for atom in self.atoms.values()}
        atom = self.atoms.get(formula.name) or Atom(next(name for name in _primed(formula.name) if name not in taken))
        return Atom(atom.name, atom.terms + tuple(map(self.term_back, formula.terms)))

    def term_back(self, term: Term) -> Term:
        """Put a term in the user's names."""
        if isinstance(term, Applied):
            return Applied(self.terms[term.function], tuple(map(self.term_back, term.arguments)))
        return self.terms[term]


class _Words:
    """The words that a statement's names have been given so far."""

    def __init__(self, alphabet: Alphabet, keeps_terms: bool) -> None:
        self.alphabet, self.keeps_terms = alphabet, keeps_terms
        self.letters: dict[tuple[Atom, int], str] = {}
        self.constants: dict[str, str] = {}
        self.functions: dict[tuple[str, int], str] = {}
        self.first_variables: dict[str, str] = {}  # by word
        self.own_variables: list[str] = []

    def formula(self, formula: Formula, bound: dict[str, str], by_depth: bool, depth: int = 0) -> Formula:
        if type(formula) is Compound:
            return Compound(formula.op, tuple(self.formula(part, bound, by_depth, depth) for part in formula.parts))
        if type(formula) is Quantified:
            word = _nth(self.alphabet.variables, depth, "nested quantifiers")
            self.first_variables.setdefault(word, formula.variable)
            self.own_variables.append(formula.variable)
            variable = word if by_depth else _OWN + formula.variable
            body = self.formula(formula.body, bound | {formula.variable: variable}, by_depth, depth + 1)
            return Quantified(formula.quantifier, variable, body)
        return self._atom(formula, bound) if type(formula) is Atom else formula

    def _atom(self, atom: Atom, bound: dict[str, str]) -> Atom:
        if atom.name == f.EQUALS and not self.alphabet.functions:
            raise Inexpressible("it has equality")
        terms = tuple(self._term(term, bound) for term in atom.terms) if self.keeps_terms else ()
        if atom.name == f.EQUALS:
            return Atom(f.EQUALS, terms)
        key = (Atom(atom.name) if self.keeps_terms else atom), len(terms)
        if key not in self.letters:
            self.letters[key] = _nth(self.alphabet.letters, len(self.letters), "predicates or atoms")
        return Atom(self.letters[key], terms)

    def _term(self, term: Term, bound: dict[str, str]) -> Term:
        if isinstance(term, str):
            if term not in bound and term not in self.constants:
                self.constants[term] = _nth(self.alphabet.constants, len(self.constants), "constants")
            return bound.get(term) or self.constants[term]
        if not self.alphabet.functions:
            raise Inexpressible("it has a function term")
        key = _, arity = term.function, len(term.arguments)
        if key not in self.functions:
            alike = [word for word, arguments in self.alphabet.functions.items() if arguments == arity]
            given = sum(arguments == arity for _, arguments in self.functions)
            self.functions[key] = _nth(alike, given, f"functions of {arity} argument{'s' if arity > 1 else ''}")
        return Applied(self.functions[key], tuple(self._term(argument, bound) for argument in term.arguments))


def _nth(words: Sequence[str], number: int, what: str) -> str:
    if number >= len(words):
        raise Inexpressible(f"it has more than {len(words)} {what}")
    return words[number]


def _apart(preferred: dict[str, str], named: dict[str, str]) -> dict[str, str]:
    """Give each word its preferred name, with primes if another word has that."""
    names: dict[str, str] = {}
    for word, name in preferred.items():
        names[word] = next(one for one in _primed(name) if one not in (*named.values(), *names.values()))
    return names


def _primed(name: str) -> Iterator[str]:
    while True:
        yield name
        name += "'"
