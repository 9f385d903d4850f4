"""Labels and corrupted problems, against formulas as trees."""

from random import Random

from folscope.logic.calculi import branches
from folscope.logic.formula import Compound, Quantified
from folscope.logic.syntax import spaced
from folscope.logic.tasks.conclude import conclude, premises_of, unmatched
from folscope.logic.tasks.labels import labels, tableau_labels
from folscope.logic.tasks.prove import other_connective, prove

STEPS = [step for problem in prove(Random(0), "train") for step in problem.steps[:4]]


def connectives(formula, sign, depth=1, is_main=True):
    """From left to right, each binary connective's depth, whether it is the main one, and its sign."""
    opposite = {"T": "F", "F": "T", None: None}[sign]
    if type(formula) is Quantified:
        yield from connectives(formula.body, sign, depth, False)
    elif type(formula) is Compound and formula.op == "¬":
        yield from connectives(formula.parts[0], opposite, depth, False)
    elif type(formula) is Compound:
        right = sign if formula.op in "∧∨→" else None
        yield from connectives(formula.parts[0], None, depth + 1, False)
        yield depth, is_main, sign
        yield from connectives(formula.parts[1], right, depth + 1, False)


def at_connectives(step, given, *names):
    rows = zip(step.prompt.split(), *(given[name] for name in names), strict=True)
    return [tuple(values) for word, *values in rows if word in spaced.BINARY or any(values)]


def test_a_branchs_labels_are_those_of_its_trees():
    for step in STEPS:
        expected = []
        for sign, *words in branches.signed_formulas(step.prompt.split()):
            expected += connectives(spaced.read(" ".join(words).split(" /")[0]), sign)
        given = tableau_labels(step)
        assert at_connectives(step, given, "depth", "main connective", "sign") == expected
        assert given["rule"] == step.tags["rule"]
        assert given["connective to expand"] == (given["rule"][1] if given["rule"][1] in spaced.BINARY else None)


def test_a_corrupted_branch_differs_in_one_word_and_its_answer_is_a_right_step():
    pairs = [(step, twin) for step in STEPS if (twin := other_connective(Random(1), step))]
    assert len(pairs) > 50
    for step, twin in pairs:
        (changed,) = [new for old, new in zip(step.prompt.split(), twin.prompt.split(), strict=True) if old != new]
        assert twin.answer.split()[0] == changed != step.answer.split()[0]
        assert next(branches.checked(twin.prompt, twin.answer))  # the checker asks on only after a right step


def test_premises_have_labels_and_their_corrupted_twins_first_differ_in_a_mark():
    twins = 0
    for problem in conclude(Random(0), "test"):
        expected = [row[:2] for premise in premises_of(problem.prompt) for row in connectives(premise, None)]
        assert at_connectives(problem, labels(problem), "depth", "main connective") == expected
        if twin := unmatched(Random(1), problem):
            twins += 1
            assert sum(map(str.__ne__, twin.prompt.split(), problem.prompt.split())) == 1
            pairs = zip(problem.answer.split(), twin.answer.split(), strict=False)
            assert next(pair for pair in pairs if pair[0] != pair[1]) in [("=", "·"), ("≠", "·")]
    assert twins > 40
