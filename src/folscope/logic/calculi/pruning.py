"""A proof without the steps that no closing uses."""

from collections.abc import Sequence
from contextlib import suppress

from folscope.logic.calculi import branches
from folscope.logic.calculi.branches import CheckedStep, Words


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
    """Write a pruned proof as a model that chooses would, on the branches that its steps now meet."""
    answers = [_answer(steps[0], first_branch)]
    checker = branches.checked(first_branch, answers[0], is_fixed=False)
    with suppress(StopIteration):
        for number, step in enumerate(steps[1:]):
            answers.append(_answer(step, checker.send(answers[-1]) if number else next(checker)))
    return answers


def _answer(step: CheckedStep, text: str) -> str:
    if not step.children:
        return step.answer
    branch, rule = branches.branch_of(text), branches.parts_of(step.answer)[1]
    terms = step.terms or [()] * len(step.children)
    children = (" ".join(sum(child, term)) for term, child in zip(terms, step.children, strict=True))
    answer = f"{rule} {' | '.join(children)}"
    if step.expanded == list(branch)[-1] and not step.needs:
        return answer
    quoted = (branches.listed(one, branch.get(one, ()), is_fixed=False) for one in (*step.needs, step.expanded))
    return f"{' '.join(quoted)} : {answer}"
