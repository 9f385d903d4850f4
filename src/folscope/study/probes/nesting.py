"""Whether the model closes exactly the brackets that are open, against one too few and one too many."""

import re
from collections.abc import Iterator

import numpy as np

from folscope.probes.interface import Probe
from folscope.probes.loss import EncodedSet
from folscope.probes.means import Means, example_means
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, PanelSpec, SectionSpec, share_metric
from folscope.store.evalset import TextExample
from folscope.store.records import Record
from folscope.study.corpus.mixture import rows_where
from folscope.study.corpus.schema import TRAIN

SET = "nesting"


def _candidates(subject: Subject) -> EncodedSet:
    texts = (text for example in subject.inputs.examples(SET) for text in (example.text, *example.alternatives))
    return EncodedSet(SET, [TextExample(subject.inputs.codec.as_prompt(text)) for text in texts], subject)


def measure(subject: Subject) -> Iterator[Record]:
    candidates = subject.inputs.once(SET, lambda: _candidates(subject))
    losses = candidates.per_example(candidates.scorer.losses(subject.backend))
    right = losses.reshape(-1, 3).argmin(1) == 0
    examples = subject.inputs.examples(SET)
    yield from example_means("accuracy", right, SET, symbol=[f"{example.depth} open" for example in examples])
    cells = [f"{example.depth} open, {example.variables} atoms" for example in examples]
    yield from Means(np.arange(len(right)), {"symbol": cells}).records("accuracy_by_length", right * 1.0, set=SET)


def baseline(subject: Subject) -> Iterator[Record]:
    """Record the most grouping brackets that any training schema closes at once."""
    corpus = subject.inputs.corpus
    assert corpus is not None
    texts = corpus.schemas["text"].take(rows_where(corpus.schemas, split=TRAIN)).to_pylist()
    runs = (len(closers) for text in texts for closers in re.findall(r"\)+", re.sub(r"\w\([^()]*\)", "", text)))
    yield Record("trained_depth", max(runs, default=0), SET)


_FIGURE = FigureSpec(
    "nesting",
    "Closing brackets",
    "Whether the model closes exactly as many brackets as are open. "
    "The record trained_depth has the most that training closes at once.",
    [PanelSpec("accuracy", parts_of=[f"{SET}/accuracy_by_length"])],
    "accuracy",
    heat=True,
    limits=(0, 1),
)
_DECLARATION = Declaration(
    {"accuracy": share_metric("accuracy of closing brackets")},
    analysed="overall",
    main_curves=[],
    sections=[SectionSpec("Nesting", figures=[_FIGURE])],
)
PROBE = Probe("nesting", measure, baseline, _DECLARATION, needs="corpus", family="nesting")
