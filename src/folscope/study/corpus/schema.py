"""A schema is a proved statement over placeholders: P0 for a predicate, R0 for a relation, c0 for a constant."""

import gc
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from random import Random
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.calculi.rewriter import simplify
from folscope.logic.catalogue import RANDOM
from folscope.logic.formula import Atom, Formula, Quantified, Statement
from folscope.logic.skeleton import Ban, formula_key
from folscope.logic.syntax.printer import Notation, show
from folscope.logic.tasks.random_formulas import COLLAPSED_KEPT, Spread, expression

KINDS = "PRc"
PLACEHOLDER = re.compile(r"\b[PRc]\d+\b")
_AROUND_PLACEHOLDERS = re.compile(r"([PRc]\d+)")
TRAIN, HELD_OUT, NEW_SCHEMAS, HARDER = "train", "held-out", "new-schemas", "harder"
TOO_DEEP = "too-deep"  # the split of those that an English corpus cannot say
COMPLEXITY = ["variables", "depth", "operators", "steps"]


class Schema(NamedTuple):
    """A row of the table of schemas.

    Depth and operators are those of the premises or the left side. A `written` one has no placeholders.
    """

    rule: str
    split: str
    text: str
    variables: int
    depth: int
    operators: int
    steps: int
    written: bool = False


def schema(
    statement: Statement, rule: str, split: str, notation: Notation, steps: int | None = None, written: bool = False
) -> Schema:
    """Print a statement over placeholders as a schema, and measure it."""
    given = statement.sides[:1] or statement.premises or statement.conclusions
    text = show(statement, notation)
    return Schema(
        rule,
        split,
        text if written else _renumbered(text),
        variables=len({atom.name for atom in f.atoms(*(given if steps else statement.formulas))}),
        depth=max(map(f.depth, given)),
        operators=f.operators(*given),
        steps=steps or max(len(statement.sides) - 1, len(statement.conclusions)),
        written=written,
    )


def _renumbered(text: str) -> str:
    """Number the placeholders in reading order, so that only equal texts can give the same example."""
    counts = dict.fromkeys(KINDS, 0)
    numbered, parts = {}, _AROUND_PLACEHOLDERS.split(text)
    for name in dict.fromkeys(parts[1::2]):
        numbered[name] = f"{name[0]}{counts[name[0]]}"
        counts[name[0]] += 1
    parts[1::2] = [numbered[name] for name in parts[1::2]]
    return "".join(parts)


def forms(rule: Statement) -> Iterator[Statement]:
    """Yield a rule over placeholders. A propositional one comes with a free variable, a constant, and quantifiers."""
    numbers: dict[object, int] = {}
    rule = rule.map(lambda formula: _with_placeholders(formula, numbers, {}))
    if any(atom.terms for atom in f.atoms(*rule.formulas)) or not numbers:
        yield rule
        return
    yield rule.map(lambda formula: _about(formula, "x"))
    yield rule.map(lambda formula: _about(formula, "c0"))
    if rule.sides:
        for quantifier in (f.FORALL, f.EXISTS):
            yield f.equivalence(*(quantified(quantifier, _about(side, "x")) for side in rule.sides))
        return
    premises = [part for premise in rule.premises for part in f.conjuncts(premise)]
    general = [place == 0 or f.has_op(premise, f.IMPLIES) for place, premise in enumerate(premises)]
    yield Statement(
        tuple(map(_stated, premises, general)),
        tuple(_stated(conclusion, all(general)) for conclusion in rule.conclusions),
    )


def quantified(quantifier: str, body: Formula) -> Formula:
    return body if isinstance(body, f.Truth) else Quantified(quantifier, "x", body)


def _stated(formula: Formula, of_everything: bool) -> Formula:
    return quantified(f.FORALL, _about(formula, "x")) if of_everything else _about(formula, "c0")


def _about(formula: Formula, term: str) -> Formula:
    return f.substitute(formula, lambda atom, _: Atom(atom.name, (term,)))


def _with_placeholders(formula: Formula, numbers: dict[object, int], bound: dict[str, str]) -> Formula:
    if isinstance(formula, Atom):
        terms = tuple(
            bound.get(term) or f"c{numbers.setdefault(term, len(numbers))}" for term in map(str, formula.terms)
        )
        number = numbers.setdefault((formula.name, len(terms)), len(numbers))
        return Atom(f.EQUALS if formula.name == f.EQUALS else f"{'PR'[len(terms) > 1]}{number}", terms)
    if isinstance(formula, Quantified):
        variable = bound.get(formula.variable) or ("xyzuvw"[len(bound)] if len(bound) < 6 else f"x{len(bound)}")
        body = _with_placeholders(formula.body, numbers, bound | {formula.variable: variable})
        return Quantified(formula.quantifier, variable, body)
    return f.map_parts(formula, lambda part: _with_placeholders(part, numbers, bound))


def random_schemas(
    rng: Random,
    tries: int,
    spread: Spread,
    chains: bool,
    notation: Notation,
    split: str,
    unused: Collection[str],
    ban: Ban,
) -> Iterator[tuple[int, Schema]]:
    """Schemas with their skeletons' keys. None is simplified by a rule in `unused`."""
    for _ in range(tries):
        term, quantifier = rng.choice([("x", ""), ("c0", ""), ("x", rng.choice([f.FORALL, f.EXISTS]))])
        start = expression(rng, spread, term)
        steps = simplify(start)
        if not steps or any(step.rule in unused for step in steps):
            continue
        left = len(f.atoms(steps[-1].result))
        if left >= len(f.atoms(start)) or (left == 0 and rng.random() > COLLAPSED_KEPT):
            continue
        sides = [start, *(step.result for step in (steps if chains else steps[-1:]))]
        statement = f.equivalence(*(quantified(quantifier, side) if quantifier else side for side in sides))
        if not ban.found_in(statement):
            yield formula_key(start), schema(statement, RANDOM, split, notation, len(steps))


Maker = Callable[[Random], Iterable[tuple[int, Schema]]]


def batch(make: Maker, seed: str) -> list[tuple[int, Schema]]:
    """Make one batch of schemas in a worker. It lives here so that workers start without the heavy libraries."""
    gc.disable()  # formulas have no cycles, and looking for some takes time
    try:
        return list(make(Random(seed)))
    finally:
        gc.enable()
