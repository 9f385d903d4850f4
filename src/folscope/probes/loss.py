"""Raw and normalised loss on each test set: as a whole, by rule, by symbol and by complexity."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from folscope.probes.means import Means
from folscope.probes.scoring import Scorer
from folscope.probes.subject import Material, Subject
from folscope.probes.trigram import trigram
from folscope.store.evalset import Example
from folscope.store.records import Record
from folscope.text.alignment import encode, shares

_BY_RULE = ("by-rule", "held-out", "statements", "logicbench")
_BY_COMPLEXITY = ("validation", "new-schemas", "harder")


class Prepared:
    """A test set under one tokenizer."""

    def __init__(self, name: str, examples: list[Example], subject: Subject) -> None:
        self.name, self.examples = name, examples
        self.encoded = encode(subject.material.codec, [example.text for example in examples])
        self.scorer = Scorer(self.encoded, subject.material.codec.end, subject.predictor)
        self.valid = torch.from_numpy(np.unique(self.encoded.ids))
        self.shares = shares(self.encoded, [example.spans for example in examples])

    def losses(self, subject: Subject) -> tuple[np.ndarray, np.ndarray]:
        """Each token's raw loss, and its loss among the set's valid tokens."""
        valid = self.valid.to(subject.predictor.device)
        read = self.scorer.read(subject.predictor, lambda log_p: log_p.index_select(1, valid).logsumexp(1, True))
        return -read[:, 0], read[:, 1] - read[:, 0]

    def per_example(self, losses: np.ndarray) -> np.ndarray:
        return np.bincount(self.encoded.owner, losses, len(self.examples))

    def _column(self, field: str) -> np.ndarray:
        return np.array([None if (value := getattr(e, field)) is None else str(value) for e in self.examples], object)

    @cached_property
    def means(self) -> dict[str, list[Means]]:
        numbers, lengths, rules = np.arange(len(self.examples)), self.encoded.lengths, self._column("rule")
        owner, symbol = self.shares.owner, self.shares.symbol
        by_rule = [{}, {"rule": rules}] if self.name in _BY_RULE else [{}]
        symbols = [Means(owner, {"symbol": symbol} | {k: v[owner] for k, v in own.items()}) for own in by_rule]
        found = {
            "tokens": [Means(numbers, own, lengths) for own in by_rule],
            "symbols": symbols if any(example.spans for example in self.examples) else [],
            "loss_per_statement": [Means(numbers)],
            "loss_per_byte": [
                Means(numbers, sizes=np.array([len(example.text.encode()) for example in self.examples]))
            ],
        }
        for measure in ("depth", "variables", "steps") if self.name in _BY_COMPLEXITY else ():
            found[f"loss_by_{measure}"] = [Means(numbers, {"symbol": self._column(measure)}, lengths)]
        return found

    def records(self, raw: np.ndarray, normalised: np.ndarray) -> Iterator[Record]:
        for kind, groupings in self.means.items():
            both = [("loss", raw), ("normalised_loss", normalised)]
            for metric, losses in both if kind in ("tokens", "symbols") else [(kind, raw)]:
                values = self.shares.weights @ losses if kind == "symbols" else self.per_example(losses)
                for means in groupings:
                    yield from means.records(metric, values, set=self.name)


def set_names(material: Material) -> list[str]:
    return [name for name in material.set_names if not name.startswith(("dyck", "pairs"))]


def prepared(subject: Subject, name: str) -> Prepared:
    return subject.material.once(("loss", name), lambda: Prepared(name, subject.material.examples(name), subject))


def measure(subject: Subject) -> Iterator[Record]:
    for name in set_names(subject.material):
        own = prepared(subject, name)
        yield from own.records(*own.losses(subject))


def baseline(subject: Subject) -> Iterator[Record]:
    model = trigram(subject.material)
    for name in set_names(subject.material):
        own = prepared(subject, name)
        yield Record("uniform_loss", math.log(subject.predictor.vocabulary), name)
        yield Record("uniform_normalised_loss", math.log(len(own.valid)), name)
        if model:
            losses = model.losses(own.encoded)
            for means in own.means["tokens"]:
                yield from means.records("trigram_loss", own.per_example(losses), set=name)
            for means in own.means["symbols"][:1]:
                yield from means.records("trigram_loss", own.shares.weights @ losses, set=name)


def tables(subject: Subject, own: Prepared) -> list[pa.Table]:
    """A row for each token, and a row for each example."""
    raw, normalised = own.losses(subject)
    encoded, texts = own.encoded, [example.text for example in own.examples]
    tokens = {
        "step": np.full(len(raw), subject.step),
        "example": encoded.owner,
        "token": encoded.ids,
        "start": encoded.offsets[:, 0],
        "end": encoded.offsets[:, 1],
        "text": [texts[owner][start:end] for owner, (start, end) in zip(encoded.owner, encoded.offsets, strict=True)],
        "loss": raw,
        "normalised_loss": normalised,
    }
    examples = {
        "step": np.full(len(texts), subject.step),
        "example": np.arange(len(texts)),
        "rule": pa.array([example.rule for example in own.examples], pa.string()),
        "text": texts,
        "tokens": encoded.lengths,
        "loss_per_statement": own.per_example(raw),
        "loss": own.per_example(raw) / encoded.lengths,
    }
    return [pa.table(tokens), pa.table(examples)]


def samples(subject: Subject) -> Prepared:
    """A few short statements to show token by token: the user's own, or else trained and held-out ones."""

    def chosen() -> Prepared:
        material = subject.material
        names = (
            ["statements"] if material.statements else [n for n in ("by-rule", "held-out") if n in material.set_names]
        )
        short = [sorted(material.examples(name)[:9], key=lambda example: abs(len(example.text) - 70)) for name in names]
        return Prepared("samples", [example for own in short for example in own[: 4 // len(names)]], subject)

    return subject.material.once("samples", chosen)
