"""What a probe is given: one model at one step, and the material that stays the same for the whole run."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from folscope.model import hf
from folscope.model.gpt import GPT
from folscope.probes.predictors import Ours, Predictor, Theirs
from folscope.probes.scoring import Scorer
from folscope.store.corpus import Corpus
from folscope.store.evalset import EvalSet, Example
from folscope.store.records import Record
from folscope.store.shards import TokenStream
from folscope.text.alignment import encode
from folscope.text.tokenizer import Codec

T = TypeVar("T")


@dataclass
class Material:
    """`training` has the streams that the model trained on, where they are known."""

    codec: Codec
    corpus: Corpus | None = None
    statements: EvalSet | None = None
    trained_tokens: Sequence[int] | None = None
    training: Sequence[TokenStream] = ()
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def set_names(self) -> list[str]:
        return (self.corpus.set_names if self.corpus else []) + ([self.statements.name] if self.statements else [])

    def examples(self, name: str) -> list[Example]:
        if self.statements and name == self.statements.name:
            return self.statements.examples
        assert self.corpus is not None
        corpus = self.corpus
        return self.once(("set", name), lambda: corpus.eval_set(name).examples)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


@dataclass
class Subject:
    """`model` is a `GPT`, or a model of `transformers`."""

    model: Any
    step: int
    material: Material

    @cached_property
    def predictor(self) -> Predictor:
        return Ours(self.model) if isinstance(self.model, GPT) else Theirs(self.model)

    @cached_property
    def gpt(self) -> GPT:
        return self.model if isinstance(self.model, GPT) else hf.from_hf(self.model)

    def token_losses(self, texts: Sequence[str]) -> list[np.ndarray]:
        """The loss of each token of each text, in nats."""
        encoded = encode(self.material.codec, texts)
        losses = -Scorer(encoded, self.material.codec.end, self.predictor).read(self.predictor)[:, 0]
        return np.split(losses, encoded.bounds[1:-1])


Measure = Callable[[Subject], Iterable[Record]]


def measured(measure: Callable[[Subject], Iterable[T]], subject: Subject) -> list[T]:
    """Without gradients or dropout. Whatever a probe draws, the random state is put back."""
    device = subject.predictor.device
    subject.model.eval()
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        return list(measure(subject))
