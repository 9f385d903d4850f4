"""Each token's and each example's loss, as tables."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from folscope.model.gpt import GPT
from folscope.probes.interface import Probe
from folscope.probes.loss import EncodedSet, encoded_set
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, SectionSpec
from folscope.store.records import Details

_SHOWN, _CANDIDATES, _GOOD_LENGTH = 4, 9, 70
_ATTENDED = 40  # tokens


def _tables(subject: Subject, test_set: EncodedSet) -> Iterator[Details]:
    raw, normalised = test_set.losses(subject)
    encoded = test_set.encoded
    texts = [example.text for example in test_set.examples]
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
        "rule": pa.array([example.rule for example in test_set.examples], pa.string()),
        "text": texts,
        "tokens": encoded.lengths,
        "loss_per_statement": test_set.per_example(raw),
        "loss": test_set.per_example(raw) / encoded.lengths,
    }
    yield Details("tokens", test_set.name, pa.table(tokens))
    yield Details("examples", test_set.name, pa.table(examples))


def _short_statements(subject: Subject) -> EncodedSet:
    inputs = subject.inputs
    names = ["statements"] if inputs.statements else [name for name in ("by-rule", "held-out") if name in inputs.sets]
    chosen = []
    for name in names:
        candidates = inputs.examples(name)[:_CANDIDATES]
        chosen += sorted(candidates, key=lambda example: abs(len(example.text) - _GOOD_LENGTH))[: _SHOWN // len(names)]
    return EncodedSet("samples", chosen, subject)


def measure(subject: Subject) -> Iterator[Details]:
    """Keep a few statements for the report to show token by token: the user's, or else trained and held-out ones."""
    statements = subject.inputs.once("samples", lambda: _short_statements(subject))
    yield from _tables(subject, statements)
    if isinstance(subject.model, GPT) and all(block.has_attention for block in subject.model.layers):
        yield _attention(subject, statements)


def _attention(subject: Subject, statements: EncodedSet) -> Details:
    """Keep each head's attention on the start of the first statement, with a byte for each weight."""
    model, codec = subject.model, subject.inputs.codec
    ids = statements.encoded.ids[: statements.encoded.bounds[1]].tolist()[: min(_ATTENDED, model.config.context - 1)]
    text = statements.examples[0].text
    tokens = ["start", *(text[start:end] for start, end in statements.encoded.offsets[: len(ids)])]
    attended = subject.heads.attend(torch.tensor([[codec.start, *ids]], device=model.device))
    rows = [
        {"step": subject.step, "layer": layer, "head": head, "tokens": tokens, "weights": weights.tobytes()}
        for layer, (patterns, _) in enumerate(attended)
        for head, weights in enumerate((255 * patterns[0]).round().byte().cpu().numpy())  # [query, key]
    ]
    return Details("attention", statements.name, pa.Table.from_pylist(rows))


def of_every_set(subject: Subject) -> Iterator[Details]:
    """Keep the loss of every token and example of every set of texts."""
    for name in subject.inputs.sets_of("text"):
        yield from _tables(subject, encoded_set(subject, name))


PROBE = Probe(
    "samples",
    measure,
    declaration=Declaration(sections=[SectionSpec("Sample statements", details=["tokens", "attention"])]),
    needs="statements",
    details=("tokens", "examples", "attention"),
)
