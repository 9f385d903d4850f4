"""The test sets of an English corpus, translated from those of formulas."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from random import Random

from folscope.logic.english import parsing
from folscope.logic.english.saying import TooDeep, say
from folscope.logic.english.wordings import HELD_OUT, TRAINED
from folscope.logic.syntax.parser import parse
from folscope.store.evalset import STANDARD_SETS, EvalSet, TextExample, standard_set

_TOGETHER = {"pairs": 2, "contrasts": 4}  # examples that are compared, and so share a wording
_IN_NEW_WORDINGS = {"validation": "new-wordings", "conclusions": "conclusions-new-wordings"}


def english_sets(of_formulas: Iterable[EvalSet], seed: int) -> Iterator[EvalSet]:
    """Translate each set under its own name. Some also come as formulas, and some in the held-out wording."""
    for one in of_formulas:
        if one.description.family == "nesting":  # it is about brackets
            yield one
            continue
        pairs = list(_translated(one, TRAINED, Random(f"{seed}/{one.name}/wordings")))
        yield standard_set(one.name, [english for _, english in pairs], "english")
        if name := _IN_NEW_WORDINGS.get(one.name):
            reworded = _translated(one, [HELD_OUT], Random(f"{seed}/{name}/wordings"))
            yield standard_set(name, [english for _, english in reworded], "english")
        if f"formulas-{one.name}" in STANDARD_SETS:
            yield standard_set(f"formulas-{one.name}", [formula for formula, _ in pairs], "plain")


def _translated(one: EvalSet, wordings: Sequence[int], rng: Random) -> Iterator[tuple[TextExample, TextExample]]:
    size = _TOGETHER.get(one.description.family, 1)
    for first in range(0, len(one.examples), size):
        group, wording = one.examples[first : first + size], rng.choice(wordings)
        with suppress(TooDeep):
            yield from [(example, _in_english(example, wording)) for example in group]


def _in_english(example: TextExample, wording: int) -> TextExample:
    text, alternatives = say(parse(example.text), wording), []
    for other in example.alternatives:
        with suppress(TooDeep):
            alternatives.append(say(parse(other), wording))
    _, spans, prompt = parsing.read(text) if example.spans or example.prompt else (None, (), 0)
    return example._replace(
        text=text, spans=spans if example.spans else (), prompt=prompt, alternatives=tuple(alternatives)
    )
