"""The model writes each conclusion, the prover judges it, and every completion is kept."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from folscope.logic.judging import CORRECT, KINDS, Judgement, judge
from folscope.probes.generation import completed
from folscope.probes.loss import encoded_set
from folscope.probes.means import Means, example_means
from folscope.probes.subject import Subject
from folscope.store.records import Details, Record

_AT_ONCE = 96
_COLUMNS = pa.schema(
    {"step": pa.int64()}
    | dict.fromkeys(["set", "rule", "prompt", "completion", "reference", *Judgement._fields], pa.string())
)


def measure(subject: Subject) -> Iterator[Record | Details]:
    for name in subject.material.sets_of("conclusions"):
        test_set = encoded_set(subject, name)
        fitting = np.flatnonzero(test_set.encoded.lengths < subject.predictor.context)  # with their end-of-text
        texts = completed(subject, test_set, fitting.tolist(), _AT_ONCE)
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
