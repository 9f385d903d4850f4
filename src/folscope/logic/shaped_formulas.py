"""Random formulas of ¬, ∧, ∨ and → whose size, depth, atoms and quantifiers are each set exactly."""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified
from folscope.logic.spaced import CONSTANTS, VARIABLES

_BINARY = (f.AND, f.OR, f.IMPLIES)


def shaped(random: Random, binary: int, depth: int, negations: int, letters: Sequence[str]) -> Formula:
    """It has `binary` binary connectives on `depth` levels, and each of the letters at least once."""
    leaves = [*letters, *random.choices(letters, k=binary + 1 - len(letters))]
    random.shuffle(leaves)
    nodes = range(2 * binary + 1)
    negated = Counter(random.choices(nodes, k=negations))
    return _grown(random, binary, depth, iter(leaves), (negated[node] for node in nodes))


def _grown(random: Random, binary: int, depth: int, leaves: Iterator[str], negations: Iterator[int]) -> Formula:
    formula: Formula
    if binary:
        room = 2 ** (depth - 1) - 1  # for connectives in one operand
        deeper = random.randint(max(depth - 1, binary - 1 - room), min(room, binary - 1))
        other = binary - 1 - deeper
        shapes = [(deeper, depth - 1), (other, random.randint(other.bit_length(), min(other, depth - 1)))]
        random.shuffle(shapes)
        formula = Compound(random.choice(_BINARY), tuple(_grown(random, *shape, leaves, negations) for shape in shapes))
    else:
        formula = Atom(next(leaves))
    for _ in range(next(negations)):
        formula = f.negation(formula)
    return formula


def with_quantifiers(random: Random, formula: Formula, count: int) -> Formula:
    """Over `count` of its subformulas, nested no deeper than there are variables. An atom's term is the innermost."""
    size = sum(1 for _ in f.nodes(formula))
    while True:
        chosen = set(random.sample(range(size), count))
        try:
            return _quantified(random, formula, (node in chosen for node in range(size)), 0)
        except IndexError:
            continue


def _quantified(random: Random, formula: Formula, is_chosen: Iterator[bool], bound: int) -> Formula:
    variable = VARIABLES[bound] if next(is_chosen) else None
    bound += variable is not None
    if type(formula) is Compound:
        formula = Compound(formula.op, tuple(_quantified(random, part, is_chosen, bound) for part in formula.parts))
    elif type(formula) is Atom:
        formula = Atom(formula.name, (VARIABLES[bound - 1] if bound else CONSTANTS[0],))
    return Quantified(random.choice((f.FORALL, f.EXISTS)), variable, formula) if variable else formula
