"""Loss by the part that a token plays: which kind of name it spells, and which side of the statement it is on."""

from collections.abc import Iterator

import numpy as np

from folscope.logic.english.parsing import is_constant, looks_english
from folscope.probes.loss import EncodedSet, encoded_set
from folscope.probes.means import Means
from folscope.probes.subject import Subject
from folscope.store.records import Record

REPEATED_PREDICATE = "repeated_predicate"
_MENTIONS = {"first_mention": "first", "later_mention": "repeated"}


def name_roles(test_set: EncodedSet) -> np.ndarray:
    """For each symbol: first_predicate, repeated_predicate, first_constant, repeated_constant, or None."""
    symbols = test_set.shares.symbol.tolist()
    roles = np.full(len(symbols), None, object)
    in_english = [
        [is_constant(example.text, start, end) for start, end, symbol in example.spans if symbol in _MENTIONS]
        if looks_english(example.text)
        else None
        for example in test_set.examples
    ]
    for place, (before, symbol, after) in enumerate(zip(["", *symbols], symbols, [*symbols[1:], ""], strict=False)):
        if symbol in _MENTIONS:
            is_term = before in ("arg(", "arg,", "=", "≠") or after in ("=", "≠")
            if of_example := in_english[test_set.shares.owner[place]]:
                is_term = of_example.pop(0)
            roles[place] = f"{_MENTIONS[symbol]}_{'constant' if is_term else 'predicate'}"
    return roles


def _groupings(test_set: EncodedSet) -> tuple[Means, Means]:
    owner = test_set.encoded.owner
    has_conclusion = np.bincount(owner, test_set.in_conclusion)[owner] > 0
    sides = np.where(test_set.in_conclusion, "conclusion", "premises").astype(object)
    sides[~has_conclusion] = None
    return Means(test_set.shares.owner, {"symbol": name_roles(test_set)}), Means(owner, {"symbol": sides})


def measure(subject: Subject) -> Iterator[Record]:
    test_set = encoded_set(subject, subject.material.main_set)
    by_name, by_side = subject.material.once("roles", lambda: _groupings(test_set))
    losses = test_set.scorer.losses(subject.predictor)
    yield from by_name.records("name_loss", test_set.per_symbol(losses), set=test_set.name)
    yield from by_side.records("side_loss", losses, set=test_set.name)
