"""Minimal pairs in twos that swap conclusions. Only a model that reads the premises can score over a half."""

from collections.abc import Iterator

from folscope.probes.loss import encoded_set
from folscope.probes.means import example_means
from folscope.probes.pairs import wins
from folscope.probes.subject import Subject
from folscope.store.records import Record


def measure(subject: Subject) -> Iterator[Record]:
    for name in subject.material.sets_of("contrasts"):
        test_set = encoded_set(subject, name)
        losses = test_set.scorer.losses(subject.predictor) * test_set.in_conclusion
        scores = wins(test_set, losses).reshape(-1, 2).mean(1)  # [contrast]
        firsts = test_set.examples[::4]
        rules, edits = [example.rule for example in firsts], [example.edit for example in firsts]
        yield from example_means("accuracy", scores, name, rule=rules, symbol=edits)
