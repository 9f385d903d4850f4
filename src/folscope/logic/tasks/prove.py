"""The task `prove`: a tableau that proves a statement, or ends in a counter-example, one step at a time."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random

from folscope.data.definition import Example, Outcome, Split, Tags, task
from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic.calculi import branches, tableau
from folscope.logic.calculi.pruning import pruned, rewritten
from folscope.logic.calculi.tableau import FIXED, RANDOM, TEACHERS, Step
from folscope.logic.formula import Compound, Statement
from folscope.logic.solvers.truth_table import has_one_element_model
from folscope.logic.syntax import spaced
from folscope.logic.tasks.labels import tableau_labels
from folscope.logic.tasks.problems import form_of, forms_in, is_held_out, nestings, tags_of
from folscope.logic.tasks.prove_ladders import statement_at
from folscope.logic.tasks.prove_shapes import chain, choice_drill, copying_drill, kind_of, shaped_statement, term_drill
from folscope.logic.tasks.prove_statements import random_statement, training_statement

TRAINED_SIZES = {size: min(size, 4) for size in range(1, 13)}  # connectives, with their weights
TESTED_SIZES = range(3, 11)
# Words, in the branch and its answer together. The longest must fit in the presets' context of 384.
LONGEST_STEP, _LONGEST_SHAPED_STEP, _LONGEST_COPYING_STEP = 190, 260, 376
_MOST_STEPS, _MOST_SHAPED_STEPS, _MOST_LADDER_STEPS = 200, 100, 500
_FEWEST_SHAPED_STEPS = 3
_STEPS_TRAINED = 14  # a longer tableau, whose steps are much alike, is thinned to count for this many
_QUANTIFIED_SHARE = {"train": 0.6, "test": 0.2}  # of the random statements
_MOST_DRILL_STEPS = 20
# For each drill: its statements, the most words in a step, and how many steps it is thinned to count for.
_DRILLS = {"terms": (term_drill, LONGEST_STEP, 1.5), "copying": (copying_drill, _LONGEST_COPYING_STEP, 0.1)}
_LONG_ANSWER = 130  # words. The fixed teacher has none so long
_PROBLEMS_A_CALL = 80
# A teacher that chooses also gets the whole language. Training has drills too, which are many but short.
_TRAINED_KINDS = {
    "random": 150,
    "terms": 150,
    "choice": 4,
    "copying": 18,
    "monadic": 4,
    "relations": 10,
    "functions": 5,
    "equality": 6,
}
_TESTED_KINDS = ("random", "monadic", "relations", "functions", "equality")
_FOR_EVERY_TERM = ("T∀", "F∃")
_FOR_A_NEW_CONSTANT = ("T∃", "F∀")


def statement_of(branch: str) -> Statement:
    """Read a branch's true formulas as premises and its false ones as conclusions, before any universal is used."""
    signed = tableau.signed_formulas(branch)
    return Statement(*(tuple(one.formula for one in signed if one.sign == sign) for sign in (True, False)))


def checker_of(asked: Example, answer: str) -> Generator[str, str, branches.Tableau]:
    """Check a tableau, with branches listed for the problem's teacher. Its data is the most steps that it may take."""
    return branches.checked(asked.prompt, answer, asked.tags.get("teacher", FIXED) == FIXED, asked.data)


def judge(asked: Example, answer: str) -> Generator[str, str, Outcome]:
    """Play a tableau against the checker, and accept it if every step is right."""
    verdict = (yield from checker_of(asked, answer)).verdict
    return Outcome(verdict != "failed", verdict)


def tidy(asked: Example, answers: list[str]) -> list[str]:
    """Drop the steps of a proof that no closing uses. Under the fixed teacher, none can be left out."""
    result = branches.replayed(asked.prompt, answers, is_fixed=False) if "teacher" in asked.tags else None
    return rewritten(pruned(result.steps), asked.prompt) if result and result.verdict == "proved" else answers


def ladders(random: Random, tag: str, rung: int, teacher: str = FIXED) -> Iterator[Example]:
    """Yield the problems of one rung, valid and invalid in turn."""
    solve = partial(tableau.steps, most=_MOST_LADDER_STEPS, teacher=teacher, random=random)
    for number in count():
        statement, steps, left_out = _drawn(partial(statement_at, random, tag, rung), solve, valid=number % 2 == 0)
        examples = [Example(step.branch, step.answer) for step in steps]
        yield _as_problem(statement, examples, {"stratum": number % 2, "left_out": left_out}, teacher)


