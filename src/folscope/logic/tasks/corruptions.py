"""What patching compares in the tasks on formulas: a step with a few words changed, so that its answer is another."""

from random import Random

from folscope.data.definition import Example
from folscope.logic import formula as f
from folscope.logic import spaced, tableau
from folscope.logic.formula import Compound, Statement

_MOST_STEPS = 200


def other_connective(random: Random, step: Example) -> Example | None:
    """A branch whose last formula has another main connective. That formula must be binary, with no quantifier."""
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


def other_letter(random: Random, step: Example) -> Example | None:
    """With one of the answer's letters replaced throughout by one that is not in use."""
    used = [letter for letter in spaced.LETTERS if letter in step.answer.split()]
    unused = [letter for letter in spaced.LETTERS if letter not in f"{step.prompt} {step.answer}".split()]
    if not used or not unused:
        return None
    renaming = {random.choice(used): random.choice(unused)}
    prompt, answer = (
        " ".join(renaming.get(word, word) for word in text.split()) for text in (step.prompt, step.answer)
    )
    return Example(prompt, answer, step.tags)
