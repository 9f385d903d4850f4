"""Random expressions made, simplified and proved on one core, against SymPy's simplify_logic on the same ones."""

from random import Random

import sympy
from timing import compare, seconds

from folscope.logic.calculi.rewriter import simplify
from folscope.logic.formula import Atom
from folscope.logic.skeleton import Ban
from folscope.logic.tasks.random_formulas import Spread, expression
from folscope.study.corpus.schema import random_schemas

COUNT = 200
SPREAD = Spread((1, 8), (1, 4), 4)
SYMPY = {"¬": sympy.Not, "∧": sympy.And, "∨": sympy.Or}


def expressions():
    rng = Random(0)
    return (expression(rng, SPREAD) for _ in range(COUNT))


def converted(formula):
    return (
        sympy.Symbol(formula.name) if isinstance(formula, Atom) else SYMPY[formula.op](*map(converted, formula.parts))
    )


def ours():
    return COUNT / seconds(lambda: [simplify(formula) for formula in expressions()])


def with_keys_and_text():
    """As a build makes them: with the skeleton's key and the chain's text."""
    made = random_schemas(Random(0), COUNT, SPREAD, True, "plain", "train", (), Ban([]))
    return COUNT / seconds(lambda: list(made))


def baseline():
    sympy.core.cache.clear_cache()
    given = list(map(converted, expressions()))
    return COUNT / seconds(lambda: [sympy.simplify_logic(formula) for formula in given])


if __name__ == "__main__":
    compare("Random schemas", ours, baseline, "a second", rounds=3)
    compare("With their keys and text", with_keys_and_text, baseline, "a second", rounds=3)
