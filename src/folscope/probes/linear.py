"""Linear probes for the task's labels at each layer, with three controls and a verdict.

A model may have memorised its trained problems, so a probe is scored on new problems only. It is fitted on trained
problems and on a quarter of the new ones, which may come from another distribution.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from folscope.data.definition import Task
from folscope.data.exam import stored_problems
from folscope.data.inspection import labelled_steps
from folscope.data.lookup import known_tasks
from folscope.data.tokenizer import ANSWER
from folscope.errors import InputError
from folscope.model.models import architecture_of, initialised
from folscope.probes.interface import Probe
from folscope.probes.representations import activations_at, residual_names
from folscope.probes.subject import ProbeInputs, Subject
from folscope.progress import say
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec, share_metric
from folscope.store.records import Record

_SMALLEST_VARIANCE = 1e-9  # of the largest. Below it, float32 activations hold only rounding
_MOST_ITERATIONS = 1000
_MOST_TOKENS = 2000  # to fit on, and as many to score on
_FEWEST_FORMS = 5  # on each side of the split, for a value to be a class
_FITTED_ONE_IN = 4  # of the new problems
MARGIN, STANDARD_ERRORS = 0.1, 2


class Score(NamedTuple):
    """Balanced accuracy, which is the mean of the classes' recalls. Its standard error is clustered by form."""

    value: float
    stderr: float


