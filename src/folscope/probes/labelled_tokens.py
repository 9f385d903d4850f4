"""The tokens that have a label, split by form into those that a linear probe is fitted on and tested on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from folscope.progress import say
from folscope.tasks.inspection import LabelledStep
from folscope.text.tokenizer import ANSWER

_MOST_TOKENS = 4000
_FEWEST_FORMS = 5  # in each half, for a value to be a class


class LabelledTokens(NamedTuple):
    """Each array has an entry for each token."""

    name: str
    places: list[tuple[str, int]]  # a text, and a position in it, counted from end-of-text
    classes: np.ndarray
    forms: np.ndarray
    is_fitted: np.ndarray

    def token_and_position(self) -> sparse.csr_array:
        """[token, feature]: one-hot codes of the token, of the position, and of the two together."""
        pairs = [(text.split()[position - 1], position) for text, position in self.places]
        codes = [pd.factorize(pd.Series(column))[0] for column in (*zip(*pairs, strict=True), pairs)]
        return sparse.hstack([sparse.eye_array(code.max() + 1, format="csr")[code] for code in codes], format="csr")


def labelled_tokens(task: str, steps: Sequence[LabelledStep]) -> Iterator[LabelledTokens]:
    forms = pd.factorize(pd.Series([step.form for step in steps]))[0]
    for label in dict.fromkeys(label for step in steps for label in step.labels):
        rows = [
            (f"{step.prompt} {ANSWER}", position, str(value), form, form % 2 == 0)
            for step, form in zip(steps, forms, strict=True)
            for position, value in enumerate(step.labels.get(label, ()), 1)
            if value is not None
        ]
        table = pd.DataFrame(rows, columns=["text", "position", "value", "form", "is_fitted"])
        table = table.sample(min(len(table), _MOST_TOKENS), random_state=0)
        is_common = table.groupby(["value", "is_fitted"]).form.nunique().ge(_FEWEST_FORMS).groupby("value").sum() == 2
        if is_common.sum() < 2:
            say(f'Warning: the label "{task}/{label}" is left out: under two of its values come in enough problems.')
            continue
        table = table[table.value.map(is_common)]
        places = list(zip(table.text, table.position, strict=True))
        classes = pd.factorize(table.value)[0]
        yield LabelledTokens(f"{task}/{label}", places, classes, table.form.to_numpy(), table.is_fitted.to_numpy())
