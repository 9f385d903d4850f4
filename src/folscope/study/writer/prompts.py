"""What the model writer is asked, and how its replies are cut into candidates."""

import re
from collections.abc import Sequence
from random import Random

from folscope.logic.catalogue import Rule
from folscope.logic.printer import show
from folscope.study.corpus.schema import PLACEHOLDER, forms

_SHOWN = 3


def for_rule(
    rng: Random, rule: Rule, words: Sequence[list[str]], formulas: list[str], passages: list[str], count: int
) -> str:
    form = rng.choice(rule.forms)
    chosen: dict[str, str] = {}
    example = PLACEHOLDER.sub(
        lambda match: chosen.setdefault(match[0], rng.choice(words["PRc".index(match[0][0])])),
        show(rng.choice(list(forms(form)))),
    )
    return _ideas(rng, formulas, passages) + (
        f"Here is a rule of first-order logic:\n{show(form)}\n\nHere is one instance of it:\n{example}\n\n"
        f"Write {count} new instances of the rule, one a line. Keep its signs and brackets, and change only the "
        "predicates and names, so that each instance reads sensibly. Write nothing else."
    )


def for_predicates(
    rng: Random, words: Sequence[list[str]], formulas: list[str], passages: list[str], count: int
) -> str:
    examples = "".join(f"{word}(x)\n" for word in rng.sample(words[0], _SHOWN)) + f"{rng.choice(words[1])}(x, y)"
    return _ideas(rng, formulas, passages) + (
        f"Here are some predicates of first-order logic:\n{examples}\n\n"
        f"Write {count} new predicates of one or two arguments in the same style, one a line. Write nothing else."
    )


def _ideas(rng: Random, formulas: list[str], passages: list[str]) -> str:
    shown = rng.sample(formulas, min(_SHOWN, len(formulas))) + rng.sample(passages, min(1, len(passages)))
    return "For ideas of subject and wording:\n" + "\n".join(shown) + "\n\n" if shown else ""


def without_thinking(reply: str) -> str:
    """A chat template may have opened the <think> already, and a reply that is cut off never closes it."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def candidates(reply: str) -> list[str]:
    """The reply's lines, without the numbers, bullets and code marks that chat models add."""
    lines = (re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", line) for line in reply.splitlines() if not line.startswith("```"))
    return [text for line in lines if (text := line.strip(' \t`*$"').removesuffix("."))]