def whitened(features: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    """Whiten features, so that one counts however small it is, as those of an untrained model are."""
    centred = features - features[is_fitted].mean(0, dtype=float)  # [token, feature]
    variances, axes = np.linalg.eigh(centred[is_fitted].T @ centred[is_fitted] / is_fitted.sum())
    kept = variances > _SMALLEST_VARIANCE * variances.max()
    return np.asarray(centred @ (axes[:, kept] / np.sqrt(variances[kept])))


def held_out_score(features: Any, classes: np.ndarray, is_fitted: np.ndarray, forms: np.ndarray) -> Score:
    """Fit a classifier on some of the features [token, feature], and score it on the others."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and most runs fit no probe

    classifier = LogisticRegression(class_weight="balanced", max_iter=_MOST_ITERATIONS)
    predicted = classifier.fit(features[is_fitted], classes[is_fitted]).predict(features[~is_fitted])
    classes, forms = classes[~is_fitted], forms[~is_fitted]
    is_right, shares = predicted == classes, _balancing(classes)
    recalls = np.bincount(classes, is_right) / np.bincount(classes).clip(1)
    by_form = np.bincount(forms, shares * (is_right - recalls[classes]))
    return Score(float(shares @ is_right), float(np.linalg.norm(by_form)))


def _balancing(classes: np.ndarray) -> np.ndarray:
    """Weigh the tokens so that they sum to 1, and each class has an equal part."""
    counts = np.bincount(classes)
    return np.asarray(1 / (counts[classes] * np.count_nonzero(counts)))


class LabelledTokens(NamedTuple):
    """The tokens that have one label. Each array has an entry for each token."""

    name: str
    places: list[tuple[str, int]]  # a text, and a position in it, counted from end-of-text
    classes: np.ndarray
    forms: np.ndarray
    is_fitted: np.ndarray

    def token_and_position(self) -> sparse.csr_array:
        """Return [token, feature]: one-hot codes of the token, of its position, and of both together."""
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


class Decoding(NamedTuple):
    """How well a label is read from each of some sites. A control has its best score over its sites."""

    label: LabelledTokens
    scores: list[Score]
    controls: dict[str, Score]

    def is_evidence(self, score: Score) -> bool:
        """Say whether a score beats each control by the margin. None can where a control is near 100%."""
        return all(
            score.value - control.value - STANDARD_ERRORS * math.hypot(score.stderr, control.stderr) >= MARGIN
            for control in self.controls.values()
        )


def labels_of(inputs: ProbeInputs) -> list[LabelledTokens]:
    """Return the labelled tokens of every task whose code is at hand. They are found once for a run."""
    tasks = known_tasks(inputs.corpus, inputs.tasks)
    return inputs.once("labels", lambda: [label for task in tasks for label in labelled_tokens(inputs, task)])


def decodings(subject: Subject, labels: Sequence[LabelledTokens], names: Sequence[str]) -> Iterator[Decoding]:
    """Decode each label from each named activation. One that is split by head is a site for each head."""
    key = ("controls", *(label.name for label in labels))
    fixed_controls = subject.inputs.once(key, lambda: list(_fixed_controls(subject, labels)))
    for label, sites, controls in zip(labels, _features(subject, labels, names), fixed_controls, strict=True):
        shuffled = label._replace(classes=np.random.default_rng(0).permutation(label.classes))
        controls = controls | {"shuffled labels": max(_score(site, shuffled) for site in sites)}
        yield Decoding(label, [_score(site, label) for site in sites], controls)


def _fixed_controls(subject: Subject, labels: Sequence[LabelledTokens]) -> Iterator[dict[str, Score]]:
    fresh = initialised(architecture_of(subject.named_model), seed=0)
    untrained = replace(subject, model=fresh.to(subject.backend.device).eval())
    for label, sites in zip(labels, _features(untrained, labels, residual_names(subject)), strict=True):
        yield {
            "untrained model": max(_score(site, label) for site in sites),
            "token and position": _score(label.token_and_position(), label),
        }


def _features(subject: Subject, labels: Sequence[LabelledTokens], names: Sequence[str]) -> Iterator[list[np.ndarray]]:
    """Yield each label's features [token, feature] at each site."""
    activations = activations_at(subject, [place for label in labels for place in label.places], names)
    sites = [site for one in activations for site in (one.swapaxes(0, 1) if one.ndim == 3 else [one])]
    start = 0
    for label in labels:
        yield [whitened(site[start : start + len(label.places)], label.is_fitted) for site in sites]
        start += len(label.places)


def _score(features: object, label: LabelledTokens) -> Score:
    return held_out_score(features, label.classes, label.is_fitted, label.forms)


def measure(subject: Subject) -> Iterator[Record]:
    if not (labels := labels_of(subject.inputs)):
        raise InputError("No task has a label to decode. Give yours the option `labels` of folscope.task.")
    for decoding in decodings(subject, labels, residual_names(subject)):
        name, tested = decoding.label.name, int((~decoding.label.is_fitted).sum())
        for layer, score in enumerate(decoding.scores):
            yield Record("decoded", score.value, name, layer=layer, stderr=score.stderr, n=tested)
            yield Record("evidence", float(decoding.is_evidence(score)), name, layer=layer)
        yield Record("decoded", 1 / (1 + decoding.label.classes.max()), name, symbol="chance")
        for control, score in decoding.controls.items():
            yield Record("decoded", score.value, name, symbol=control, stderr=score.stderr, n=tested)
        for row, score in {"best layer": max(decoding.scores), **decoding.controls}.items():
            yield Record(row.replace(" ", "_"), score.value, symbol=name, stderr=score.stderr, n=tested)
        yield Record("any_evidence", float(any(map(decoding.is_evidence, decoding.scores))), symbol=name)


_PANELS = {
    "best_layer": "the best layer",
    "untrained_model": "control: untrained model",
    "token_and_position": "control: token and position",
    "shuffled_labels": "control: shuffled labels",
    "any_evidence": "1: evidence, 0: not evidence",
}
_FIGURE = FigureSpec(
    "linear-probes",
    "Linear probes and their controls",
    "Accuracy on new problems, which neither the model was trained on nor the probe fitted on. It is evidence only if "
    f"it beats each control by {MARGIN:.0%} of the scale, plus {STANDARD_ERRORS} standard errors.",
    [PanelSpec(title, parts_of=[f"linear/{metric}"]) for metric, title in _PANELS.items()],
    "balanced accuracy",
    columns=len(_PANELS),
    heat=True,
    limits=(0, 1),
)
_DECLARATION = Declaration(
    {"decoded": share_metric("balanced accuracy"), "evidence": Metric(label="evidence in any layer", combine="max")},
    analysed="named",
    main_curves=[],
    sections=[
        SectionSpec("What can be decoded?", "That a label can be read does not show that it is used.", [_FIGURE])
    ],
)
PROBE = Probe("linear", measure, declaration=_DECLARATION, needs="corpus", reads_labels=True, plain=True, version=2)
