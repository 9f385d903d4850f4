"""How many directions the residual stream uses (Roy and Vetterli 2007)."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from folscope.probes.interface import Probe
from folscope.probes.subject import Subject
from folscope.probes.token_activations import centred_residuals
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record


def effective_rank(matrix: np.ndarray) -> float:
    """The exponential of the entropy of the singular values, scaled to sum to 1."""
    return float(np.exp(stats.entropy(np.linalg.svd(matrix, compute_uv=False))))


def measure(subject: Subject) -> Iterator[Record]:
    for layer, residuals in enumerate(centred_residuals(subject)):
        yield Record("effective_rank", effective_rank(residuals), layer=layer, n=len(residuals))


_FIGURE = FigureSpec(
    "effective-rank",
    "Effective rank",
    "Of the centred residual stream after each layer, over the tokens of test examples. It is at most the width.",
    [PanelSpec("residual stream", parts_of=["rank/effective_rank"], by="layer")],
    "dimensions",
)
_DECLARATION = Declaration(
    {"effective_rank": Metric(label="effective rank", unit="dimensions")},
    main_curves=[],
    sections=[SectionSpec("How many dimensions are used?", figures=[_FIGURE])],
)
PROBE = Probe("rank", measure, declaration=_DECLARATION, needs="statements", plain=True)
