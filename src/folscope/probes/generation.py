"""The model completes statements from their premises or left sides, and the prover judges them."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from folscope.logic import formula as f
from folscope.logic.formula import Formula, Statement
from folscope.logic.marks import links
from folscope.logic.parser import Malformed, parse
from folscope.logic.prover import is_valid
from folscope.probes.loss import prepared
from folscope.probes.means import Means
from folscope.probes.predictors import Predictor
from folscope.probes.subject import Subject
from folscope.store.records import Record

_SETS = ("by-rule", "held-out", "statements")
_AT_ONCE, _MOST = 64, 512


def complete(predictor: Predictor, prompts: Sequence[list[int]], limits: Sequence[int], end: int) -> list[list[int]]:
    """Greedy, each up to its limit or to end-of-text. Rows go in step: a longer prompt is read while others write."""
    width, shortest = max(limits), min(map(len, prompts))
    rows = torch.tensor([[end, *own] + [-1] * (width - len(own)) for own in prompts], device=predictor.device)
    stops = torch.tensor(limits, device=predictor.device)
    done, read, start = torch.zeros_like(stops, dtype=torch.bool), predictor.reader(), 0
    for place in range(shortest + 1, width + 1):
        chosen = read(rows[:, start:place]).argmax(-1)
        rows[:, place] = torch.where(rows[:, place] < 0, chosen.masked_fill(done, end), rows[:, place])
        done |= (rows[:, place] == end) | (place >= stops)
        start = place
        if done.all():
            break
    return [[token for token in row[1:] if token not in (end, -1)] for row in rows.tolist()]


def judged(prompt: str, text: str) -> tuple[bool, bool, bool]:
    """Whether it parses, is valid, and is valid without merely repeating the prompt."""
    try:
        statement = parse(text)
    except Malformed:
        return False, False, False
    ends = links(text)
    if ends[:1] != [len(prompt)]:  # a looser sign came later, so this is no longer a conclusion of the prompt
        return True, False, False
    try:
        given = parse(prompt[:-1] + ", True ⊨ True").premises[:-1]
        later = [parse(text[a : b - 1]).conclusions[0] for a, b in zip(ends, [*ends[1:], len(text) + 1], strict=True)]
    except Malformed:
        return True, False, False
    equivalence = prompt.endswith(f.IFF)
    valid = bool(is_valid(statement if equivalence else Statement(given, tuple(later))))
    return True, valid, valid and not all(_repeats(formula, given, equivalence) for formula in later)


def _repeats(formula: Formula, given: tuple[Formula, ...], equivalence: bool) -> bool:
    if equivalence:
        return formula in given
    return set(f.conjuncts(formula)) <= {part for premise in given for part in f.conjuncts(premise)}


def measure(subject: Subject) -> Iterator[Record]:
    """Only statements that fit in the model's context are tried."""
    codec, context = subject.material.codec, subject.predictor.context
    for name in (name for name in _SETS if name in subject.material.set_names):
        own = prepared(subject, name)
        encoded, lengths = own.encoded, own.encoded.lengths
        fitting = [n for n, example in enumerate(own.examples) if example.prompt and lengths[n] < context]
        numbers, verdicts = sorted(fitting[:_MOST], key=lengths.__getitem__), []
        for first in range(0, len(numbers), _AT_ONCE):
            batch, prompts = numbers[first : first + _AT_ONCE], []
            for number in batch:
                inside = slice(*encoded.bounds[number : number + 2])
                prompts.append(encoded.ids[inside][encoded.offsets[inside, 0] < own.examples[number].prompt].tolist())
            limits = [min(context, 2 * int(lengths[number]) + 16) for number in batch]
            for number, text in zip(
                batch, codec.decode(complete(subject.predictor, prompts, limits, codec.end)), strict=True
            ):
                example = own.examples[number]
                verdicts.append(judged(example.text[: example.prompt], text.partition("\n")[0].strip()))
        for fields in ({}, {"rule": [own.examples[number].rule for number in numbers]}) if numbers else ():
            means = Means(np.arange(len(numbers)), fields)
            for metric, values in zip(("parses", "valid", "valid_and_new"), np.array(verdicts, float).T, strict=True):
                yield from means.records(metric, values, set=name)
