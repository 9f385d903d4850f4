"""How often a valid statement is more probable than its invalid twin. A tie counts a half."""

from collections.abc import Iterator

import numpy as np

from folscope.probes.loss import EncodedSet, encoded_set
from folscope.probes.means import example_means
from folscope.probes.subject import Subject
from folscope.probes.trigram import trigram
from folscope.store.records import Record

_TIE = 1e-9


def wins(test_set: EncodedSet, losses: np.ndarray) -> np.ndarray:
    """For each pair, from each token's loss."""
    valid, invalid = test_set.per_example(losses).reshape(-1, 2).T
    return np.where(abs(valid - invalid) < _TIE, 0.5, valid < invalid)


def _accuracy(metric: str, test_set: EncodedSet, losses: np.ndarray) -> Iterator[Record]:
    edited = test_set.examples[1::2]
    rules, edits = [example.rule for example in edited], [example.edit for example in edited]
    return example_means(metric, wins(test_set, losses), test_set.name, rule=rules, symbol=edits)


def measure(subject: Subject) -> Iterator[Record]:
    for name in subject.material.sets_of("pairs"):
        test_set = encoded_set(subject, name)
        yield from _accuracy("accuracy", test_set, test_set.scorer.losses(subject.predictor))


def baseline(subject: Subject) -> Iterator[Record]:
    if model := trigram(subject.material):
        for name in subject.material.sets_of("pairs"):
            test_set = encoded_set(subject, name)
            yield from _accuracy("trigram_accuracy", test_set, model.losses(test_set.encoded))
