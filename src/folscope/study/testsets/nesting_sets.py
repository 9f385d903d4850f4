"""Nesting in logic's own dress: left sides that end by closing every open bracket at once."""

from collections.abc import Iterator, Sequence
from random import Random

from folscope.logic import formula as f
from folscope.logic.syntax.printer import Notation
from folscope.store.evalset import TextExample

LENGTHS = (4, 6, 8)  # in atoms. Each has every depth that it has room for, so depth is seen apart from length


def nested_formulas(rng: Random, predicates: Sequence[str], each: int, notation: Notation) -> Iterator[TextExample]:
    """Yield left sides that end by closing every bracket. The alternatives close one too few and one too many."""
    for atoms in LENGTHS:
        for depth in range(1, atoms - 1):
            for _ in range(each):
                opened = _left_open(rng, rng.sample(predicates, atoms), depth)
                if notation == "study":  # it brackets each side
                    opened = "(" + opened
                count = opened.count("(") - opened.count(")")
                right, too_few, too_many = (
                    f"{opened}{')' * closed} {f.IFF}" for closed in (count, count - 1, count + 1)
                )
                yield TextExample(right, variables=atoms, depth=count, alternatives=(too_few, too_many))


def _left_open(rng: Random, predicates: list[str], depth: int) -> str:
    """Write a formula such as `A(x) ∧ (B(x) ∨ (C(x) ∧ D(x)`, at depth 2. Spare atoms go to random levels."""
    atoms_at_level = [1] * depth + [2]
    for _ in range(len(predicates) - sum(atoms_at_level)):
        atoms_at_level[rng.randrange(depth + 1)] += 1
    connectives = rng.sample([f" {f.AND} ", f" {f.OR} "], 2)
    text = ""
    for level, count in enumerate(atoms_at_level):
        connective = connectives[level % 2]
        text += connective.join(f"{predicates.pop()}(x)" for _ in range(count))
        if level < depth:
            text += connective + "("
    return text
