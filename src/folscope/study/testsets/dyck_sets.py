"""Dyck strings as test sets: bare, at matched lengths, and with atoms between the brackets."""

from collections.abc import Iterator, Sequence
from random import Random

from folscope.store.evalset import EvalSet, TextExample, dyck_name, standard_set
from folscope.study.dyck_language import OPENERS, sample, sample_of_length

_MATCHED_LENGTHS = range(14, 30, 2)


def bare(brackets: str) -> TextExample:
    return TextExample(brackets, spans=tuple((at, at + 1, bracket) for at, bracket in enumerate(brackets)))


def filled(rng: Random, brackets: str, predicates: Sequence[str]) -> TextExample:
    """Put atoms between the brackets. Only these brackets have spans, so the atoms' own are not scored."""
    text, spans = "", []
    groups: list[tuple[str, int]] = [(" ∧ ", 0)]  # each open group's connective, and its operands so far
    for bracket in brackets:
        connective, operands = groups.pop()
        if bracket in OPENERS:
            text += connective if operands else ""
            groups += [(connective, operands + 1), (rng.choice([" ∧ ", " ∨ "]), 0)]
        else:
            for place in range(operands, 2):
                text += connective if place else ""
                text += rng.choice(predicates) + "(x)"
        spans.append((len(text), len(text) + 1, bracket))
        text += bracket
    return TextExample(text, spans=tuple(spans))


def dyck_sets(seed: int | None, strings: int, types: int, depths: int, predicates: Sequence[str]) -> Iterator[EvalSet]:
    for k in range(1, types + 1):
        for m in range(1, depths + 1):
            rng = Random(f"{seed}/dyck/{k}/{m}")
            drawn = [sample(rng, k, m) for _ in range(strings)]
            lengths = [_MATCHED_LENGTHS[number % len(_MATCHED_LENGTHS)] for number in range(strings)]
            variants = {
                "bare": [bare(text) for text in drawn],
                "matched": [bare(sample_of_length(rng, k, m, length)) for length in lengths],
                "filled": [filled(rng, text, predicates) for text in drawn[: max(2, strings // 4)]],
            }
            for variant, examples in variants.items():
                yield standard_set(dyck_name(k, m, variant), examples)
