"""Formulas and statements as immutable trees. Nothing here simplifies."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

NOT, AND, OR, XOR, XNOR, IMPLIES, IFF, ENTAILS = "¬∧∨⊕⊙→↔⊨"
FORALL, EXISTS, EQUALS = "∀∃="
VARIABLE_NAME = re.compile(r"[u-z]\d*")  # a free term with any other name is a constant


class Applied(NamedTuple):
    """A function term, such as keeper(x). Any other term is a plain name."""

    function: str
    arguments: tuple["Term", ...]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.arguments))})"


Term: TypeAlias = str | Applied


class Atom(NamedTuple):
    """A predicate with its terms, a proposition with none, or an equality."""

    name: str
    terms: tuple[Term, ...] = ()


class Truth(NamedTuple):
    """The constant True or False."""

    value: bool


class Compound(NamedTuple):
    """A connective with its operands. `p ∧ q ∧ r` has three and `(p ∧ q) ∧ r` two. ↔ over three or more is a chain."""

    op: str
    parts: tuple["Formula", ...]


class Quantified(NamedTuple):
    """A formula under ∀ or ∃."""

    quantifier: str
    variable: str
    body: "Formula"


Formula: TypeAlias = Atom | Truth | Compound | Quantified
TRUE, FALSE = Truth(True), Truth(False)


class Statement(NamedTuple):
    """A claim that the premises entail the first conclusion, and that each conclusion entails the next."""

    premises: tuple[Formula, ...]
    conclusions: tuple[Formula, ...]

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.premises + self.conclusions

    @property
    def sides(self) -> tuple[Formula, ...]:
        """The sides of `a ↔ b ↔ c`. Any other statement has none."""
        first = self.conclusions[0]
        return operands(first, IFF) if len(self.formulas) == 1 and has_op(first, IFF) else ()

    @property
    def links(self) -> list["Statement"]:
        """One statement for each link of `a ⊨ b ⊨ c` or `a ↔ b ↔ c`. Any other statement is its own one link."""
        if self.sides:
            return [equivalence(*pair) for pair in pairwise(self.sides)]
        givens = [self.premises, *((conclusion,) for conclusion in self.conclusions)]
        return [Statement(given, (goal,)) for given, goal in zip(givens, self.conclusions, strict=False)]

    @property
    def ends(self) -> "Statement":
        """A chain with its middle left out."""
        if self.sides:
            return equivalence(self.sides[0], self.sides[-1])
        return Statement(self.premises, self.conclusions[-1:])

    def map(self, change: Callable[[Formula], Formula]) -> "Statement":
        return Statement(tuple(map(change, self.premises)), tuple(map(change, self.conclusions)))


def equivalence(*sides: Formula) -> Statement:
    """Return the statement that all the sides are equivalent."""
    return Statement((), (Compound(IFF, sides),))


def negation(formula: Formula) -> Compound:
    """Put ¬ before a formula, even if it has one already."""
    return Compound(NOT, (formula,))


def opposite(formula: Formula) -> Formula:
    """Take away a formula's leading ¬, or put one before it if it has none."""
    return formula.parts[0] if type(formula) is Compound and formula.op == NOT else negation(formula)


def joined(op: str, *parts: Formula) -> Formula:
    """Join formulas by a connective. A single one is returned as it is."""
    return parts[0] if len(parts) == 1 else Compound(op, parts)


def quantified(quantifier: str, variables: Sequence[str], body: Formula) -> Formula:
    """Bind each of the variables, the first outermost."""
    for variable in reversed(variables):
        body = Quantified(quantifier, variable, body)
    return body


def has_op(formula: Formula, op: str) -> bool:
    """Tell whether `op` is the formula's main connective."""
    return type(formula) is Compound and formula.op == op


def operands(formula: Formula, op: str) -> tuple[Formula, ...]:
    """Return the parts of a formula whose connective is `op`. Any other formula is its own single operand."""
    return formula.parts if type(formula) is Compound and formula.op == op else (formula,)


def conjuncts(*formulas: Formula) -> list[Formula]:
    """Take the formulas apart at every ∧ that stands under no other connective."""
    found: list[Formula] = []
    for formula in formulas:
        found += conjuncts(*formula.parts) if type(formula) is Compound and formula.op == AND else [formula]
    return found


def nodes(*formulas: Formula) -> Iterator[Formula]:
    """Yield every subformula, in reading order."""
    waiting = list(formulas[::-1])
    while waiting:
        node = waiting.pop()
        yield node
        if type(node) is Compound:
            waiting += node.parts[::-1]
        elif type(node) is Quantified:
            waiting.append(node.body)


def atoms(*formulas: Formula) -> list[Atom]:
    """List every occurrence of an atom, in reading order."""
    occurrences: list[Atom] = []
    _collect(formulas, occurrences)
    return occurrences


