"""Random formulas: of a given size over the letters of the spaced notation, or made so that they simplify."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified, Term, Truth
from folscope.logic.syntax.spaced import VARIABLES, WHOLE

_FUNCTION_SHARE = 0.35  # of the terms
_MAX_REPEATS = 4
_NEGATED_ATOM, _NEGATED_BRACKET, _SAME_CONNECTIVE = 0.3, 0.12, 0.1
COLLAPSED_KEPT = 0.4  # of the expressions that simplify to True or False


@dataclass(frozen=True)
class Grammar:
    """A source of random formulas. `arities` has each letter's number of terms, and `weights` each connective's."""

    random: Random
    arities: Mapping[str, int]
    weights: Mapping[str, float]
    constants: Sequence[str] = ()
    truth_share: float = 0.0  # of the leaves that are True or False
    lean: float = 0.0  # the chance that one operand gets all the further connectives
    variables: Sequence[str] = VARIABLES  # from the outermost in
    functions: Sequence[str] = ()

    def formula(self, connectives: int, quantifiers: int = 0, bound: tuple[str, ...] = ()) -> Formula:
        """Draw a formula. It has fewer quantifiers only if they would nest deeper than there are variables."""
        random = self.random
        if quantifiers and len(bound) < len(self.variables):
            needs_a_term = not bound and not self.constants and quantifiers == 1
            if needs_a_term or random.random() < quantifiers / (quantifiers + connectives / 2):
                variable = self.variables[len(bound)]
                body = self.formula(connectives, quantifiers - 1, (*bound, variable))
                return Quantified(random.choice((f.FORALL, f.EXISTS)), variable, body)
        if not connectives:
            return self._leaf(bound)
        (op,) = random.choices(list(self.weights), list(self.weights.values()))
        if op == f.NOT:
            return f.negation(self.formula(connectives - 1, quantifiers, bound))
        left_size, left_quantifiers = random.randrange(connectives), self._left_share(quantifiers)
        if self.lean and random.random() < self.lean:
            left_size = random.choice([0, connectives - 1, connectives - 1])
        left = self.formula(left_size, left_quantifiers, bound)
        right = self.formula(connectives - 1 - left_size, quantifiers - left_quantifiers, bound)
        return Compound(op, (left, right))

    def _left_share(self, quantifiers: int) -> int:
        return (quantifiers + self.random.randrange(2)) // 2 if quantifiers else 0

    def _leaf(self, bound: tuple[str, ...]) -> Formula:
        random = self.random
        if random.random() < self.truth_share:
            return Truth(random.random() < 0.5)
        letter = random.choice(list(self.arities))
        terms = [*bound, *bound, *bound[-1:], *self.constants] or ["a"]  # a bound variable is the likelier
        return Atom(letter, tuple(self.term(terms) for _ in range(self.arities[letter])))

    def term(self, names: Sequence[str], function_share: float = _FUNCTION_SHARE) -> Term:
        """Draw one of the names, or a function of some."""
        if not self.functions or self.random.random() >= function_share:
            return self.random.choice(names)
        function = self.random.choice(self.functions)
        return Applied(function, tuple(self.term(names, function_share / 2) for _ in range(WHOLE.functions[function])))


class Spread(NamedTuple):
    """The least and most variables and depth of an expression, and the most operands in one bracket."""

    variables: tuple[int, int]
    depth: tuple[int, int]
    operands: int


def expression(rng: Random, spread: Spread, term: str = "x") -> Formula:
    """Draw a formula of ¬, ∧ and ∨ that is likely to simplify.

    Left to chance, most collapse to a constant or do not simplify at all. So this has a few repeats of a variable near
    its first use. Callers keep only `COLLAPSED_KEPT` of those that still collapse.
    """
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
