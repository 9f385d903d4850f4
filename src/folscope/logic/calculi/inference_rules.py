"""The catalogue's rules of inference, with any formulas in their blanks. Names are those of the spaced notation."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Atom, Compound, Formula, Quantified
from folscope.logic.syntax.spaced import CONSTANTS

Blanks = Mapping[str, Formula]  # in the formula for a blank with a term, such as P(a), the term is `HOLE`
HOLE = "x"


class Inference(NamedTuple):
    rule: str
    premises: tuple[Formula, ...]
    conclusion: Formula


@cache
def inferences() -> list[Inference]:
    """List each trained rule with its premises apart, and then its mirror image, in which every ∨ is turned round."""
    forms = []
    for name, rule in catalogue().items():
        if rule.family == "inference" and not rule.held_out:
            for form in rule.forms:
                premises, conclusion = f.conjuncts(*form.premises), form.conclusions[0]
                forms.append(Inference(name, tuple(premises), conclusion))
                forms.append(Inference(name, tuple(map(_mirrored, premises)), _mirrored(conclusion)))
    return forms


def _mirrored(formula: Formula) -> Formula:
    return Compound(f.OR, f.operands(formula, f.OR)[::-1]) if f.has_op(formula, f.OR) else formula


def filled(pattern: Formula, blanks: Blanks) -> Formula:
    """Put formulas in the blanks of a rule's premise or conclusion."""

    def formula_for(blank: Atom, _: tuple[str, ...]) -> Formula:
        return f.rename_terms(blanks[blank.name], {HOLE: blank.terms[0]}) if blank.terms else blanks[blank.name]

    return f.substitute(pattern, formula_for)


def instances(premises: Sequence[Formula]) -> list[Inference]:
    """Return each way in which a rule applies to some of the premises, as that rule with its blanks filled.

    Rules that join premises come first. Failing those, ∀ is instantiated, and failing that, a constant is generalised.
    """
    facts = f.conjuncts(*premises)
    for forms in _by_precedence():
        found = [
            Inference(form.rule, tuple(filled(one, blanks) for one in form.premises), filled(form.conclusion, blanks))
            for form in forms
            for blanks in _matches(form.premises, facts, {})
        ]
        if found:
            return found
    return []


@cache
def _by_precedence() -> list[list[Inference]]:
    """Group the rules by precedence, with premises in the order quickest to match: a bare blank last, → before it."""
    levels: dict[tuple[bool, bool], list[Inference]] = {}
    for form in dict.fromkeys(inferences()):
        premises = tuple(sorted(form.premises, key=lambda one: (type(one) is Atom, f.has_op(one, f.IMPLIES))))
        level = len(premises) == 1, type(premises[0]) is Atom
        levels.setdefault(level, []).append(form._replace(premises=premises))
    return [levels[level] for level in sorted(levels)]


def _matches(patterns: Sequence[Formula], facts: Sequence[Formula], blanks: Blanks) -> Iterator[Blanks]:
    """Yield each way to find the patterns among the facts. A conjunction in a blank is found if its operands are."""
    if not patterns:
        yield blanks
        return
    pattern, rest = patterns[0], patterns[1:]
    if type(pattern) is Atom and pattern.name in blanks:
        if all(any(_is_same(part, fact) for fact in facts) for part in f.conjuncts(blanks[pattern.name])):
            yield from _matches(rest, facts, blanks)
        return
    for place, fact in enumerate(facts):
        if type(pattern) is Compound and fact[0] != pattern.op:
            continue
        extended = dict(blanks)
        if _bind(pattern, fact, extended):
            yield from _matches(rest, [*facts[:place], *facts[place + 1 :]], extended)


def _bind(pattern: Formula, formula: Formula, blanks: dict[str, Formula]) -> bool:
    """Tell whether a formula fits a pattern, and add what it takes to `blanks`."""
    if type(pattern) is Compound:
        if type(formula) is not Compound or formula.op != pattern.op or len(formula.parts) != len(pattern.parts):
            return False
        return all(_bind(*pair, blanks) for pair in zip(pattern.parts, formula.parts, strict=True))
    if type(pattern) is Quantified:
        return type(formula) is Quantified and formula[:2] == pattern[:2] and _bind(pattern.body, formula.body, blanks)
    assert type(pattern) is Atom
    if pattern.terms and pattern.terms[0] in CONSTANTS:
        constants = [term for atom in f.atoms(formula) for term in atom.terms]
        if not constants or not f.is_propositional(formula):
            return False
        formula = f.rename_terms(formula, {str(constants[0]): HOLE})
    return _is_same(blanks.setdefault(pattern.name, formula), formula)


def _is_same(one: Formula, other: Formula) -> bool:
    if one == other:
        return True
    return type(one) is Compound and f.has_op(other, one.op) and f.unordered(one) == f.unordered(other)
