"""The task `prove`: a tableau that proves a statement, or ends in a counter-example, one step at a time."""

from collections.abc import Generator, Iterator
from random import Random

from folscope.logic import branches, spaced, tableau
from folscope.logic import formula as f
from folscope.logic.formula import Statement
from folscope.logic.random_formulas import Grammar
from folscope.tasks.definition import Example, Outcome, Split, task
from folscope.tasks.logic_corruptions import other_connective
from folscope.tasks.logic_labels import tableau_labels
from folscope.tasks.logic_problems import form_of, forms_in, is_held_out, tags_of

TRAINED_SIZES = {size: 3 if size <= 12 else 2 for size in range(1, 19)}  # connectives, with their weights
TESTED_SIZES = range(3, 11)
LONGEST_STEP = 190  # words, in the branch and its answer together
_MOST_STEPS = 200
_STEPS_TRAINED = 8  # of a long tableau, whose steps are much alike
_QUANTIFIED_SHARE = {"train": 0.3, "test": 0.2}
_PROBLEMS_A_CALL = 80
_CONNECTIVES = {f.NOT: 3, f.AND: 3, f.OR: 3, f.IMPLIES: 4, f.IFF: 2, f.XOR: 0.7, f.XNOR: 0.7}


def statement_of(branch: str) -> Statement:
    """Its true formulas as premises, and its false ones as conclusions. No universal may have been applied yet."""
    signed = branches.signed_formulas(branch.split())
    true, false = (tuple(spaced.read(" ".join(one[1:])) for one in signed if one[0] == sign) for sign in "TF")
    return Statement(true, false)


def judge(asked: Example, answer: str) -> Generator[str, str, Outcome]:
    """Every step must be right. The verdict then is, whatever the problem's tags say."""
    verdict, _, _ = yield from branches.checked(asked.prompt, answer)
    return Outcome(verdict != "failed", verdict)


@task(
    judge=judge,
    vocabulary=spaced.WORDS + tableau.WORDS,
    forms_in=forms_in,
    labels=tableau_labels,
    corrupt=other_connective,
)
def prove(random: Random, split: Split) -> Iterator[Example]:
    """Half of the test problems are valid. Training takes random statements as they come: about a quarter are."""
    for number in range(_PROBLEMS_A_CALL):
        if split == "test":
            size, valid = TESTED_SIZES[number // 2 % len(TESTED_SIZES)], number % 2 == 0
            is_quantified = number < _QUANTIFIED_SHARE[split] * _PROBLEMS_A_CALL
        else:
            (size,), valid = random.choices(list(TRAINED_SIZES), list(TRAINED_SIZES.values())), None
            is_quantified = random.random() < _QUANTIFIED_SHARE[split]
        yield problem(random, size, is_quantified, valid)


def problem(random: Random, size: int, is_quantified: bool, valid: bool | None) -> Example:
    while True:
        statement = random_statement(random, size, is_quantified)
        try:
            steps = tableau.steps(statement, _MOST_STEPS)
        except tableau.Unfinished:
            continue
        is_valid = all(step.rule != tableau.OPEN for step in steps)
        longest = max(step.branch.count(" ") + step.answer.count(" ") + 2 for step in steps)
        if valid in (None, is_valid) and longest <= LONGEST_STEP and not is_held_out(statement):
            break
    weight = min(1, _STEPS_TRAINED / len(steps))
    later_forms = [step.statement and form_of(step.statement) for step in steps[1:]]  # the rest may be a problem too
    examples = [
        Example(step.branch, step.answer, {"rule": step.rule}, form, weight=weight)
        for step, form in zip(steps, [None, *later_forms], strict=True)
    ]
    tags = tags_of(*statement.formulas) | {"verdict": "valid" if is_valid else "invalid"}
    return Example(steps[0].branch, steps[0].answer, tags, form_of(statement), examples)


def random_statement(random: Random, connectives: int, is_quantified: bool) -> Statement:
    """Each favours its own connectives, so that some are made of → alone, and some of ↔."""
    most_letters = min(2 + connectives // 2, 5 if is_quantified else 9)
    letters = random.sample(spaced.LETTERS, random.randint(1 + (connectives > 4), most_letters))
    arities = {letter: random.choices([0, 1, 2], [1, 8, 1])[0] if is_quantified else 0 for letter in letters}
    weights = {op: weight * random.expovariate(1) for op, weight in _CONNECTIVES.items()}
    constants = spaced.CONSTANTS[: random.choices([0, 1, 2], [5, 4, 1])[0]] if is_quantified else ()
    grammar = Grammar(random, arities, weights, constants, truth_share=0.2 if random.random() < 0.1 else 0)

    premises = random.choices([0, 1, 2, 3, 4], [14, 2, 2, 1, 1])[0]
    sizes, quantifiers = [0] * (premises + 1), [0] * (premises + 1)
    for counts, total in [(sizes, connectives), (quantifiers, random.choice([1, 2, 2, 3, 4]) * is_quantified)]:
        for _ in range(total):
            counts[random.randrange(len(counts))] += 1
    *given, goal = map(grammar.formula, sizes, quantifiers)
    return spaced.with_first_constants(Statement(tuple(given), (goal,)))
