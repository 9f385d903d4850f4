"""Random formulas of a given size, over the letters of the spaced notation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Truth
from folscope.logic.spaced import VARIABLES


@dataclass(frozen=True)
class Grammar:
    """`arities` has each letter's number of terms, and `weights` how often each connective comes."""

    random: Random
    arities: Mapping[str, int]
    weights: Mapping[str, float]
    constants: Sequence[str] = ()
    truth_share: float = 0.0  # of the leaves that are True or False

    def formula(self, connectives: int, quantifiers: int = 0, bound: tuple[str, ...] = ()) -> Formula:
        """It has fewer quantifiers than asked only if they would nest deeper than there are variables."""
        random = self.random
        if quantifiers and len(bound) < len(VARIABLES):
            needs_a_term = not bound and not self.constants and quantifiers == 1
            if needs_a_term or random.random() < quantifiers / (quantifiers + connectives / 2):
                variable = VARIABLES[len(bound)]
                body = self.formula(connectives, quantifiers - 1, (*bound, variable))
                return Quantified(random.choice((f.FORALL, f.EXISTS)), variable, body)
        if not connectives:
            return self._leaf(bound)
        (op,) = random.choices(list(self.weights), list(self.weights.values()))
        if op == f.NOT:
            return f.negation(self.formula(connectives - 1, quantifiers, bound))
        left_size, left_quantifiers = random.randrange(connectives), self._left_share(quantifiers)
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
        return Atom(letter, tuple(random.choice(terms) for _ in range(self.arities[letter])))
