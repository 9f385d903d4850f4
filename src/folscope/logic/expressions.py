"""Random expressions that simplify.

Left to chance, most formulas collapse to a constant or do not simplify at all. So each has a few repeats
of a variable near its first use, and only some of those that collapse are kept.
"""

from collections.abc import Collection, Iterator
from functools import cache
from random import Random
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.catalogue import RANDOM
from folscope.logic.formula import Atom, Compound, Formula
from folscope.logic.printer import Notation
from folscope.logic.rewriter import simplify
from folscope.logic.skeleton import Ban, formula_key
from folscope.study.corpus.schema import Schema, quantified, schema

_MAX_REPEATS = 4
_NEGATED_ATOM, _NEGATED_BRACKET, _SAME_CONNECTIVE, _COLLAPSED_KEPT = 0.3, 0.12, 0.1, 0.4


class Spread(NamedTuple):
    variables: tuple[int, int]
    depth: tuple[int, int]
    operands: int


def expression(rng: Random, spread: Spread, term: str = "x") -> Formula:
    variables, repeats, depth = rng.choice(_sizes(spread))
    leaves = list(_atoms(term, variables))
    for _ in range(repeats):
        source = int(rng.random() * len(leaves))
        leaves.insert(max(0, source + int(rng.random() * 6) - 2), leaves[source])
    return _grown(rng, leaves, depth, f.AND if rng.random() < 0.5 else f.OR, spread.operands)


@cache
def _atoms(term: str, count: int) -> tuple[Formula, ...]:
    return tuple(Atom(f"P{number}", (term,)) for number in range(count))


@cache
def _sizes(spread: Spread) -> list[tuple[int, int, int]]:
    return [
        (variables, repeats, depth)
        for variables in range(spread.variables[0], spread.variables[1] + 1)
        for repeats in range(1, _MAX_REPEATS + 1)
        for depth in range(spread.depth[0], spread.depth[1] + 1)
        if depth < variables + repeats <= spread.operands**depth
    ]


def _grown(rng: Random, leaves: list[Formula], depth: int, op: str, operands: int) -> Formula:
    random, count = rng.random, len(leaves)
    if count == 1:
        return f.negation(leaves[0]) if random() < _NEGATED_ATOM else leaves[0]
    depth = min(depth, count - 1)
    room = operands ** (depth - 1)
    fewest, most = max(2, -(-count // room)), min(operands, count - depth + 1)
    sizes = [1] * (fewest + int(random() * (most - fewest + 1)))
    sizes[int(random() * len(sizes))] = depth  # this operand has leaves enough to reach the full depth
    spare = count - sum(sizes)
    while spare:
        place = int(random() * len(sizes))
        if sizes[place] < room:
            sizes[place] += 1
            spare -= 1
    parts, start, other = [], 0, f.OR if op == f.AND else f.AND
    for size in sizes:
        inner = op if size > 1 and random() < _SAME_CONNECTIVE else other
        parts.append(_grown(rng, leaves[start : start + size], depth - 1, inner, operands))
        start += size
    node = Compound(op, tuple(parts))
    return f.negation(node) if random() < _NEGATED_BRACKET else node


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
        if left >= len(f.atoms(start)) or (left == 0 and rng.random() > _COLLAPSED_KEPT):
            continue
        sides = [start, *(step.result for step in (steps if chains else steps[-1:]))]
        statement = f.equivalence(*(quantified(quantifier, side) if quantifier else side for side in sides))
        if not ban.found_in(statement):
            yield formula_key(start), schema(statement, RANDOM, split, notation, len(steps))
