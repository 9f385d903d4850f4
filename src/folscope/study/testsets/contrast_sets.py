"""Minimal pairs that come in twos, so that no liking for one conclusion can win them.

A valid statement is edited throughout into a second valid one, and then the two swap conclusions. Each conclusion
is right once and wrong once, so a model that ignores the premises scores exactly a half.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations
from random import Random
from typing import NamedTuple

from folscope.data.tokenizer import Codec
from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement, Truth
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax.parser import links, parse
from folscope.logic.syntax.printer import Notation, show
from folscope.store.evalset import EvalSet
from folscope.store.shards import TokenStream
from folscope.study.corpus.overlap import are_trained

_DUALS = {f.AND: f.OR, f.OR: f.AND, f.FORALL: f.EXISTS, f.EXISTS: f.FORALL}


class Contrast(NamedTuple):
    valid: str
    with_twins_conclusion: str
    twin: str
    twin_with_first_conclusion: str


def contrast_of(schema: str, notation: Notation, rng: Random) -> tuple[str, Contrast] | None:
    """Choose a random kind of edit, and a random edit of that kind after which both swaps are proved invalid."""
    by_edit = _candidates(schema, notation)
    for edit in rng.sample(list(by_edit), len(by_edit)):
        for contrast in rng.sample(by_edit[edit], len(by_edit[edit])):
            if _is_sound(contrast):
                return edit, contrast
    return None


@cache
def _candidates(schema: str, notation: Notation) -> dict[str, list[Contrast]]:
    by_edit: dict[str, list[Contrast]] = {}
    for edit, edited in _twins(parse(schema)) if links(schema) else ():
        twin = show(edited, notation)
        cut, twin_cut = links(schema)[0], links(twin)[0]
        contrast = Contrast(schema, schema[:cut] + twin[twin_cut:], twin, twin[:twin_cut] + schema[cut:])
        by_edit.setdefault(edit, []).append(contrast)
    return by_edit


@cache
def _is_sound(contrast: Contrast) -> bool:
    swaps = contrast.with_twins_conclusion, contrast.twin_with_first_conclusion
    return all(is_valid(parse(text)) is False for text in swaps) and bool(is_valid(parse(contrast.twin)))


def _twins(statement: Statement) -> Iterator[tuple[str, Statement]]:
    arities = {atom.name: len(atom.terms) for atom in f.atoms(*statement.formulas) if atom.name != f.EQUALS}
    for first, second in combinations(arities, 2):
        if arities[first] == arities[second]:
            yield "swap two predicates", _swapped(statement, first, second)
    for name in arities:
        yield "negate a predicate", _negated(statement, name)
    if statement.sides:
        yield "swap ∧ and ∨", statement.map(_dual)


def _swapped(statement: Statement, first: str, second: str) -> Statement:
    def renamed(atom: Atom, _: object) -> Atom:
        return atom._replace(name={first: second, second: first}.get(atom.name, atom.name))

    return statement.map(lambda formula: f.substitute(formula, renamed))


def _negated(statement: Statement, name: str) -> Statement:
    def flipped(formula: Formula) -> Formula:
        if isinstance(formula, Atom):
            return f.negation(formula) if formula.name == name else formula
        if isinstance(formula, Compound):
            first = formula.parts[0]
            if formula.op == f.NOT and isinstance(first, Atom) and first.name == name:
                return first
            return Compound(formula.op, tuple(map(flipped, formula.parts)))
        return formula._replace(body=flipped(formula.body)) if isinstance(formula, Quantified) else formula

    return statement.map(flipped)


def _dual(formula: Formula) -> Formula:
    if isinstance(formula, Compound):
        return Compound(_DUALS.get(formula.op, formula.op), tuple(map(_dual, formula.parts)))
    if isinstance(formula, Quantified):
        return Quantified(_DUALS[formula.quantifier], formula.variable, _dual(formula.body))
    return Truth(not formula.value) if isinstance(formula, Truth) else formula


def without_trained_twins(eval_set: EvalSet, codec: Codec, training: TokenStream) -> EvalSet:
    """Leave out the contrasts with a twin that is a training example by chance, as its filling is not withheld."""
    if eval_set.description.family != "contrasts" or not eval_set.examples:
        return eval_set
    size = len(Contrast._fields)
    is_trained = are_trained([example.text for example in eval_set.examples], codec, training).reshape(-1, size)
    kept = [example for place, example in enumerate(eval_set.examples) if not is_trained[place // size].any()]
    return replace(eval_set, examples=kept)
