"""The tokens that have a label, split by form into those that a linear probe is fitted on and scored on.

A model may have memorised its trained problems, so a probe is scored on new problems only. It is fitted on trained
problems and on a quarter of the new ones, which may come from another distribution.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from folscope.data.definition import Task
from folscope.data.exam import stored_problems
from folscope.data.inspection import labelled_steps
from folscope.data.tokenizer import ANSWER
from folscope.probes.subject import ProbeInputs
from folscope.progress import say

_MOST_TOKENS = 2000  # to fit on, and as many to score on
_FEWEST_FORMS = 5  # on each side of the split, for a value to be a class
_FITTED_ONE_IN = 4  # of the new problems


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


def labelled_tokens(inputs: ProbeInputs, task: Task) -> Iterator[LabelledTokens]:
    """Yield the tokens of each of a task's labels. A label with too few examples is left out, with a warning."""
    assert inputs.corpus is not None
    steps = list(labelled_steps(inputs.corpus, task))
    if not steps:
        return
    new_forms = [problem.form for problem in stored_problems(inputs.corpus, "test")]
    scored_forms = set(new_forms) - set(new_forms[::_FITTED_ONE_IN])
    trained = _trained_prompts(inputs, [step.prompt for step in steps if step.form in scored_forms])
    steps = [step for step in steps if step.prompt not in trained]
    forms = pd.factorize(pd.Series([step.form for step in steps]))[0]
    for label in dict.fromkeys(label for step in steps for label in step.labels):
        name = f"{task.name}/{label}"
        rows = [
            (f"{step.prompt} {ANSWER}", position, str(value), form, step.form not in scored_forms)
            for step, form in zip(steps, forms, strict=True)
            for position, value in enumerate(step.labels.get(label, ()), 1)
            if value is not None
        ]
        table = pd.DataFrame(rows, columns=["text", "position", "value", "form", "is_fitted"])
        table = table.sample(frac=1, random_state=0).groupby("is_fitted").head(_MOST_TOKENS)
        is_common = table.groupby(["value", "is_fitted"]).form.nunique().ge(_FEWEST_FORMS).groupby("value").sum() == 2
        if is_common.sum() < 2:
            say(
                f'Warning: the label "{name}" is left out: under two of its values come in enough new problems. '
                "More problems.tests may help."
            )
            continue
        table = table[table.value.map(is_common)]
        places = list(zip(table.text, table.position, strict=True))
        classes = pd.factorize(table.value)[0]
        yield LabelledTokens(name, places, classes, table.form.to_numpy(), table.is_fitted.to_numpy())


def _trained_prompts(inputs: ProbeInputs, prompts: Sequence[str]) -> set[str]:
    """Return the prompts that occur in the training data, as a later step of a new problem may."""
    by_ids = {tuple(ids): prompt for ids, prompt in zip(inputs.codec.encode(prompts), prompts, strict=True)}
    trained: set[str] = set()
    for shard in (shard for stream in inputs.training for shard in stream):
        ends = np.flatnonzero(shard.tokens == inputs.codec.answer)  # [prompt]
        starts = shard.starts[np.searchsorted(shard.starts, ends, side="right") - 1]  # [prompt]
        stored = (tuple(shard.tokens[start:end].tolist()) for start, end in zip(starts, ends, strict=True))
        trained.update(by_ids[ids] for ids in stored if ids in by_ids)
    return trained
