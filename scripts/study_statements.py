"""A source: the study's statements, spelt with the words of the task `prove`, so that one model can read both."""

from folscope.logic import formula as f
from folscope.logic.calculi import rewriter
from folscope.logic.catalogue import catalogue
from folscope.logic.syntax import spaced
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.tasks.random_formulas import Spread, expression

SPREAD = Spread(variables=(1, 4), depth=(1, 2), operands=3)  # as in the preset laptop
NAMED_SHARE = 0.7
MOST_WORDS = 190


def statements(random):
    """Its trained named rules, and random expressions with their simplifications. As in the study, ⊨ is written →."""
    named = [form for rule in catalogue().values() if not rule.held_out for form in rule.forms]
    named = [form for form in named if f.is_propositional(*form.formulas)]
    while True:
        if random.random() < NAMED_SHARE:
            statement = random.choice(named)
        else:
            start = expression(random, SPREAD)
            if not (steps := rewriter.simplify(start)):
                continue
            statement = f.equivalence(start, steps[-1].result)
        text = spelt(random, Renaming.of(statement).statement)
        if len(text.split()) <= MOST_WORDS:
            yield text


def spelt(random, statement):
    formulas = [f.joined(f.AND, *statement.premises)] if statement.premises else []
    text = f" {f.IMPLIES} ".join(spaced.write(spaced.binary(one)) for one in [*formulas, *statement.conclusions])
    letters = dict(zip(spaced.LETTERS, random.sample(spaced.LETTERS, len(spaced.LETTERS)), strict=True))
    return " ".join(letters.get(word, word) for word in text.split())
