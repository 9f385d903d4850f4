"""The model writes each conclusion, the prover judges it, and every completion is kept."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from folscope.logic.judging import CORRECT, KINDS, Judgement, judge
from folscope.probes.generation import completed
from folscope.probes.loss import EncodedSet, encoded_set
from folscope.probes.means import Means, example_means
from folscope.probes.subject import Subject
from folscope.store.records import Details, Record

_AT_ONCE = 96
_COLUMNS = pa.schema(
    {"step": pa.int64()}
    | dict.fromkeys(["set", "rule", "prompt", "completion", "reference", *Judgement._fields], pa.string())
)


def _texts(subject: Subject, test_set: EncodedSet) -> dict[int, str]:
    """For each example that fits in the context, with its end-of-text. Like lengths go together."""
    lengths = test_set.encoded.lengths
    fitting = np.flatnonzero(lengths < subject.predictor.context)
    numbers = fitting[np.argsort(lengths[fitting], kind="stable")].tolist()
    texts = []
    for first in range(0, len(numbers), _AT_ONCE):
        texts += completed(subject, test_set, numbers[first : first + _AT_ONCE])
    return dict(zip(numbers, texts, strict=True))


def measure(subject: Subject) -> Iterator[Record | Details]:
    for name in subject.material.sets_of("conclusions"):
        test_set = encoded_set(subject, name)
        texts = _texts(subject, test_set)
        rows = []
        for number, example in enumerate(test_set.examples):
            prompt = example.text[: example.prompt]
            judgement = (
                judge(prompt, texts[number], example.text) if number in texts else Judgement("too long", "unknown")
            )
            row = {"step": subject.step, "set": name, "rule": example.rule, "prompt": prompt}
            row["completion"] = texts.get(number, "")[example.prompt :].strip()
            row["reference"] = example.text[example.prompt :].strip()
            rows.append(row | judgement._asdict())
        yield Details("completions", name, pa.Table.from_pylist(rows, _COLUMNS))

        kinds = np.array([row["kind"] for row in rows])
        by_rule = {"rule": [row["rule"] for row in rows]} if test_set.description.by_rule else {}
        yield from example_means("correct", np.isin(kinds, CORRECT), name, **by_rule)
        overall = Means(np.arange(len(rows)))
        for kind in KINDS:
            yield from overall.records("share", (kinds == kind).astype(float), set=name, symbol=kind)
