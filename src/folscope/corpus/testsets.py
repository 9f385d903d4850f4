"""The test sets that are drawn from the corpus's own schemas."""

from collections.abc import Iterator
from functools import cache
from random import Random

import numpy as np

from folscope.corpus.config import Sizes
from folscope.corpus.filling import Draw, Filler
from folscope.corpus.pairs import balanced_edits
from folscope.corpus.quotas import Quota, rows_where
from folscope.corpus.schema import COMPLEXITY, HARDER, HELD_OUT, NEW_SCHEMAS, PLACEHOLDER
from folscope.logic.marks import links, marks
from folscope.store.evalset import EvalSet, Example, Span

_HELD_OUT_FACTOR = 4  # there are few held-out rules, and the claims rest on them


def generated_sets(filler: Filler, quotas: list[Quota], sizes: Sizes, seed: int) -> Iterator[EvalSet]:
    rng = np.random.default_rng([seed, 2])
    quotas = [quota for quota in quotas if not filler.schemas["written"][quota.schemas[0]].as_py()]
    held_out = rows_where(filler.schemas, split=HELD_OUT)
    rules = filler.schemas["rule"].take(held_out).to_numpy()
    untrained = [Quota(rule, held_out[rules == rule], 0) for rule in dict.fromkeys(rules)]

    def as_in_training(count: int) -> np.ndarray:
        ends = np.cumsum([quota.examples for quota in quotas])
        places = rng.integers(ends[-1], size=count)
        owners = np.searchsorted(ends, places, side="right")
        return np.array([quotas[owner].at(ends[owner] - 1 - at) for owner, at in zip(owners, places, strict=True)])

    def by_rule(own: list[Quota], each: int) -> np.ndarray:
        """The rules take turns, each with the schemas that it trains."""
        turns = [quota.at(np.arange(each) % (quota.examples or each)) for quota in own]
        return np.array(turns, np.int64).T.ravel()

    draws = {
        "validation": filler.draw(rng, as_in_training(sizes.examples), withheld=True),
        "by-rule": filler.draw(rng, by_rule(quotas, sizes.per_rule), withheld=True),
        HELD_OUT: filler.draw(rng, by_rule(untrained, _HELD_OUT_FACTOR * sizes.per_rule), withheld=None),
        "new-names": filler.draw(rng, as_in_training(sizes.examples // 2), withheld=None, trained=False),
        NEW_SCHEMAS: filler.draw(rng, rows_where(filler.schemas, split=NEW_SCHEMAS), withheld=None),
        HARDER: filler.draw(rng, rows_where(filler.schemas, split=HARDER), withheld=None),
    }
    sets = [EvalSet(name, _examples(filler, draw)) for name, draw in draws.items()]
    for name, schemas, withheld in [
        ("pairs", by_rule(quotas, 2 * sizes.per_rule), True),
        ("pairs-held-out", by_rule(untrained, _HELD_OUT_FACTOR * sizes.per_rule), None),
    ]:
        sets.append(EvalSet(name, _pairs(filler, filler.draw(rng, schemas, withheld), Random(f"{seed}/{name}"))))
    return (found for found in sets if found.examples)


def _examples(filler: Filler, draw: Draw) -> list[Example]:
    rows = filler.schemas.take(draw.schemas).to_pylist()
    return [
        Example(
            text, row["rule"], _spans(row["text"], text), (links(text) or [0])[0], **{c: row[c] for c in COMPLEXITY}
        )
        for row, text in zip(rows, filler.texts(draw), strict=True)
    ]


_schema_marks = cache(marks)


def _spans(schema: str, text: str) -> tuple[Span, ...]:
    """The schema's marks, moved to where the words have pushed them. This spares parsing each example."""
    spans, shift = [], 0
    for start, end, symbol in _schema_marks(schema):
        begins = start + shift
        if PLACEHOLDER.fullmatch(schema, start, end):
            stop = begins
            while stop < len(text) and text[stop] not in "(), ":
                stop += 1
            shift = stop - end
        spans.append((begins, end + shift, symbol))
    return tuple(spans)


def _pairs(filler: Filler, draw: Draw, rng: Random) -> list[Example]:
    rows = filler.schemas.take(draw.schemas).to_pylist()
    return [
        Example(filler.fill(text, draw.words[number]), rows[number]["rule"], edit=edit)
        for number, kind, edited in balanced_edits(rng, [row["text"] for row in rows])
        for text, edit in [(rows[number]["text"], None), (edited, kind)]
    ]
