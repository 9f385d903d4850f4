"""A proof without the steps that no closing uses."""

from collections.abc import Sequence
from contextlib import suppress

from folscope.logic.calculi import branches
from folscope.logic.calculi.branches import CheckedStep, Words
from folscope.logic.calculi.tableau import pointer_to


def pruned(steps: Sequence[CheckedStep]) -> list[CheckedStep]:
    """Return the steps of a proof that it needs. If a child closes without its new formulas, so does its parent."""
    below: list[tuple[set[Words], list[CheckedStep]]] = []  # for each finished branch, the formulas and steps it needs
    for step in reversed(steps):
        children = [below.pop() for _ in step.children]
        if len(step.terms) > 1:  # only the new witness counts
            children, step = children[-1:], step._replace(children=step.children[-1:], terms=step.terms[-1:])
        on_branch = branches.branch_of(step.branch).keys()
        added = [set(child) - on_branch for child in step.children]
        if enough := [child for child, new in zip(children, added, strict=True) if child[0].isdisjoint(new)]:
            below.append(min(enough, key=lambda child: len(child[1])))
            continue
        needed, kept = {step.expanded, *step.needs}, [step]
        for (its_formulas, its_steps), new in zip(children, added, strict=True):
            needed |= its_formulas - new
            kept += its_steps
        below.append((needed, kept))
    return below[0][1]


def rewritten(steps: Sequence[CheckedStep], first_branch: str) -> list[str]:
    """Write a pruned proof as answers with pointers and no working, on the branches that its steps now meet."""
    answers: list[str] = []
    checker, branch = None, first_branch
    with suppress(StopIteration):
        for step in steps:
            for answer in _turns(step, branch):
                answers.append(answer)
                branch = checker.send(answer) if checker else next(checker := branches.checked(branch, answer, False))
    return answers


def _turns(step: CheckedStep, text: str) -> list[str]:
    if not step.children:
        return [step.answer]
    listed = {formula: branches.listed(formula, used, False) for formula, used in branches.branch_of(text).items()}
    terms = step.terms or [()] * len(step.children)
    children = (" ".join(sum(child, term)) for term, child in zip(terms, step.children, strict=True))
    answer = f"{branches.parts_of(step.answer)[0]} {' | '.join(children)}"
    if step.needs:
        old, new = step.sides
        return [" ".join(["=", *old, *step.expanded, ":", *new]), answer]
    if step.expanded == list(listed)[-1] or step.expanded not in listed:
        return [answer]
    pointer = pointer_to(listed[step.expanded], list(listed.values()))
    return [" ".join([pointer, ":", *map(" ".join, step.terms)]), answer]
