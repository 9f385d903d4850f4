"""What repeated names cost when heads are silenced."""

from collections.abc import Iterator, Sequence

import numpy as np

from folscope.probes import circuits
from folscope.probes.declared import CIRCUITS
from folscope.probes.heads import Heads, silenced
from folscope.probes.loss import EncodedSet
from folscope.probes.means import Means
from folscope.probes.predictors import predictor_of
from folscope.probes.roles import REPEATED_PREDICATE, name_roles
from folscope.probes.subject import Subject
from folscope.store.records import Record

_EXAMPLES, _CONTROLS = 100, 3
_ONE_HEAD_IN = 24


def _symbol_losses(heads: Heads, test_set: EncodedSet, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    """Without these heads."""
    with silenced(heads, list(numbers)):
        return test_set.per_symbol(test_set.scorer.losses(predictor_of(heads.model)))


def _test_set(subject: Subject) -> EncodedSet:
    material, name = subject.material, subject.material.main_set
    return material.once("knockout", lambda: EncodedSet(name, material.examples(name)[:_EXAMPLES], subject))


def measure(subject: Subject) -> Iterator[Record]:
    """The top heads by each measure of attention, against as many other heads."""
    model, test_set = subject.heads, _test_set(subject)
    later = test_set.shares.symbol == "later_mention"
    means = Means(test_set.shares.owner[later])
    intact = _symbol_losses(model, test_set, [])

    def rise(losses: np.ndarray, cause: str) -> Iterator[Record]:
        return means.records("later_mention_rise", (losses - intact)[later], set=test_set.name, symbol=cause)

    scores = circuits.from_attention(model, circuits.random_sequences(subject.material, subject.predictor.context))
    heads = model.layers * model.heads
    count = max(1, heads // _ONE_HEAD_IN)
    tops = {metric: values.mean(-1).flatten().topk(count).indices.numpy() for metric, values in scores.items()}
    for metric, top in tops.items():
        yield from rise(_symbol_losses(model, test_set, top), metric)
        for number in top:
            layer, head = divmod(int(number), model.heads)
            yield Record("knocked_out", 1, test_set.name, symbol=metric, layer=layer, head=head)

    others = np.setdiff1d(np.arange(heads), list(tops.values()))
    if len(others) >= count:
        rng = np.random.default_rng(0)
        controls = [_symbol_losses(model, test_set, rng.choice(others, count, replace=False)) for _ in range(_CONTROLS)]
        yield from rise(np.mean(controls, 0), "other heads")


def measure_each_head(subject: Subject) -> Iterator[Record]:
    """On repeated predicates: every head alone, and the induction heads together, as one may stand in for another."""
    model, test_set = subject.heads, _test_set(subject)
    repeated = name_roles(test_set) == REPEATED_PREDICATE
    means = Means(test_set.shares.owner[repeated])
    intact = _symbol_losses(model, test_set, [])
    for number in range(model.layers * model.heads):
        layer, head = divmod(number, model.heads)
        rises = (_symbol_losses(model, test_set, [number]) - intact)[repeated]
        yield from means.records("repeated_predicate_rise", rises, set=test_set.name, layer=layer, head=head)

    scores = circuits.from_attention(model, circuits.random_sequences(subject.material, subject.predictor.context))
    induction_heads = np.flatnonzero(scores["prefix_matching"].mean(-1).flatten() > CIRCUITS["prefix_matching"])
    if len(induction_heads):
        rises = (_symbol_losses(model, test_set, induction_heads) - intact)[repeated]
        yield from means.records("induction_heads_rise", rises, set=test_set.name)