def other_connective(random: Random, step: Example) -> Example | None:
    """Change the main connective of a branch's last formula, which must be binary and have no quantifier."""
    if step.answer.split()[0] not in spaced.BINARY or ":" in step.prompt or f"T {f.EQUALS}" in step.prompt:
        return None
    last = tableau.signed_formulas(step.prompt)[-1]
    assert type(last.formula) is Compound
    changed = Compound(random.choice([op for op in spaced.BINARY if op != last.formula.op]), last.formula.parts)
    if not f.is_propositional(changed):
        return None
    signed = f"{last.text[0]} {spaced.write(changed)}"
    answer = tableau.step_on(signed, FIXED).answer
    return Example(step.prompt.removesuffix(last.text) + signed, answer, {"rule": last.text[0] + changed.op})


@task(
    judge=judge,
    vocabulary=spaced.WORDS + tableau.WORDS,
    forms_in=forms_in,
    labels=tableau_labels,
    corrupt=other_connective,
    ladders=ladders,
    tidy=tidy,
)
def prove(random: Random, split: Split, teacher: str = FIXED) -> Iterator[Example]:
    """Yield problems. Half of the tests are valid. Training takes statements as they come: about a quarter are."""
    for number in range(_PROBLEMS_A_CALL):
        kind = "random" if _known(teacher) == FIXED else _kind(random, split, number)
        if split == "test":
            size, valid = TESTED_SIZES[number // 2 % len(TESTED_SIZES)], number % 2 == 0
            is_quantified = number < _QUANTIFIED_SHARE[split] * _PROBLEMS_A_CALL
        else:
            (size,), valid = random.choices(list(TRAINED_SIZES), list(TRAINED_SIZES.values())), None
            is_quantified = random.random() < _QUANTIFIED_SHARE[split] * (1 if teacher == FIXED else 0.8)
        if kind == "random":
            yield problem(random, size, is_quantified, valid, teacher)
        elif kind == "choice":
            yield _trainable(partial(choice_drill, random), _within_limits(teacher, random), None, teacher)
        elif kind in _DRILLS:
            draw, longest, steps_trained = _DRILLS[kind]
            solve = partial(tableau.steps, most=_MOST_DRILL_STEPS, teacher=teacher, longest=longest, random=random)
            yield _trainable(partial(draw, random), solve, None, teacher, steps_trained)
        else:
            yield shaped_problem(random, kind, number % 2 == 0, teacher)


@task(judge=judge, vocabulary=spaced.WORDS + tableau.WORDS + (":",), forms_in=forms_in, tidy=tidy)
def chains(random: Random, split: Split, teacher: str = RANDOM, most_steps: int = 40) -> Iterator[Example]:
    """Yield chains of implications among idle ones, whose proofs are short only if the right ones are chosen.

    Training has 3 to 6 premises, and tests have 6 or 9. A model gets `most_steps`, and a teacher as many as it takes.
    """
    solve = partial(tableau.steps, most=branches.MOST_STEPS, teacher=_known(teacher), random=random)
    for number in range(_PROBLEMS_A_CALL):
        premises = random.choices([3, 4, 5, 6], [1, 2, 4, 8])[0] if split == "train" else [6, 6, 9][number % 3]
        yield replace(_trainable(partial(chain, random, premises), solve, None, teacher), data=most_steps)


def _kind(random: Random, split: Split, number: int) -> str:
    if split == "test":
        return _TESTED_KINDS[number // 2 % len(_TESTED_KINDS)]
    return random.choices(list(_TRAINED_KINDS), list(_TRAINED_KINDS.values()))[0]


def _known(teacher: str) -> str:
    if teacher not in TEACHERS:
        raise InputError(f"its teacher is one of {', '.join(TEACHERS)}, not {teacher!r}")
    return teacher


def problem(random: Random, size: int, is_quantified: bool, valid: bool | None, teacher: str = FIXED) -> Example:
    """Draw a random problem with `size` connectives. If `valid` is None, it is for training, with either verdict."""
    draw = training_statement if valid is None else random_statement
    statement_of_size = partial(draw, random, size, is_quantified, tableau.alphabet_of(teacher))
    solve = partial(tableau.steps, most=_MOST_STEPS, teacher=teacher, longest=LONGEST_STEP, random=random)
    return _trainable(statement_of_size, solve, valid, teacher)


def shaped_problem(random: Random, kind: str, valid: bool, teacher: str) -> Example:
    """Draw a problem with relations, functions or equality, or a rule base."""
    while True:
        drawn = _trainable(partial(shaped_statement, random, kind), _within_limits(teacher, random), valid, teacher)
        if len(drawn.steps) >= _FEWEST_SHAPED_STEPS:
            return drawn


def _within_limits(teacher: str, random: Random) -> Callable[[Statement], list[Step]]:
    return partial(tableau.steps, most=_MOST_SHAPED_STEPS, teacher=teacher, longest=_LONGEST_SHAPED_STEP, random=random)


def _drawn(
    draw: Callable[[], Statement], solve: Callable[[Statement], list[Step]], valid: bool | None
) -> tuple[Statement, list[Step], int]:
    """Draw until a statement has the wanted verdict, and count those before it whose tableau was too long."""
    left_out = 0
    while True:
        statement = draw()
        if valid is not None:  # a truth table is far quicker than a tableau
            is_refuted = has_one_element_model(*statement.premises, f.negation(statement.conclusions[0]))
            if is_refuted == valid and (valid or f.is_propositional(*statement.formulas)):
                continue
        try:
            steps = solve(statement)
        except tableau.Unfinished:
            left_out += 1
            continue
        if valid in (None, _is_valid(steps)):
            return statement, steps, left_out


def _trainable(
    draw: Callable[[], Statement],
    solve: Callable[[Statement], list[Step]],
    valid: bool | None,
    teacher: str,
    steps_trained: float = _STEPS_TRAINED,
) -> Example:
    """Draw a problem that is no held-out rule, nor comes to one, and tag it and its steps."""
    while True:
        statement, steps, _ = _drawn(draw, solve, valid)
        if not any(map(is_held_out, [statement, *(step.statement for step in steps[1:] if step.statement)])):
            break
    share = min(1, steps_trained / len(steps))
    later_forms = [step.statement and form_of(step.statement) for step in steps[1:]]  # the rest may be a problem too
    # Any weights would favour some of the random teacher's choices, such as those that led to a short proof.
    weights = [1.0 if teacher == RANDOM else _weight(step, share) for step in steps]
    examples = [
        Example(step.branch, step.answer, {"rule": step.rule, "size": step.size}, form, weight=weight)
        for step, form, weight in zip(steps, [None, *later_forms], weights, strict=True)
    ]
    tags = tags_of(*statement.formulas) | {"premises": len(statement.premises)}
    tags["verdict"] = "valid" if _is_valid(steps) else "invalid"
    return _as_problem(statement, examples, tags, teacher)


def _as_problem(statement: Statement, steps: Sequence[Example], tags: Tags, teacher: str) -> Example:
    """Make a problem. A model that chooses could go on for ever, so it gets three times its teacher's steps."""
    most_steps = None
    if teacher != FIXED:
        tags, most_steps = {**tags, "kind": kind_of(statement), "teacher": teacher}, 3 * len(steps) + 20
    parts = nestings(*statement.formulas)
    return Example(steps[0].prompt, steps[0].answer, tags, form_of(statement), steps, parts=parts, data=most_steps)


def _is_valid(steps: list[Step]) -> bool:
    return steps[-1].rule != tableau.OPEN


def _may_need_a_term(step: Step) -> bool:
    """Tell whether the teacher searched the literals for a term to put in.

    Such steps weigh the same whatever it found, or else a model learns to find terms that are not there.
    """
    is_found_first = step.rule[1:] == f.NOT or step.rule in ("T∧", "F∨", "F→", *_FOR_A_NEW_CONSTANT)
    has_terms = f"T {f.EQUALS}" in step.branch or not spaced.WHOLE.functions.keys().isdisjoint(step.branch.split())
    return has_terms and not is_found_first and ":" not in step.branch


def _weight(step: Step, share: float) -> float:
    """Return a step's chance of being trained on. `share` thins a long tableau, but spares the error-prone steps."""
    if ":" in step.branch and (step.rule == "T=" or not step.branch.endswith(":")):
        return 1.0  # a term is put in, which is hard, and the prompt is short
    if step.answer.count(" ") > _LONG_ANSWER:
        return 1.0
    if step.rule == tableau.CLOSED or _may_need_a_term(step):
        return min(1, 2 * share)
    if step.rule == tableau.CHOICE:  # the choice of a universal is the easier, and by far the commoner
        return share / 2 if step.answer.endswith((f"{f.FORALL} :", f"{f.EXISTS} :")) else min(1, 1.5 * share)
    if step.rule in (tableau.OPEN, *_FOR_EVERY_TERM):
        return share
    if step.rule in _FOR_A_NEW_CONSTANT:
        return 1.0
    if step.rule[1] != f.NOT:
        return 0.4 * share
    negations = sum(signed[1] == f.NOT for signed in branches.signed_formulas(step.branch.split()))
    return 1.0 if negations > 1 else 0.25 * share  # one ¬ formula is easily taken for another
