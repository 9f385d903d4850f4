"""The ladders of `prove`. Each draws a statement for a rung, and holds all else as equal as it can."""

from collections.abc import Callable
from random import Random

from folscope.errors import InputError
from folscope.logic.formula import Formula, Statement
from folscope.logic.shaped_formulas import shaped, with_quantifiers
from folscope.logic.spaced import LETTERS

_USUAL_SIZE, _USUAL_DEPTH, _USUAL_ATOMS = 12, 5, 4
_DEEP_SIZE, _DEEP_NEGATIONS = 14, 4  # binary connectives, unless the depth needs more
_MOST_CONNECTIVES, _MOST_PREMISES = 54, 24


def _goal(random: Random, connectives: int = _USUAL_SIZE, atoms: int = _USUAL_ATOMS) -> Formula:
    """A quarter of its connectives are negations."""
    negations = connectives // 4
    binary = connectives - negations
    depth = min(binary, max(_USUAL_DEPTH, binary.bit_length()))
    return shaped(random, binary, depth, negations, random.sample(LETTERS, min(atoms, binary)))


def connectives(random: Random, rung: int) -> Statement:
    return Statement((), (_goal(random, rung),))


def depth(random: Random, rung: int) -> Statement:
    letters = random.sample(LETTERS, _USUAL_ATOMS)
    return Statement((), (shaped(random, max(_DEEP_SIZE, rung), rung, _DEEP_NEGATIONS, letters),))


def atoms(random: Random, rung: int) -> Statement:
    return Statement((), (_goal(random, 18, rung),))


def quantifiers(random: Random, rung: int) -> Statement:
    return Statement((), (with_quantifiers(random, _goal(random), rung),))


def premises(random: Random, rung: int) -> Statement:
    """They are idle: they share no letter with the goal, and all hold if every atom does."""
    letters = random.sample(LETTERS, len(LETTERS))
    idle = [shaped(random, 2, 2, 0, random.sample(letters[3:], 3)) for _ in range(rung)]
    return Statement(tuple(idle), (shaped(random, 5, 3, 1, letters[:3]),))


# With the rungs at which both valid and invalid statements exist, and fit the notation.
LADDERS: dict[str, tuple[Callable[[Random, int], Statement], range]] = {
    "connectives": (connectives, range(1, _MOST_CONNECTIVES + 1)),
    "depth": (depth, range(_DEEP_SIZE.bit_length(), 41)),
    "atoms": (atoms, range(1, len(LETTERS) + 1)),
    "quantifiers": (quantifiers, range(13)),
    "premises": (premises, range(_MOST_PREMISES + 1)),
}


def statement_at(random: Random, tag: str, rung: int) -> Statement:
    if tag not in LADDERS:
        raise InputError(f'problems.ladders: prove has no ladder "{tag}". It has {", ".join(LADDERS)}.')
    draw, rungs = LADDERS[tag]
    if rung not in rungs:
        raise InputError(f"problems.ladders: the rungs of prove/{tag} go from {rungs[0]} to {rungs[-1]}, not {rung}.")
    return draw(random, rung)
