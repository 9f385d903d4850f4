"""Activations at chosen tokens, and two measures of them: effective rank, and similarity to the last step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from scipy import stats

from folscope.errors import InputError, NotApplicable
from folscope.model.hooks import layer_points
from folscope.probes.interface import Probe
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record

_TEXTS_AT_ONCE, _TEST_TEXTS = 32, 128


def residual_names(subject: Subject) -> list[str]:
    """Name the residual stream after each layer, or what stands for it in a factory's model."""
    if names := layer_points(subject.named_model):
        return names
    raise NotApplicable("no module of the model stands for a layer. Name some in model.points")


def activations_at(subject: Subject, places: Sequence[tuple[str, int]], names: Sequence[str]) -> list[np.ndarray]:
    """Return each named activation at the places, which are texts with a position: [place, …]."""
    texts = sorted({text for text, _ in places}, key=lambda text: (len(text), text))
    number_of = {text: number for number, text in enumerate(texts)}
    order = sorted(range(len(places)), key=lambda place: number_of[places[place][0]])
    parts = []
    for batch, members in groupby(order, lambda place: number_of[places[place][0]] // _TEXTS_AT_ONCE):
        chosen = [places[place] for place in members]
        rows, positions = [number_of[text] % _TEXTS_AT_ONCE for text, _ in chosen], [at for _, at in chosen]
        kept = subject.activations(texts[batch * _TEXTS_AT_ONCE :][:_TEXTS_AT_ONCE], names)
        for name in names:
            if name not in kept or kept[name].dim() < 3 or kept[name].shape[1] <= max(positions):
                raise NotApplicable(f'"{name}" gives no [batch, time, features]. Name other modules in model.points')
        parts.append([kept[name][rows, positions].float().cpu() for name in names])
    return [torch.cat(of_name).numpy()[np.argsort(order)] for of_name in zip(*parts, strict=True)]


def centred_residuals(subject: Subject) -> list[np.ndarray]:
    """Return what leaves each layer on the main test set, less its mean: [token, width]."""
    texts = subject.texts()
    lengths = map(len, subject.inputs.codec.encode(texts))
    fitting = [(text, length) for text, length in zip(texts, lengths, strict=True) if length < subject.backend.context]
    chosen = fitting[:: 1 + (len(fitting) - 1) // _TEST_TEXTS]
    places = [(text, position) for text, length in chosen for position in range(1, 1 + length)]
    return [layer - layer.mean(0, dtype=float) for layer in activations_at(subject, places, residual_names(subject))]


def linear_cka(x: np.ndarray, y: np.ndarray) -> float:
    """Return the linear CKA (Kornblith et al. 2019) of two centred matrices, each [token, width]."""
    return float(np.linalg.norm(x.T @ y) ** 2 / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


def _measure_cka(subject: Subject) -> Iterator[Record]:
    def at_the_end() -> list[np.ndarray]:
        if (model := subject.inputs.final_model()) is None:
            raise InputError('The probe "cka" needs the last step of a run\'s schedule. Measure it after training.')
        return centred_residuals(replace(subject, model=model.to(subject.backend.device)))

    final = subject.inputs.once("final residuals", at_the_end)
    for layer, residuals in enumerate(centred_residuals(subject)):
        yield Record("similarity", linear_cka(residuals, final[layer]), layer=layer, n=len(residuals))


_CKA_FIGURE = FigureSpec(
    "cka",
    "Similarity to the last step",
    "Linear CKA of the residual stream after each layer, over the tokens of test examples. It ends at 1 by definition.",
    [PanelSpec("residual stream", parts_of=["cka/similarity"], by="layer")],
    "CKA",
)
_CKA_DECLARATION = Declaration(
    {"similarity": Metric(label="similarity to the last step", unit="CKA")},
    analysed="named",
    main_curves=[],
    sections=[SectionSpec("When do representations settle?", figures=[_CKA_FIGURE])],
)
CKA = Probe("cka", _measure_cka, declaration=_CKA_DECLARATION, needs="statements", plain=True)


def effective_rank(matrix: np.ndarray) -> float:
    """Return the exponential of the entropy of the scaled singular values (Roy and Vetterli 2007)."""
    return float(np.exp(stats.entropy(np.linalg.svd(matrix, compute_uv=False))))


def _measure_rank(subject: Subject) -> Iterator[Record]:
    for layer, residuals in enumerate(centred_residuals(subject)):
        yield Record("effective_rank", effective_rank(residuals), layer=layer, n=len(residuals))


_RANK_FIGURE = FigureSpec(
    "effective-rank",
    "Effective rank",
    "Of the centred residual stream after each layer, over the tokens of test examples. It is at most the width.",
    [PanelSpec("residual stream", parts_of=["rank/effective_rank"], by="layer")],
    "dimensions",
)
_RANK_DECLARATION = Declaration(
    {"effective_rank": Metric(label="effective rank", unit="dimensions")},
    main_curves=[],
    sections=[SectionSpec("How many dimensions are used?", figures=[_RANK_FIGURE])],
)
RANK = Probe("rank", _measure_rank, declaration=_RANK_DECLARATION, needs="statements", plain=True)
