"""Loss and closing accuracy on Dyck strings, with one token a bracket, and as the tokenizer would merge them."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from scipy.special import logsumexp

from folscope.probes import loss
from folscope.probes.means import Means
from folscope.probes.scoring import Scorer
from folscope.probes.subject import Material, Subject
from folscope.store.records import Record
from folscope.text.alignment import encode

BRACKETS = "([{<)]}>"
_CONFIDENT = 0.8


class _Strings:
    """One set's brackets, end to end. Openers are 0 to 3 and closers 4 to 7."""

    def __init__(self, name: str, material: Material) -> None:
        self.name, (self.types, self.depth) = name, map(int, name.split("-")[1:3])
        rows = []
        for owner, example in enumerate(material.examples(name)):
            stack: list[tuple[int, int]] = []
            for place, (_, _, bracket) in enumerate(example.spans):
                kind, (opened, opener) = BRACKETS.index(bracket), stack[-1] if stack else (place, 0)
                rows.append((owner, kind, len(stack), opener, place - opened))
                stack = [*stack, (place, kind)] if kind < 4 else stack[:-1]
        self.owner, self.kind, self.level, self.opener, self.distance = np.array(rows).T
        self.valid = np.isin(np.arange(8), self.kind)
        self.means, self.statements = Means(self.owner), Means(np.arange(self.owner[-1] + 1))

    def records(self, log_p: np.ndarray, by_distance: bool) -> Iterator[Record]:
        """From the log-probability of each bracket at each place."""
        log_p, places = np.where(self.valid, log_p, -np.inf), np.arange(len(log_p))
        opens, closes = logsumexp(log_p[:, :4], 1), logsumexp(log_p[:, 4:], 1)
        mass, direction, own = (
            np.logaddexp(opens, closes),
            np.where(self.kind < 4, opens, closes),
            log_p[places, self.kind],
        )
        parts = {"mass_loss": -mass, "direction_loss": mass - direction, "type_loss": direction - own}
        for metric, values in ({"loss": -own, "normalised_loss": mass - own} | parts).items():
            yield from self.means.records(metric, values, set=self.name)
        yield from self.statements.records("loss_per_statement", np.bincount(self.owner, -own), set=self.name)

        inside = self.level > 0
        right = (log_p[places, self.opener + 4] > closes + math.log(_CONFIDENT))[inside].astype(float)
        owner, distance = self.owner[inside], self.distance[inside]
        yield self._closing_accuracy(right, owner, distance)
        if by_distance:
            means = Means(owner, {"symbol": distance.astype(str)})
            yield from means.records("closing_accuracy_by_distance", right, set=self.name)

    def _closing_accuracy(self, right: np.ndarray, owner: np.ndarray, distance: np.ndarray) -> Record:
        """Each distance counts the same. The error is from each string's influence on that mean."""
        group = np.unique(distance, return_inverse=True)[1]
        counts = np.bincount(group)
        accuracy = np.bincount(group, right) / counts
        influence = np.bincount(owner, (right - accuracy[group]) / counts[group] / len(counts))
        error = math.sqrt(len(influence) * influence.var(ddof=1))
        return Record("closing_accuracy", float(accuracy.mean()), self.name, stderr=error, n=len(right))

    def floors(self) -> Iterator[Record]:
        """The generator's own loss. With an empty stack it gives half to ending, which normalising takes away."""
        raw = np.where(self.kind < 4, math.log(2 * self.types), np.where(self.level == self.depth, 0, math.log(2)))
        yield from self.means.records("floor", raw, set=self.name)
        yield from self.means.records("normalised_floor", raw - math.log(2) * (self.level == 0), set=self.name)


class _Sets:
    """Several sets, scored in one pass."""

    def __init__(self, names: list[str], subject: Subject) -> None:
        codec = subject.material.codec
        self.sets = [_Strings(name, subject.material) for name in names]
        examples = [example for name in names for example in subject.material.examples(name)]
        self.encoded = encode(codec, [e.text for e in examples], apart=[e.spans for e in examples])
        starts = [{start for start, _, _ in example.spans} for example in examples]
        places = zip(self.encoded.owner.tolist(), self.encoded.offsets[:, 0].tolist(), strict=True)
        self.ids = torch.tensor([ids[0] for ids in codec.encode(list(BRACKETS))])
        scored = np.array([start in starts[owner] for owner, start in places]) & np.isin(self.encoded.ids, self.ids)
        self.scorer = Scorer(self.encoded, codec.end, subject.predictor, scored)

    def records(self, subject: Subject, by_distance: bool = False) -> Iterator[Record]:
        read = self.scorer.read(subject.predictor, lambda log_p: log_p[:, self.ids.to(log_p.device)])[:, 1:]
        for own, (low, high) in zip(
            self.sets, pairwise(np.cumsum([0, *(len(s.kind) for s in self.sets)])), strict=True
        ):
            yield from own.records(read[low:high], by_distance)


