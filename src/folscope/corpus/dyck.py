"""Dyck-(k, m) strings, sampled as Hewitt et al. (2020) do."""

from collections.abc import Iterator, Sequence
from functools import cache
from random import Random

from folscope.store.evalset import EvalSet, Example

OPENERS, CLOSERS = "([{<", ")]}>"
_MATCHED_LENGTHS = range(14, 30, 2)


def sample(rng: Random, types: int, depth: int) -> str:
    """One string that is not empty."""
    moves = [1]
    level = 1
    while True:
        if level < depth and rng.random() < 0.5:
            moves.append(1)
        elif level:
            moves.append(-1)
        else:
            return _written(rng, moves, types)
        level += moves[-1]


def sample_of_length(rng: Random, types: int, depth: int, length: int) -> str:
    """From the same generator, given that the string has this even length."""
    moves, level = [], 0
    for left in range(length, 0, -1):
        opens = 0.5 * _chance(left - 1, level + 1, depth) / _chance(left, level, depth)
        moves.append(1 if rng.random() < opens else -1)
        level += moves[-1]
    return _written(rng, moves, types)


@cache
def _chance(left: int, level: int, depth: int) -> float:
    """That the generator, at this level, ends after exactly `left` more brackets."""
    if not 0 <= level <= depth or left == 0:
        return 0.5 * (level == 0)
    closes = 1.0 if level == depth else 0.5
    return 0.5 * _chance(left - 1, level + 1, depth) + closes * _chance(left - 1, level - 1, depth)


def _written(rng: Random, moves: list[int], types: int) -> str:
    stack, text = [], ""
    for move in moves:
        if move > 0:
            stack.append(rng.randrange(types))
        text += OPENERS[stack[-1]] if move > 0 else CLOSERS[stack.pop()]
    return text


def bare(brackets: str) -> Example:
    return Example(brackets, spans=tuple((at, at + 1, bracket) for at, bracket in enumerate(brackets)))


def filled(rng: Random, brackets: str, predicates: Sequence[str]) -> Example:
    """The same brackets round a formula. Only they have spans, so the atoms' own are not scored."""
    text, spans = "", []
    groups: list[tuple[str, int]] = [(" ∧ ", 0)]  # each open group's connective, and its operands so far
    for bracket in brackets:
        connective, operands = groups.pop()
        if bracket in OPENERS:
            text += connective * (operands > 0)
            groups += [(connective, operands + 1), (rng.choice([" ∧ ", " ∨ "]), 0)]
        else:
            for place in range(operands, 2):
                text += connective * (place > 0) + rng.choice(predicates) + "(x)"
        spans.append((len(text), len(text) + 1, bracket))
        text += bracket
    return Example(text, spans=tuple(spans))


def dyck_sets(seed: int | None, strings: int, types: int, depths: int, predicates: Sequence[str]) -> Iterator[EvalSet]:
    for k in range(1, types + 1):
        for m in range(1, depths + 1):
            name, rng = f"dyck-{k}-{m}", Random(f"{seed}/dyck/{k}/{m}")
            drawn = [sample(rng, k, m) for _ in range(strings)]
            lengths = (_MATCHED_LENGTHS[number % len(_MATCHED_LENGTHS)] for number in range(strings))
            yield EvalSet(name, list(map(bare, drawn)))
            yield EvalSet(f"{name}-matched", [bare(sample_of_length(rng, k, m, length)) for length in lengths])
            yield EvalSet(f"{name}-filled", [filled(rng, text, predicates) for text in drawn[: max(2, strings // 4)]])
