"""The world that an open branch describes, in which any formula can be evaluated."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified, Term, Truth

TRUTH_FUNCTIONS: dict[str, Callable[..., bool]] = {
    "¬": lambda a: not a,
    "∧": lambda a, b: a and b,
    "∨": lambda a, b: a or b,
    "→": lambda a, b: b or not a,
    "↔": lambda a, b: a == b,
    "⊙": lambda a, b: a == b,
    "⊕": lambda a, b: a != b,
}


class Structure(NamedTuple):
    """A finite world. An element goes by its shortest name, and only the atoms in `true` hold.

    `values` has the element of a constant, or of a function of elements. Any other is the first element.
    """

    domain: tuple[Term, ...]
    values: Mapping[Term, Term]
    true: Sequence[Atom] = ()

    def element(self, term: Term, bound: Mapping[str, Term]) -> Term:
        """Return the element that a term names."""
        if isinstance(term, Applied):
            term = Applied(term.function, tuple(self.element(argument, bound) for argument in term.arguments))
        elif term in bound:
            return bound[term]
        return self.values.get(term, self.domain[0])

    def holds(self, formula: Formula, bound: Mapping[str, Term]) -> bool:
        """Evaluate a formula with binary connectives, whose variables have these elements."""
        if type(formula) is Compound:
            return TRUTH_FUNCTIONS[formula.op](*(self.holds(part, bound) for part in formula.parts))
        if type(formula) is Quantified:
            cases = (self.holds(formula.body, {**bound, formula.variable: element}) for element in self.domain)
            return all(cases) if formula.quantifier == f.FORALL else any(cases)
        if type(formula) is Truth:
            return formula.value
        assert type(formula) is Atom
        elements = tuple(self.element(term, bound) for term in formula.terms)
        return elements[0] == elements[1] if formula.name == f.EQUALS else Atom(formula.name, elements) in self.true


def structure_of(true: Sequence[Atom], terms: Iterable[Term]) -> Structure:
    """Return the least world of these terms in which these atoms hold. Terms differ unless the equations say not."""
    by_length = sorted(dict.fromkeys(f.subterms(terms)), key=lambda term: len(list(f.subterms([term]))))
    name_of = {term: term for term in by_length}  # the first of its class

    def applied_to_names(term: Term) -> Term:
        return (
            Applied(term.function, tuple(map(name_of.__getitem__, term.arguments))) if type(term) is Applied else term
        )

    equal = [atom.terms for atom in true if atom.name == f.EQUALS]
    while equal:
        for pair in equal:
            first, later = sorted(map(name_of.__getitem__, pair), key=by_length.index)
            name_of = {term: first if name == later else name for term, name in name_of.items()}
        first_alike: dict[Term, Term] = {}  # with the same function of the same elements
        alike = [(first_alike.setdefault(applied_to_names(term), term), term) for term in by_length]
        equal = [(one, other) for one, other in alike if name_of[one] != name_of[other]]
    values = {applied_to_names(term): name for term, name in name_of.items()}
    facts = [Atom(atom.name, tuple(map(name_of.__getitem__, atom.terms))) for atom in true if atom.name != f.EQUALS]
    return Structure(tuple(dict.fromkeys(name_of.values())), values, list(dict.fromkeys(facts)))
