"""Shares of completions that parse and are valid. The probe `completions` tells more kinds apart, and keeps them."""

from collections.abc import Iterator

import numpy as np

from folscope.logic import formula as f
from folscope.logic.english import parsing
from folscope.logic.formula import Formula
from folscope.logic.judging import Reading, read_completion
from folscope.logic.parser import Malformed, parse
from folscope.logic.prover import is_valid
from folscope.probes.decoding import complete, first_statement
from folscope.probes.loss import EncodedSet, encoded_set
from folscope.probes.means import Means
from folscope.probes.predictors import HFPredictor
from folscope.probes.subject import Subject
from folscope.store.records import Record

_SETS = ("by-rule", "held-out", "statements")
_METRICS = ("parses", "valid", "valid_and_new")
_AT_ONCE, _MOST = 64, 512


def judged(prompt: str, text: str) -> tuple[bool, bool, bool]:
    """Whether it parses, is valid, and is valid without merely repeating the prompt."""
    try:
        parsing.read(text) if parsing.looks_english(prompt) else parse(text)
    except Malformed:
        return False, False, False
    reading = read_completion(prompt, text)
    if reading is None or not is_valid(reading.statement):
        return True, False, False
    return True, True, not all(_repeats(formula, reading) for formula in reading.written)


def _repeats(formula: Formula, reading: Reading) -> bool:
    if reading.is_equivalence:
        return formula in reading.given
    return set(f.conjuncts(formula)) <= {part for premise in reading.given for part in f.conjuncts(premise)}


def completed(subject: Subject, test_set: EncodedSet, numbers: list[int], at_once: int) -> dict[int, str]:
    """These examples, shortest first, each with what the model writes in place of its conclusion."""
    numbers = sorted(numbers, key=test_set.encoded.lengths.__getitem__)  # so that like lengths go together
    texts = []
    for first in range(0, len(numbers), at_once):
        texts += _completed_batch(subject, test_set, numbers[first : first + at_once])
    return dict(zip(numbers, texts, strict=True))


def _completed_batch(subject: Subject, test_set: EncodedSet, numbers: list[int]) -> list[str]:
    """Each may take twice the room of its example."""
    codec, encoded, context = subject.material.codec, test_set.encoded, subject.predictor.context
    prompts, limits = [], []
    for number in numbers:
        tokens = slice(*encoded.bounds[number : number + 2])
        prompts.append(encoded.ids[tokens][~test_set.in_conclusion[tokens]].tolist())
        limits.append(min(context, 2 * (tokens.stop - tokens.start) + 16))
    texts = codec.decode(complete(subject.predictor, prompts, limits, codec))
    rambles = isinstance(subject.predictor, HFPredictor)
    return [first_statement(text, prompt, rambles) for text, prompt in zip(texts, codec.decode(prompts), strict=True)]


def measure(subject: Subject) -> Iterator[Record]:
    """Only statements that fit in the model's context are tried."""
    for name in (name for name in _SETS if name in subject.material.sets):
        test_set = encoded_set(subject, name)
        examples, lengths = test_set.examples, test_set.encoded.lengths
        fits = lengths < subject.predictor.context
        fitting = [number for number, example in enumerate(examples) if example.prompt and fits[number]]
        texts = completed(subject, test_set, fitting[:_MOST], _AT_ONCE)
        numbers = list(texts)
        verdicts = [judged(examples[number].text[: examples[number].prompt], texts[number]) for number in numbers]
        if not numbers:
            continue
        for fields in ({}, {"rule": [examples[number].rule for number in numbers]}):
            means = Means(np.arange(len(numbers)), fields)
            for metric, values in zip(_METRICS, np.array(verdicts, float).T, strict=True):
                yield from means.records(metric, values, set=name)
