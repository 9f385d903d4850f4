"""The task `prove`: a tableau that proves a statement, or ends in a counter-example, one step at a time."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import count
from random import Random

from folscope.data.definition import Example, Outcome, Split, task
from folscope.logic import formula as f
from folscope.logic.calculi import branches, tableau
from folscope.logic.formula import Atom, Compound, Statement
from folscope.logic.solvers.truth_table import has_one_element_model
from folscope.logic.syntax import spaced
from folscope.logic.tasks.labels import tableau_labels
from folscope.logic.tasks.problems import form_of, forms_in, is_held_out, nestings, tags_of
from folscope.logic.tasks.prove_ladders import statement_at
from folscope.logic.tasks.random_formulas import Grammar

TRAINED_SIZES = {size: min(size, 4) for size in range(1, 13)}  # connectives, with their weights
TESTED_SIZES = range(3, 11)
LONGEST_STEP = 190  # words, in the branch and its answer together
_MOST_STEPS, _MOST_LADDER_STEPS = 200, 500
_LEANING_SHARE = 0.5  # of the training statements. Their connectives mostly go to one operand, so they are deep
_SHARE_WITH_LITERALS = 0.3  # as further premises. Large problems have many on a branch
_STEPS_TRAINED = 14  # a longer tableau, whose steps are much alike, is thinned to count for this many
_QUANTIFIED_SHARE = {"train": 0.6, "test": 0.2}
_PROBLEMS_A_CALL = 80
_FOR_EVERY_CONSTANT = ("T∀", "F∃")
_FOR_A_NEW_CONSTANT = ("T∃", "F∀")
_CONNECTIVES = {f.NOT: 3, f.AND: 3, f.OR: 3, f.IMPLIES: 4, f.IFF: 2, f.XOR: 0.7, f.XNOR: 0.7}


def statement_of(branch: str) -> Statement:
    """Read a branch's true formulas as premises and its false ones as conclusions, before any universal is used."""
    signed = branches.signed_formulas(branch.split())
    true, false = (tuple(spaced.read(" ".join(one[1:])) for one in signed if one[0] == sign) for sign in "TF")
    return Statement(true, false)


def judge(asked: Example, answer: str) -> Generator[str, str, Outcome]:
    """Play a tableau against the checker, and accept it if every step is right."""
    verdict, _, _ = yield from branches.checked(asked.prompt, answer)
    return Outcome(verdict != "failed", verdict)


def ladders(random: Random, tag: str, rung: int) -> Iterator[Example]:
    """Yield the problems of one rung, valid and invalid in turn."""
    for number in count():
        statement, steps, left_out = _of_rung(partial(statement_at, random, tag, rung), valid=number % 2 == 0)
        examples = [Example(step.branch, step.answer) for step in steps]
        tags = {"stratum": number % 2, "left_out": left_out}
        yield Example(steps[0].branch, steps[0].answer, tags, form_of(statement), examples)


def _of_rung(draw: Callable[[], Statement], valid: bool) -> tuple[Statement, list[tableau.Step], int]:
    """Draw until a statement has the wanted verdict, and count those before it whose tableau was too long."""
    left_out = 0
    while True:
        statement = draw()
        is_refuted = has_one_element_model(*statement.premises, f.negation(statement.conclusions[0]))
        if is_refuted == valid and (valid or f.is_propositional(*statement.formulas)):
            continue
        try:
            steps = tableau.steps(statement, _MOST_LADDER_STEPS)
        except tableau.Unfinished:
            left_out += 1
            continue
        if _is_valid(steps) == valid:
            return statement, steps, left_out


def other_connective(random: Random, step: Example) -> Example | None:
    """Change the main connective of a branch's last formula, which must be binary and have no quantifier."""
    if step.answer.split()[0] not in spaced.BINARY:
        return None
    words = step.prompt.split()
    sign = max(at for at, word in enumerate(words) if word in ("T", "F"))
    formula = spaced.read(" ".join(words[sign + 1 :]))
    assert type(formula) is Compound
    changed = Compound(random.choice([op for op in spaced.BINARY if op != formula.op]), formula.parts)
    if not f.is_propositional(changed):
        return None
    alone = Statement((changed,), (f.FALSE,)) if words[sign] == "T" else Statement((), (changed,))
    try:
        expansion = tableau.steps(alone, _MOST_STEPS)[0]
    except tableau.Unfinished:
        return None
    return Example(" ".join([*words[: sign + 1], spaced.write(changed)]), expansion.answer, {"rule": expansion.rule})


