"""Minimal pairs and contrasts, in which a model must prefer a valid statement to an invalid one.

A minimal pair is a valid statement, and the same with one edit in its conclusion that makes it invalid.

For a contrast, a valid statement is edited throughout into a second valid one, and then the two swap conclusions. Each
conclusion is right once and wrong once, so a model that ignores the premises scores exactly a half.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations
from random import Random
from typing import NamedTuple

from folscope.data.tokenizer import Codec
from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement, Truth
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax.parser import Malformed, links, parse
from folscope.logic.syntax.printer import Notation, show
from folscope.store.evalset import EvalSet
from folscope.store.shards import TokenStream
from folscope.study.corpus.stored import are_trained

OPPOSITE = {"add ¬": "remove ¬", "∧ to ∨": "∨ to ∧", "True to False": "False to True", "other name": "other name"}
OPPOSITE |= {second: first for first, second in OPPOSITE.items()}
_PREDICATE = re.compile(r"\b[PR]\d+\b")
_DUALS = {f.AND: f.OR, f.OR: f.AND, f.FORALL: f.EXISTS, f.EXISTS: f.FORALL}


def edits(text: str) -> Iterator[tuple[str, str]]:
    """Yield each edit of a schema's last conclusion or side, as its kind and the edited text."""
    start = (links(text) or [0])[-1]
    head, tail = text[:start], text[start:]

    def edited(match: re.Match[str], new: str) -> str:
        return head + tail[: match.start()] + new + tail[match.end() :]

    for match in re.finditer("(?<!¬)¬(?=[PR])", tail):
        yield "remove ¬", edited(match, "")
    for match in _PREDICATE.finditer(tail):
        if not tail[: match.start()].endswith(("¬", "x ", "y ", "z ")):
            yield "add ¬", edited(match, "¬" + match[0])
        for other in dict.fromkeys(_PREDICATE.findall(head)):
            if other[0] == match[0][0] and other not in _PREDICATE.findall(tail):
                yield "other name", edited(match, other)
    for match in re.finditer("[∧∨]|True|False", tail):
        new = {"∧": "∨", "∨": "∧", "True": "False", "False": "True"}[match[0]]
        if len(new) > 1 or _stands_alone(tail, match.start()):
            yield f"{match[0]} to {new}", edited(match, new)


def _stands_alone(text: str, place: int) -> bool:
    """Say whether a connective is alone in its brackets. If not, an edit would mix ∧ and ∨, as training never does."""
    marked = text[:place] + "#" + text[place + 1 :]
    while (shorter := re.sub(r"\([^()#]*\)", "", marked)) != marked:
        marked = shorter
    return not re.search("[∧∨][^()]*#|#[^()]*[∧∨]", marked)


def balanced_edits(rng: Random, texts: Iterable[str]) -> list[tuple[int, str, str]]:
    """Choose (which text, the kind of edit, the edited text), with each kind as frequent as its opposite."""
    chosen: list[tuple[int, str, str]] = []
    counts: Counter[str] = Counter()
    for number, text in enumerate(texts):
        options = list(edits(text))
        rng.shuffle(options)
        options.sort(key=lambda option: counts[option[0]] - counts[OPPOSITE[option[0]]])
        for kind, edited in options:
            if _is_refuted(edited):
                chosen.append((number, kind, edited))
                counts[kind] += 1
                break
    room = {kind: min(counts[kind], counts[OPPOSITE[kind]]) for kind in counts}
    kept = []
    for pair in chosen:
        room[pair[1]] -= 1
        if room[pair[1]] >= 0:
            kept.append(pair)
    return kept


@cache
def _is_refuted(text: str) -> bool:
    try:
        return is_valid(parse(text)) is False
    except Malformed:
        return False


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
        unnegated = f.operands(formula, f.NOT)[0]
        if isinstance(unnegated, Atom) and unnegated.name == name:
            return f.opposite(formula)
        return f.map_parts(formula, flipped)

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
