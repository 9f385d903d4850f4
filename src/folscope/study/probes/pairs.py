"""The one forced choice: how often a valid statement is more probable than its invalid twin. A tie counts a half.

A minimal pair is one such choice. A contrast is two that swap conclusions, so that only a model which reads the
premises can score over a half.
"""

from collections.abc import Callable, Iterator

import numpy as np

from folscope.probes.interface import Probe
from folscope.probes.loss import EncodedSet, encoded_set, trigram
from folscope.probes.means import example_means
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, PanelSpec, SectionSpec, share_metric
from folscope.store.records import Record

_TIE = 1e-9
_CHOICES = {"pairs": 1, "contrasts": 2}  # that make one test item, by the family of the set


def measure(subject: Subject) -> Iterator[Record]:
    return _wins("accuracy", subject, lambda test_set: test_set.scorer.losses(subject.backend))


def baseline(subject: Subject) -> Iterator[Record]:
    if model := trigram(subject.inputs):
        yield from _wins("trigram_accuracy", subject, lambda test_set: model.losses(test_set.encoded))


def _wins(metric: str, subject: Subject, losses_of: Callable[[EncodedSet], np.ndarray]) -> Iterator[Record]:
    for name, about in subject.inputs.sets.items():
        if choices := _CHOICES.get(about.family):
            test_set = encoded_set(subject, name)
            losses = losses_of(test_set)  # [token]
            if test_set.in_conclusion.any():  # twins share their premises
                losses = losses * test_set.in_conclusion
            valid, invalid = test_set.per_example(losses).reshape(-1, 2).T
            wins = np.where(abs(valid - invalid) < _TIE, 0.5, valid < invalid).reshape(-1, choices).mean(1)  # [item]
            edited = test_set.examples[1 :: 2 * choices]
            rules, edits = [example.rule for example in edited], [example.edit for example in edited]
            yield from example_means(metric, wins, name, rule=rules, symbol=edits)


def _figure(family: str, title: str, caption: str) -> FigureSpec:
    curves = {"trained rules": f"{family}/accuracy", "held-out rules": f"{family}-held-out/accuracy"}
    panels = [PanelSpec(rules, {"all": name}, [name]) for rules, name in curves.items()]
    return FigureSpec(family, title, caption, panels, "accuracy")


_FIGURES = [
    _figure("contrasts", "Contrasts", "Two valid statements swap conclusions, so ignoring the premises scores 50%."),
    _figure(
        "pairs",
        "Minimal pairs",
        "Edits come in opposite pairs, so a surface cue such as length wins one kind and loses the other.",
    ),
]
_DECLARATION = Declaration(
    {"accuracy": share_metric("forced-choice accuracy", chance=0.5, trigram="trigram_accuracy")},
    analysed="overall",
    main_curves=[],
    scores=[f"{family}{rules}/accuracy" for family in _CHOICES for rules in ("", "-held-out")],
    sections=[
        SectionSpec("Forced choice", "How often a valid statement is more probable than its invalid twin.", _FIGURES)
    ],
)
PROBE = Probe("pairs", measure, baseline, _DECLARATION, needs="corpus")
