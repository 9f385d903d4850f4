"""The task `simplify`: one named rule a step, until none applies.

simplify ¬ ( p ∧ ¬ p )        DM ( ¬ p ∨ ¬ ¬ p )
simplify ( ¬ p ∨ ¬ ¬ p )      DN ( ¬ p ∨ p )
simplify ( ¬ p ∨ p )          E13 ⊤
simplify ⊤                    none
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import cache, partial
from random import Random
from typing import Literal, NamedTuple

from folscope.data.definition import Example, Outcome, Split, task
from folscope.logic import formula as f
from folscope.logic.calculi import rewrite_steps, rewriter
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement
from folscope.logic.skeleton import formula_key
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.tasks.labels import labels
from folscope.logic.tasks.problems import forms_in, is_held_out, tags_of
from folscope.logic.tasks.random_formulas import COLLAPSED_KEPT, Spread, expression

SIMPLIFY, NONE = "simplify", "none"
RULES = ("DN", "DM", "AS", "Dist", *(f"E{number}" for number in (*range(15), 16, 18, 23)))  # those of the rewriter
MOST_STEPS = 100
_SPREAD = Spread(variables=(2, 8), depth=(1, 4), operands=4)
_LONGEST_STEP = 190  # words, in the prompt and its answer together
_PROBLEMS_A_CALL = 80
_TESTED_FROM, _ONE_TESTED_IN = 6, 8  # from this many connectives on, one form in so many is for tests alone


class Chain(NamedTuple):
    """A checked chain of steps. `results` has each step's formula, and the last is wrong after a wrong step."""

    verdict: Literal["simplified", "malformed", "wrong step", "stopped early", "endless"]
    results: list[Formula]
    last_answer: str


def question(left: Formula) -> tuple[str, Callable[[Formula], Formula]]:
    """Return the prompt for a user's left side, and the way back to their names. Leading quantifiers are set aside."""
    if type(left) is Quantified:
        quantifier, variable, body = left
        prompt, back = question(body)
        return prompt, lambda formula: Quantified(quantifier, variable, back(formula))
    for node in f.nodes(left):
        if type(node) is Quantified or (type(node) is Compound and node.op not in (f.NOT, f.AND, f.OR)):
            raise spaced.Inexpressible(f"it has {node[0]}, and only ¬, ∧ and ∨ are simplified")
    renaming = Renaming.of(Statement((), (left,)))
    return _prompt(renaming.statement.conclusions[0]), renaming.back


def formula_of(prompt: str) -> Formula:
    return spaced.read(prompt.removeprefix(SIMPLIFY))


def checked(prompt: str, answer: str) -> Generator[str, str, Chain]:
    """Check the answer to the first prompt. Yield each further prompt, and check the answer that is sent to it."""
    formulas = [formula_of(prompt)]
    while answer != NONE:
        rule, _, written = answer.partition(" ")
        try:
            formulas.append(spaced.read(written))
        except Malformed:
            return Chain("malformed", formulas[1:], answer)
        *earlier, result = formulas
        if not rewrite_steps.is_step(rule, earlier[-1], result):
            return Chain("wrong step", formulas[1:], answer)
        if result in earlier or len(earlier) > MOST_STEPS:
            return Chain("endless", formulas[1:], answer)
        answer = yield _prompt(result)
    return Chain("stopped early" if any(rewrite_steps.rewrites(formulas[-1])) else "simplified", formulas[1:], answer)


def judge(problem: Example, answer: str) -> Generator[str, str, Outcome]:
    """Accept any chain of correct steps that ends where no rule applies."""
    verdict, _, _ = yield from checked(problem.prompt, answer)
    return Outcome(verdict == "simplified", verdict)


def _forms_of(statement: Statement) -> list[int]:
    """List the form of each formula in a user's statement, with its atoms as the model would be given them."""
    forms = []
    for formula in statement.sides or statement.formulas:
        with suppress(spaced.Inexpressible):
            forms.append(formula_key(formula_of(question(formula)[0])))
    return forms


def other_letter(random: Random, step: Example) -> Example | None:
    """Replace one of the answer's letters throughout by one that is not in use."""
    used = [letter for letter in spaced.LETTERS if letter in step.answer.split()]
    unused = [letter for letter in spaced.LETTERS if letter not in f"{step.prompt} {step.answer}".split()]
    if not used or not unused:
        return None
    renaming = {random.choice(used): random.choice(unused)}
    prompt, answer = (
        " ".join(renaming.get(word, word) for word in text.split()) for text in (step.prompt, step.answer)
    )
    return Example(prompt, answer, step.tags)


@task(
    judge=judge,
    vocabulary=(*spaced.WORDS, SIMPLIFY, NONE, *RULES),
    forms_in=partial(forms_in, forms_of=_forms_of),
    labels=labels,
    corrupt=other_letter,
)
def simplify(random: Random, split: Split) -> Iterator[Example]:
    """Yield the study's random expressions. No step of a training problem starts from the form of a test problem."""
    for _ in range(_PROBLEMS_A_CALL):
        while (problem := _problem(random, split)) is None:
            pass
        yield problem


def _problem(random: Random, split: Split) -> Example | None:
    start = _in_letters(random, expression(random, _SPREAD))
    form = formula_key(start)
    if _is_for_tests(start, form) != (split == "test"):
        return None
    steps = rewriter.simplify(start)
    chain = [start, *(step.result for step in steps)]
    atoms_left = len(f.atoms(chain[-1]))
    if atoms_left >= len(f.atoms(start)) or (atoms_left == 0 and random.random() > COLLAPSED_KEPT):
        return None
    forms = [form, *map(formula_key, chain[1:])]
    if not _held_out_sides().isdisjoint(forms) or is_held_out(f.equivalence(*chain)):
        return None

    examples = []
    for formula, key, step in zip(chain, forms, [*steps, None], strict=True):
        prompt, answer = _prompt(formula), f"{step.rule} {spaced.write(step.result)}" if step else NONE
        if prompt.count(" ") + answer.count(" ") + 2 > _LONGEST_STEP:
            return None
        if split == "test" or not _is_for_tests(formula, key):
            examples.append(Example(prompt, answer, {"rule": step.rule if step else NONE}, key))
    return Example(examples[0].prompt, examples[0].answer, tags_of(start) | {"steps": len(steps)}, form, examples)


def _in_letters(random: Random, formula: Formula) -> Formula:
    letters = dict(zip(dict.fromkeys(f.atoms(formula)), random.sample(spaced.LETTERS, 8), strict=False))
    return f.substitute(formula, lambda atom, _: Atom(letters[atom]))


def _is_for_tests(formula: Formula, form: int) -> bool:
    """Tell whether a form is kept for tests. No chain in training may pass through one, as its rest is a problem."""
    return form % _ONE_TESTED_IN == 0 and f.operators(formula) >= _TESTED_FROM


@cache
def _held_out_sides() -> set[int]:
    """Return the forms of held-out equivalences' sides. No chain may have one, as its formulas are equivalent."""
    forms = [form for rule in catalogue().values() if rule.held_out for form in rule.forms]
    return {formula_key(side) for form in forms for side in form.sides}


def _prompt(formula: Formula) -> str:
    return f"{SIMPLIFY} {spaced.write(formula)}"
