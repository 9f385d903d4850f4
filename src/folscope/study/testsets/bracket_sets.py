"""The test sets of brackets: Dyck strings, and formulas that end by closing every open bracket at once."""

from collections.abc import Iterator, Sequence
from random import Random

from folscope.logic import formula as f
from folscope.logic.syntax.printer import Notation
from folscope.store.evalset import EvalSet, TextExample, dyck_name, standard_set
from folscope.study.dyck_language import OPENERS, sample, sample_of_length

_MATCHED_LENGTHS = range(14, 30, 2)
_LENGTHS = (4, 6, 8)  # in atoms. Each has every depth that it has room for, so depth is seen apart from length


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
    """Yield the sets for each k and m: bare, at matched lengths, and with atoms between the brackets."""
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


def nested_formulas(rng: Random, predicates: Sequence[str], each: int, notation: Notation) -> Iterator[TextExample]:
    """Yield left sides that end by closing every bracket. The alternatives close one too few and one too many."""
    for atoms in _LENGTHS:
        for depth in range(1, atoms - 1):
            for _ in range(each):
                opened = _left_open(rng, rng.sample(predicates, atoms), depth)
                if notation == "study":  # it brackets each side
                    opened = "(" + opened
                count = opened.count("(") - opened.count(")")
                right, too_few, too_many = (
                    f"{opened}{')' * closed} {f.IFF}" for closed in (count, count - 1, count + 1)
                )
                yield TextExample(right, variables=atoms, depth=count, alternatives=(too_few, too_many))


def _left_open(rng: Random, predicates: list[str], depth: int) -> str:
    """Write a formula such as `A(x) ∧ (B(x) ∨ (C(x) ∧ D(x)`, at depth 2. Spare atoms go to random levels."""
    atoms_at_level = [1] * depth + [2]
    for _ in range(len(predicates) - sum(atoms_at_level)):
        atoms_at_level[rng.randrange(depth + 1)] += 1
    connectives = rng.sample([f" {f.AND} ", f" {f.OR} "], 2)
    text = ""
    for level, count in enumerate(atoms_at_level):
        connective = connectives[level % 2]
        text += connective.join(f"{predicates.pop()}(x)" for _ in range(count))
        if level < depth:
            text += connective + "("
    return text
