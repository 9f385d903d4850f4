"""Linear probes for the task's labels at each layer, with three controls and a verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from folscope.data.inspection import known_tasks
from folscope.errors import InputError
from folscope.probes.interface import Probe
from folscope.probes.labelled_tokens import LabelledTokens, labelled_tokens
from folscope.probes.logistic import Score, held_out_score, whitened
from folscope.probes.subject import ProbeInputs, Subject
from folscope.probes.token_activations import activations_at, residual_names
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec, share_metric
from folscope.store.records import Record

MARGIN, STANDARD_ERRORS = 0.1, 2


class Decoding(NamedTuple):
    """How well a label is read from each of some sites. A control has its best score over its sites."""

    label: LabelledTokens
    scores: list[Score]
    controls: dict[str, Score]

    def is_evidence(self, score: Score) -> bool:
        """Whether it beats each control by the margin. Nothing can, where a control is within the margin of 100%."""
        return all(
            score.value - control.value - STANDARD_ERRORS * math.hypot(score.stderr, control.stderr) >= MARGIN
            for control in self.controls.values()
        )


def labels_of(inputs: ProbeInputs) -> list[LabelledTokens]:
    """Return the labelled tokens of every task whose code is at hand. They are found once for a run."""
    tasks = known_tasks(inputs.corpus, inputs.tasks)
    return inputs.once("labels", lambda: [label for task in tasks for label in labelled_tokens(inputs, task)])


def decodings(subject: Subject, labels: Sequence[LabelledTokens], names: Sequence[str]) -> Iterator[Decoding]:
    """For each label. Each name is one site, but an activation that is split by head is a site for each head."""
    key = ("controls", *(label.name for label in labels))
    fixed_controls = subject.material.once(key, lambda: list(_fixed_controls(subject, labels)))
    for label, sites, controls in zip(labels, _features(subject, labels, names), fixed_controls, strict=True):
        shuffled = label._replace(classes=np.random.default_rng(0).permutation(label.classes))
        controls = controls | {"shuffled labels": max(_score(site, shuffled) for site in sites)}
        yield Decoding(label, [_score(site, label) for site in sites], controls)


def _fixed_controls(subject: Subject, labels: Sequence[LabelledTokens]) -> Iterator[dict[str, Score]]:
    untrained = replace(subject, model=subject.heads.untrained(seed=0).model)
    for label, sites in zip(labels, _features(untrained, labels, residual_names(subject)), strict=True):
        yield {
            "untrained model": max(_score(site, label) for site in sites),
            "token and position": _score(label.token_and_position(), label),
        }


def _features(subject: Subject, labels: Sequence[LabelledTokens], names: Sequence[str]) -> Iterator[list[np.ndarray]]:
    """For each label and site, [token, feature]."""
    activations = activations_at(subject, [place for label in labels for place in label.places], names)
    sites = [site for one in activations for site in (one.swapaxes(0, 1) if one.ndim == 3 else [one])]
    start = 0
    for label in labels:
        yield [whitened(site[start : start + len(label.places)], label.is_fitted) for site in sites]
        start += len(label.places)


def _score(features: object, label: LabelledTokens) -> Score:
    return held_out_score(features, label.classes, label.is_fitted, label.forms)


def measure(subject: Subject) -> Iterator[Record]:
    if not (labels := labels_of(subject.material)):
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
PROBE = Probe("linear", measure, declaration=_DECLARATION, needs="corpus", reads_labels=True, plain=True)
