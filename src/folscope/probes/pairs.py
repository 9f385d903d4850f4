"""How often a valid statement is more probable than its invalid twin. A tie counts a half."""

from collections.abc import Iterator

import numpy as np

from folscope.probes.loss import Prepared, prepared
from folscope.probes.means import Means
from folscope.probes.subject import Subject
from folscope.probes.trigram import trigram
from folscope.store.records import Record

_TIE = 1e-9


def _sets(subject: Subject) -> list[Prepared]:
    return [prepared(subject, name) for name in subject.material.set_names if name.startswith("pairs")]


def _accuracy(metric: str, own: Prepared, losses: np.ndarray) -> Iterator[Record]:
    valid, invalid = own.per_example(losses).reshape(-1, 2).T
    right = np.where(abs(valid - invalid) < _TIE, 0.5, valid < invalid)
    edited = own.examples[1::2]
    for fields in ({}, {"rule": [e.rule for e in edited]}, {"symbol": [e.edit for e in edited]}):
        yield from Means(np.arange(len(right)), fields).records(metric, right, set=own.name)


def measure(subject: Subject) -> Iterator[Record]:
    for own in _sets(subject):
        yield from _accuracy("accuracy", own, -own.scorer.read(subject.predictor)[:, 0])


def baseline(subject: Subject) -> Iterator[Record]:
    if model := trigram(subject.material):
        for own in _sets(subject):
            yield from _accuracy("trigram_accuracy", own, model.losses(own.encoded))
