"""How like its final form each layer's representation is, by linear CKA (Kornblith et al. 2019)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from folscope.errors import InputError
from folscope.probes.interface import Probe
from folscope.probes.subject import Subject
from folscope.probes.token_activations import centred_residuals
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record


def linear_cka(x: np.ndarray, y: np.ndarray) -> float:
    """Of two centred matrices, each [token, width]."""
    return float(np.linalg.norm(x.T @ y) ** 2 / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


def measure(subject: Subject) -> Iterator[Record]:
    def at_the_end() -> list[np.ndarray]:
        if (model := subject.material.final_model()) is None:
            raise InputError('The probe "cka" needs the last step of a run\'s schedule. Measure it after training.')
        return centred_residuals(replace(subject, model=model.to(subject.predictor.device)))

    final = subject.material.once("final residuals", at_the_end)
    for layer, residuals in enumerate(centred_residuals(subject)):
        yield Record("similarity", linear_cka(residuals, final[layer]), layer=layer, n=len(residuals))


_FIGURE = FigureSpec(
    "cka",
    "Similarity to the last step",
    "Linear CKA of the residual stream after each layer, over the tokens of test examples. It ends at 1 by definition.",
    [PanelSpec("residual stream", parts_of=["cka/similarity"], by="layer")],
    "CKA",
)
_DECLARATION = Declaration(
    {"similarity": Metric(label="similarity to the last step", unit="CKA")},
    analysed="named",
    main_curves=[],
    sections=[SectionSpec("When do representations settle?", figures=[_FIGURE])],
)
PROBE = Probe("cka", measure, declaration=_DECLARATION, needs="statements", plain=True)