def _collect(formulas: tuple[Formula, ...], occurrences: list[Atom]) -> None:
    for node in formulas:
        if type(node) is Atom:
            occurrences.append(node)
        elif type(node) is Compound:
            _collect(node.parts, occurrences)
        elif type(node) is Quantified:
            _collect((node.body,), occurrences)


def is_propositional(*formulas: Formula) -> bool:
    """Tell whether a truth table decides the formulas: they have no quantifier and no equality."""
    return not any(
        type(node) is Quantified or (type(node) is Atom and node.name == EQUALS) for node in nodes(*formulas)
    )


def has_functions(*formulas: Formula) -> bool:
    return any(type(term) is Applied for atom in atoms(*formulas) for term in atom.terms)


def subterms(terms: Iterable[Term]) -> Iterator[Term]:
    """Yield every term within these, each after its arguments."""
    for term in terms:
        if type(term) is Applied:
            yield from subterms(term.arguments)
        yield term


def term_depth(term: Term) -> int:
    """Count the levels of functions in a term."""
    return 1 + max(map(term_depth, term.arguments)) if type(term) is Applied else 0


def replaced(term: Term, new: Mapping[Any, Term]) -> Term:
    """Replace each outermost subterm that is a key of `new`."""
    if type(term) is Applied and term not in new:
        return Applied(term.function, tuple(replaced(argument, new) for argument in term.arguments))
    return new.get(term, term)


def free_terms(formula: Formula) -> set[str]:
    """Return the constants and the free variables of a formula."""
    if type(formula) is Atom:
        return {term for term in subterms(formula.terms) if isinstance(term, str)}
    if type(formula) is Compound:
        return set().union(*map(free_terms, formula.parts))
    if type(formula) is Quantified:
        return free_terms(formula.body) - {formula.variable}
    return set()


def substitute(
    formula: Formula, change: Callable[[Atom, tuple[str, ...]], Formula], bound: tuple[str, ...] = ()
) -> Formula:
    """Replace each atom. `change` is also told which variables are bound there."""
    if type(formula) is Atom:
        return change(formula, bound)
    if type(formula) is Compound:
        return Compound(formula.op, tuple([substitute(part, change, bound) for part in formula.parts]))
    if type(formula) is Quantified:
        return formula._replace(body=substitute(formula.body, change, (*bound, formula.variable)))
    return formula


def rename_terms(formula: Formula, names: Mapping[str, Term]) -> Formula:
    """Replace each free name that is a key of `names`. No quantifier may bind a new name where it is put."""

    def renamed(atom: Atom, bound: tuple[str, ...]) -> Atom:
        free = {name: new for name, new in names.items() if name not in bound}
        return Atom(atom.name, tuple(replaced(term, free) for term in atom.terms))

    return substitute(formula, renamed)


def map_parts(formula: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """Change the operands of a connective, or the body of a quantifier. Any other formula stays as it is."""
    if type(formula) is Compound:
        return Compound(formula.op, tuple(map(change, formula.parts)))
    if type(formula) is Quantified:
        return Quantified(formula.quantifier, formula.variable, change(formula.body))
    return formula


def without_quantifiers(formula: Formula) -> Formula:
    """Replace each quantified formula by its body."""
    while type(formula) is Quantified:
        formula = formula.body
    return map_parts(formula, without_quantifiers)


def unordered(formula: Formula, under_quantifiers: bool = False) -> Formula:
    """Sort the operands of ∧ and ∨, so that formulas which differ only in their order become equal."""
    if type(formula) is Quantified and not under_quantifiers:
        return formula
    formula = map_parts(formula, lambda part: unordered(part, under_quantifiers))
    if type(formula) is Compound and formula.op in (AND, OR):
        return Compound(formula.op, tuple(sorted(formula.parts, key=repr)))
    return formula


def levels(formula: Formula) -> Iterator[list[Formula]]:
    """Yield the formula, then its parts, then their parts, and so on. It does not recurse, so any depth will do."""
    level = [formula]
    while level:
        yield level
        below: list[Formula] = []
        for node in level:
            if type(node) is Compound:
                below += node.parts
            elif type(node) is Quantified:
                below.append(node.body)
        level = below


def nesting(formula: Formula) -> int:
    """Count the levels of connectives and quantifiers."""
    return sum(1 for _ in levels(formula)) - 1


def depth(formula: Formula) -> int:
    """Count the levels of binary connectives. Negations and quantifiers add none."""
    if type(formula) is Compound:
        return max(map(depth, formula.parts)) + (formula.op != NOT)
    return depth(formula.body) if type(formula) is Quantified else 0


def operators(*formulas: Formula) -> int:
    """Count the connectives as they are written."""
    count = 0
    for node in formulas:
        if type(node) is Compound:
            count += (len(node.parts) - 1 or 1) + operators(*node.parts)
        elif type(node) is Quantified:
            count += operators(node.body)
    return count
