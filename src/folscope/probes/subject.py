"""What a probe is given: one model at one step, and the inputs that stay the same for the whole run."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from folscope.data.alignment import encode
from folscope.data.corpus_kinds import CorpusKind, exam_of, kind_of_corpus
from folscope.data.exam import Exam
from folscope.data.tokenizer import Codec
from folscope.errors import InputError, NotApplicable
from folscope.inference.scoring import Scorer
from folscope.model.backends.backend import Backend
from folscope.model.backends.choice import plain_backend
from folscope.model.hooks import Hook, activations, hooked
from folscope.model.models import is_ours
from folscope.probes.heads import Heads, OurHeads, heads_of
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import EvalSet, Family, SetDescription, TextExample
from folscope.store.sections import suggestion
from folscope.store.shards import TokenStream

T = TypeVar("T")


class Batch(NamedTuple):
    """Training rows, each [row, time]. A target that training does not score is negative."""

    inputs: torch.Tensor
    targets: torch.Tensor
    position_ids: torch.Tensor | None  # of each input in its own example, if examples do not see each other


@dataclass
class ProbeInputs:
    """All that probes read and that stays the same for a run. `training` has its streams, if they are known."""

    codec: Codec
    corpus: Corpus | None = None
    statements: EvalSet | None = None
    trained_tokens: Sequence[int] | None = None
    training: Sequence[TokenStream] = ()
    cpu_bf16: bool = False  # whether the built-in probes run the model in bf16, where it is on a CPU
    backend_choice: str = "auto"  # as in `train.backend`
    tries: int = 16  # as in `probes.tries`
    final_step: int = 0  # of the run's plan. Details that cost much, such as counter-examples, are found only there
    make_exam: Callable[[], Exam] | None = None  # by default the corpus's, with no set `seen`
    make_batches: Callable[[], Any] | None = None  # the run's training data, by step
    final_model: Callable[[], nn.Module | None] = lambda: None  # that of `final_step`, once training has come so far
    tasks: Sequence[Any] = ()  # those that the user has named, whose code may be run
    add_statements: Callable[[Exam | None], Exam] | None = None  # to an exam, as problems
    shuffled: Sequence[TokenStream] = ()  # those of `training` whose tokens are in random order
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def sets(self) -> dict[str, SetDescription]:
        sets = dict(self.corpus.sets) if self.corpus else {}
        if self.statements:
            sets[self.statements.name] = self.statements.description
        return sets

    def sets_of(self, family: Family) -> list[str]:
        return [name for name, description in self.sets.items() if description.family == family]

    @property
    def kind(self) -> CorpusKind:
        assert self.corpus is not None
        return kind_of_corpus(self.corpus)

    @property
    def main_set(self) -> str:
        return self.kind.main_set if self.corpus else "statements"

    @cached_property
    def exam(self) -> Exam:
        exam = None
        if self.corpus:
            exam = self.make_exam() if self.make_exam else exam_of(self.corpus, self.tasks)
        if self.add_statements and not (self.corpus and self.kind.has_prompts):
            exam = self.add_statements(exam)
        assert exam is not None
        return exam

    def examples(self, name: str) -> list[TextExample]:
        if name not in self.sets:
            raise InputError(f'there is no test set "{name}". {suggestion(name, self.sets)}')
        if self.statements and name == self.statements.name:
            return self.statements.examples
        corpus = self.corpus
        assert corpus is not None
        return self.once(("set", name), lambda: corpus.eval_set(name).examples)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave the first time that it was asked for under this key."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


@dataclass
class Subject:
    """What a probe is called with: `model` is the network after `step` updates.

    The model is a copy, so a probe may do anything to it. A run's maps ids [batch, time] to logits; someone else's is
    a model of `transformers`.
    """

    model: Any
    step: int
    inputs: ProbeInputs
    wrap: Callable[[Any], Backend] = plain_backend

    @cached_property
    def backend(self) -> Backend:
        return self.wrap(self.model)

    @cached_property
    def heads(self) -> Heads:
        return heads_of(self.model)

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer."""
        return Tokenizer.from_str(self.inputs.codec.tokenizer.to_str())

    def texts(self, test_set: str | None = None) -> list[str]:
        """Return a test set's examples: by default `test` for a task, and `validation` for the study's corpus."""
        return [example.text for example in self.inputs.examples(test_set or self.inputs.main_set)]

    def activations(
        self, texts: Sequence[str], names: str | Sequence[str], hooks: Mapping[str, Hook] | None = None
    ) -> dict[str, torch.Tensor]:
        """Return activations by TransformerLens's names, such as "blocks.0.hook_resid_post".

        Each is [text, position, …], and a pattern is [text, head, query, key]. Position 0 is end-of-text, and shorter
        texts are padded on the right with it. `hooks` has functions by the same names. Each gets that activation, and
        returns its replacement or None.
        """
        model, ids = self._named_model_and_ids(texts)
        with hooked(model, hooks or {}):
            return activations(model, ids, [names] if isinstance(names, str) else names)

    def logits(self, texts: Sequence[str], hooks: Mapping[str, Hook] | None = None) -> torch.Tensor:
        """Return the logits [text, position, vocabulary], with positions and `hooks` as in `activations`."""
        model, ids = self._named_model_and_ids(texts)
        with hooked(model, hooks or {}):
            return model(ids)

    @property
    def named_model(self) -> nn.Module:
        """The model whose points have names: a run's own, or our copy of GPT-2 or GPT-NeoX."""
        if is_ours(self.model):
            return self.model
        if not isinstance(self.heads, OurHeads):
            raise InputError("Named activations need a run's model, GPT-2 or GPT-NeoX.")
        return self.heads.model

    def _named_model_and_ids(self, texts: Sequence[str]) -> tuple[nn.Module, torch.Tensor]:
        codec = self.inputs.codec
        rows = [_ids_of(text, codec, self.backend.context)[0] for text in _as_list(texts)]
        ids = pad_sequence(rows, batch_first=True, padding_value=codec.end).to(self.backend.device)
        return self.named_model, ids

    def training_batches(self, count: int, tokens: int | None = None) -> list[Batch]:
        """Return batches from evenly spaced steps of the run's plan, the same whatever this subject's step.

        With `tokens`, each keeps only as many random rows as hold that many, and at least one.
        """
        if self.inputs.make_batches is None:
            raise InputError("Training batches need one of folscope's runs, with the corpus that it trained on.")
        plan = self.inputs.once("training batches", self.inputs.make_batches)
        as_tensor = partial(torch.as_tensor, device=self.backend.device)
        batches, rng = [], np.random.default_rng(0)
        for step in rng.permutation(np.linspace(1, self.inputs.final_step, count).round().astype(int)).tolist():
            if not (rows := [row for row in plan.rows(step) if row.pieces]):  # attempts change as the model does
                continue
            kept = rng.permutation(len(rows))[: tokens and max(1, tokens // self.backend.trained_context)]
            inputs, targets, position_ids, _ = plan.laid_out([rows[row] for row in sorted(kept)])
            positions = None if position_ids is None else as_tensor(position_ids)
            batches.append(Batch(as_tensor(inputs), as_tensor(targets), positions))
        if not batches:
            raise NotApplicable("it needs batches that stay the same, and this run trains on its own attempts")
        return [batches[number % len(batches)] for number in range(count)]

    def token_losses(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return the loss of each token of each text, in nats. A text is read alone, after the start token."""
        encoded = encode(self.inputs.codec, _as_list(texts))
        losses = Scorer(encoded, self.inputs.codec.start, self.backend).losses(self.backend)
        return np.split(losses, encoded.bounds[1:-1])

    def attention(self, text: str) -> torch.Tensor:
        """Return the attention patterns [layer, head, query, key] on a text. Position 0 is end-of-text."""
        ids = _ids_of(text, self.inputs.codec, self.backend.context).to(self.backend.device)
        return torch.stack([layer.attention[0] for layer in self.heads.attend(ids)]).float()

    def loss(self, texts: Sequence[str] | Batch) -> torch.Tensor:
        """Return the mean loss of the texts' tokens, or a training batch's, as a tensor.

        In a probe that asks for gradients, it has first and second derivatives.
        """
        if isinstance(texts, Batch):
            return Backend(self.model).loss(*texts) / (texts.targets >= 0).sum()
        encoded = encode(self.inputs.codec, _as_list(texts))
        return -Scorer(encoded, self.inputs.codec.start, self.backend).log_probabilities(self.backend).mean()


def _ids_of(text: str, codec: Codec, context: int) -> torch.Tensor:
    ids = [codec.start, *codec.encode([text])[0]]
    if len(ids) > context:
        raise InputError(f"The text takes {len(ids):,} positions, and the context holds {context:,}.")
    return torch.tensor([ids])


def _as_list(texts: Sequence[str]) -> list[str]:
    listed = list(texts)
    if isinstance(texts, str) or not any(listed):
        raise InputError("give a list of texts, not one text or none")
    return listed