@task(
    judge=judge,
    vocabulary=spaced.WORDS + tableau.WORDS,
    forms_in=forms_in,
    labels=tableau_labels,
    corrupt=other_connective,
    ladders=ladders,
)
def prove(random: Random, split: Split) -> Iterator[Example]:
    """Yield problems. Half of the tests are valid. Training takes statements as they come: about a quarter are."""
    for number in range(_PROBLEMS_A_CALL):
        if split == "test":
            size, valid = TESTED_SIZES[number // 2 % len(TESTED_SIZES)], number % 2 == 0
            is_quantified = number < _QUANTIFIED_SHARE[split] * _PROBLEMS_A_CALL
        else:
            (size,), valid = random.choices(list(TRAINED_SIZES), list(TRAINED_SIZES.values())), None
            is_quantified = random.random() < _QUANTIFIED_SHARE[split]
        yield problem(random, size, is_quantified, valid)


def problem(random: Random, size: int, is_quantified: bool, valid: bool | None) -> Example:
    """Draw a problem with `size` connectives. If `valid` is None, it may have either verdict."""
    draw = random_statement if valid is not None else _training_statement
    statement, steps = _drawn(partial(draw, random, size, is_quantified), valid)
    share = min(1, _STEPS_TRAINED / len(steps))
    later_forms = [step.statement and form_of(step.statement) for step in steps[1:]]  # the rest may be a problem too
    examples = []
    for step, form in zip(steps, [None, *later_forms], strict=True):
        weight = _weight(step, share)
        examples.append(Example(step.branch, step.answer, {"rule": step.rule, "size": step.size}, form, weight=weight))
    tags = tags_of(*statement.formulas) | {"premises": len(statement.premises)}
    tags["verdict"] = "valid" if _is_valid(steps) else "invalid"
    parts = nestings(*statement.formulas)
    return Example(steps[0].branch, steps[0].answer, tags, form_of(statement), examples, parts=parts)


def _drawn(draw: Callable[[], Statement], valid: bool | None) -> tuple[Statement, list[tableau.Step]]:
    """Draw until a statement has the wanted verdict, and a tableau whose steps are short enough to train on."""
    while True:
        statement = draw()
        if valid and has_one_element_model(*statement.premises, f.negation(statement.conclusions[0])):
            continue  # a truth table refutes it far sooner than a tableau would
        try:
            steps = tableau.steps(statement, _MOST_STEPS)
        except tableau.Unfinished:
            continue
        fits = all(step.branch.count(" ") + step.answer.count(" ") + 2 <= LONGEST_STEP for step in steps)
        statements = [statement, *(step.statement for step in steps[1:] if step.statement)]
        if valid in (None, _is_valid(steps)) and fits and not any(map(is_held_out, statements)):
            return statement, steps


def _is_valid(steps: list[tableau.Step]) -> bool:
    return steps[-1].rule != tableau.OPEN


def _weight(step: tableau.Step, share: float) -> float:
    """Return a step's chance of being trained on. `share` thins a long tableau, but spares the error-prone steps."""
    if step.rule == tableau.CLOSED:
        return min(1, 2 * share)
    if step.rule in (tableau.OPEN, *_FOR_EVERY_CONSTANT):
        return share
    if step.rule in _FOR_A_NEW_CONSTANT:
        return 1.0
    if step.rule[1] != f.NOT:
        return 0.4 * share
    negations = sum(signed[1] == f.NOT for signed in branches.signed_formulas(step.branch.split()))
    return 1.0 if negations > 1 else 0.25 * share  # one ¬ formula is easily taken for another


def _training_statement(random: Random, connectives: int, is_quantified: bool) -> Statement:
    """Draw a statement that may be deep, or have many literals, as large ones do."""
    statement = random_statement(random, connectives, is_quantified, leans=random.random() < _LEANING_SHARE)
    if random.random() > _SHARE_WITH_LITERALS:
        return statement
    atoms = list(map(Atom, random.sample(spaced.LETTERS, random.randint(1, 8))))
    if is_quantified and any(
        f.atoms(*statement.formulas)
    ):  # its own predicates, so that some literals differ only in their terms
        own = random.choices(list(f.atoms(*statement.formulas)), k=random.randint(1, 4))
        atoms = [Atom(atom.name, tuple(random.choices(spaced.CONSTANTS[:2], k=len(atom.terms)))) for atom in own]
    return spaced.with_first_constants(Statement((*dict.fromkeys(atoms), *statement.premises), statement.conclusions))


def random_statement(random: Random, connectives: int, is_quantified: bool, leans: bool = False) -> Statement:
    """Draw a statement with weights of its own for the connectives, so that some are of → alone, and some of ↔."""
    most_letters = min(2 + connectives // 2, 5 if is_quantified else 9)
    letters = random.sample(spaced.LETTERS, random.randint(1 + (connectives > 4), most_letters))
    arities = {letter: random.choices([0, 1, 2], [1, 8, 1])[0] if is_quantified else 0 for letter in letters}
    weights = {op: weight * random.expovariate(1) for op, weight in _CONNECTIVES.items()}
    constants = spaced.CONSTANTS[: random.choices([0, 1, 2], [5, 4, 1])[0]] if is_quantified else ()
    grammar = Grammar(random, arities, weights, constants, 0.2 if random.random() < 0.1 else 0, 0.9 * leans)

    premises = random.choices([0, 1, 2, 3, 4], [14, 2, 2, 1, 1])[0]
    sizes, quantifiers = [0] * (premises + 1), [0] * (premises + 1)
    for counts, total in [(sizes, connectives), (quantifiers, random.choice([1, 2, 2, 3, 4]) * is_quantified)]:
        for _ in range(total):
            counts[random.randrange(len(counts))] += 1
    *given, goal = map(grammar.formula, sizes, quantifiers)
    return spaced.with_first_constants(Statement(tuple(given), (goal,)))