def _names(material: Material, ending: str = "") -> list[str]:
    return [name for name in material.set_names if re.fullmatch(rf"dyck-\d+-\d+{ending}", name)]


def _sets(subject: Subject, ending: str = "") -> _Sets | None:
    """None if the tokenizer has no single token for some bracket."""
    ids = subject.material.codec.encode(list(BRACKETS))
    if any(len(own) != 1 for own in ids) or len({own[0] for own in ids}) < len(BRACKETS):
        return None
    return subject.material.once(("dyck", ending), lambda: _Sets(_names(subject.material, ending), subject))


def _merged(subject: Subject) -> list[loss.Prepared]:
    """The sets as the tokenizer encodes whole strings, if that differs from one token a bracket."""

    def prepared() -> list[loss.Prepared]:
        material = subject.material
        texts = [example.text for name in _names(material) for example in material.examples(name)]
        if _sets(subject) and list(map(len, material.codec.encode(texts))) == list(map(len, texts)):
            return []
        plain = {name: [e._replace(spans=()) for e in material.examples(name)] for name in _names(material)}
        return [loss.Prepared(f"{name}-merged", examples, subject) for name, examples in plain.items()]

    return subject.material.once("dyck-merged", prepared)


def measure(subject: Subject) -> Iterator[Record]:
    if sets := _sets(subject):
        yield from sets.records(subject)
    for own in _merged(subject):
        yield from own.records(*own.losses(subject))


def measure_controls(subject: Subject) -> Iterator[Record]:
    for ending in ("-matched", "-filled"):
        if sets := _sets(subject, ending):
            yield from sets.records(subject, by_distance=ending == "-matched")


def baseline(subject: Subject) -> Iterator[Record]:
    sets = _sets(subject)
    yield from _floors(subject, sets)
    for own in _merged(subject):
        yield Record("uniform_loss", math.log(subject.predictor.vocabulary), own.name)
        yield Record("uniform_normalised_loss", math.log(len(own.valid)), own.name)
    encodings = [sets.encoded] if sets else []
    encodings += [own.encoded for own in _merged(subject)]
    pairs = {pair for e in encodings for low, high in pairwise(e.bounds) for pair in pairwise(e.ids[low:high].tolist())}
    if subject.material.training:
        yield from _training_counts(
            subject.material, sorted({int(t) for e in encodings for t in np.unique(e.ids)}), pairs
        )


def baseline_controls(subject: Subject) -> Iterator[Record]:
    return _floors(subject, _sets(subject, "-matched"))


def _floors(subject: Subject, sets: _Sets | None) -> Iterator[Record]:
    for own in sets.sets if sets else ():
        yield from own.floors()
        yield Record("uniform_loss", math.log(subject.predictor.vocabulary), own.name)
        yield Record("uniform_normalised_loss", math.log(own.valid.sum()), own.name)


def _training_counts(material: Material, tokens: list[int], pairs: set[tuple[int, int]]) -> Iterator[Record]:
    size = len(tokens) + 1
    number = np.full(material.codec.size, len(tokens), np.int32)
    number[tokens] = np.arange(len(tokens))
    counts = np.zeros(size * size, np.int64)
    for shard in (shard for stream in material.training for shard in stream):
        own = number[shard.tokens]  # a shard ends with end-of-text, so no token or pair is lost at its edge
        counts += np.bincount(own[:-1] * size + own[1:], minlength=size * size)
    table, text = counts.reshape(size, size), dict(zip(tokens, material.codec.decode([t] for t in tokens), strict=True))
    for token in tokens:
        yield Record("training_count", table[number[token]].sum(), "dyck", symbol=text[token])
    for first, second in sorted(pairs):
        yield Record(
            "training_pair_count", table[number[first], number[second]], "dyck", symbol=f"{text[first]} {text[second]}"
        )
