"""The ladders of `prove`. Each draws a statement for a rung, and holds all else as equal as it can."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from random import Random

from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement
from folscope.logic.syntax.spaced import CONSTANTS, LETTERS, VARIABLES

_BINARY = (f.AND, f.OR, f.IMPLIES)
_USUAL_SIZE, _USUAL_DEPTH, _USUAL_ATOMS = 12, 5, 4
_DEEP_SIZE, _DEEP_NEGATIONS = 14, 4  # binary connectives, unless the depth needs more
_MOST_CONNECTIVES, _MOST_PREMISES = 144, 24


def _goal(random: Random, connectives: int = _USUAL_SIZE, atoms: int = _USUAL_ATOMS) -> Formula:
    """Draw a formula in which a quarter of the connectives are negations."""
    negations = connectives // 4
    binary = connectives - negations
    depth = min(binary, max(_USUAL_DEPTH, binary.bit_length()))
    return _shaped(random, binary, depth, negations, random.sample(LETTERS, min(atoms, binary)))


def connectives(random: Random, rung: int) -> Statement:
    return Statement((), (_goal(random, rung),))


def depth(random: Random, rung: int) -> Statement:
    letters = random.sample(LETTERS, _USUAL_ATOMS)
    return Statement((), (_shaped(random, max(_DEEP_SIZE, rung), rung, _DEEP_NEGATIONS, letters),))


def atoms(random: Random, rung: int) -> Statement:
    return Statement((), (_goal(random, 18, rung),))


def quantifiers(random: Random, rung: int) -> Statement:
    return Statement((), (_with_quantifiers(random, _goal(random), rung),))


def premises(random: Random, rung: int) -> Statement:
    """Draw a statement with idle premises: they share no letter with the goal, and all hold if every atom does."""
    letters = random.sample(LETTERS, len(LETTERS))
    idle = [_shaped(random, 2, 2, 0, random.sample(letters[3:], 3)) for _ in range(rung)]
    return Statement(tuple(idle), (_shaped(random, 5, 3, 1, letters[:3]),))


# With the rungs at which both valid and invalid statements exist, and fit the notation.
LADDERS: dict[str, tuple[Callable[[Random, int], Statement], range]] = {
    "connectives": (connectives, range(1, _MOST_CONNECTIVES + 1)),
    "depth": (depth, range(_DEEP_SIZE.bit_length(), 41)),
    "atoms": (atoms, range(1, len(LETTERS) + 1)),
    "quantifiers": (quantifiers, range(13)),
    "premises": (premises, range(_MOST_PREMISES + 1)),
}


def statement_at(random: Random, tag: str, rung: int) -> Statement:
    """Draw a statement for a rung of a ladder, or refuse a ladder or a rung that does not exist."""
    if tag not in LADDERS:
        raise InputError(f'problems.ladders: prove has no ladder "{tag}". It has {", ".join(LADDERS)}.')
    draw, rungs = LADDERS[tag]
    if rung not in rungs:
        raise InputError(f"problems.ladders: the rungs of prove/{tag} go from {rungs[0]} to {rungs[-1]}, not {rung}.")
    return draw(random, rung)


def _shaped(random: Random, binary: int, depth: int, negations: int, letters: Sequence[str]) -> Formula:
    """Draw a formula of ¬, ∧, ∨ and →, with `binary` binary connectives on `depth` levels, and all the letters."""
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


def _with_quantifiers(random: Random, formula: Formula, count: int) -> Formula:
    """Quantify `count` subformulas, no deeper than there are variables. An atom's term is the innermost variable."""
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
