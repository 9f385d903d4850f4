"""Activations at chosen tokens of many texts."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch

from folscope.probes.subject import Subject

_TEXTS_AT_ONCE, _TEST_TEXTS = 32, 128


def residual_names(subject: Subject) -> list[str]:
    return [f"blocks.{layer}.hook_resid_post" for layer in range(subject.heads.layers)]


def activations_at(subject: Subject, places: Sequence[tuple[str, int]], names: Sequence[str]) -> list[np.ndarray]:
    """For each name, [place, …]. A place is a text and a position. Texts of like length share a batch."""
    texts = sorted({text for text, _ in places}, key=lambda text: (len(text), text))
    number_of = {text: number for number, text in enumerate(texts)}
    order = sorted(range(len(places)), key=lambda place: number_of[places[place][0]])
    parts = []
    for batch, members in groupby(order, lambda place: number_of[places[place][0]] // _TEXTS_AT_ONCE):
        chosen = [places[place] for place in members]
        rows, positions = [number_of[text] % _TEXTS_AT_ONCE for text, _ in chosen], [at for _, at in chosen]
        kept = subject.activations(texts[batch * _TEXTS_AT_ONCE :][:_TEXTS_AT_ONCE], names)
        parts.append([kept[name][rows, positions].float().cpu() for name in names])
    return [torch.cat(of_name).numpy()[np.argsort(order)] for of_name in zip(*parts, strict=True)]


def centred_residuals(subject: Subject) -> list[np.ndarray]:
    """For each layer, [token, width]: what leaves it on the main test set, less the mean. End-of-text is left out."""
    texts = subject.texts()
    lengths = map(len, subject.material.codec.encode(texts))
    fitting = [
        (text, length) for text, length in zip(texts, lengths, strict=True) if length < subject.predictor.context
    ]
    chosen = fitting[:: 1 + (len(fitting) - 1) // _TEST_TEXTS]
    places = [(text, position) for text, length in chosen for position in range(1, 1 + length)]
    return [layer - layer.mean(0, dtype=float) for layer in activations_at(subject, places, residual_names(subject))]
