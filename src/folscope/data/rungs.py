"""Ladders of complexity: test problems at each of several values of one tag, within and beyond the trained range."""

from collections.abc import Iterator, Sequence, Set
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from folscope.data.definition import Example, steps_of
from folscope.data.splits import Splits, key_of
from folscope.store.corpus_folder import LADDERS, Corpus
from folscope.store.files import atomic, read_table

_PATIENCE = 2000  # draws in a row with no new form, after which a rung is taken to have no more


class Rung(NamedTuple):
    """The problems at one value of a tag. With several tasks, `ladder` has the task too, as in "prove/depth"."""

    ladder: str
    value: int
    problems: list[Sequence[Example]]  # each as its steps


def rung_of(splits: Splits, tag: str, value: int, trained: Set[int]) -> list[Sequence[Example]]:
    """Draw `problems.rung_problems` problems of distinct, untrained forms, or all that turn up.

    The values of the tag `stratum` stay equally frequent, though some may have fewer new forms than others.
    """
    chosen: dict[int, Sequence[Example]] = {}
    counts: dict[object, int] = {}
    stale = 0
    for problem in splits.at_rung(tag, value):
        key = key_of(problem)
        stale += 1
        stratum = problem.tags.get("stratum")
        has_room = counts.setdefault(stratum, 0) == min(counts.values())
        if has_room and key not in trained and key not in chosen:
            counts[stratum] += 1
            chosen[key], stale = steps_of(problem), 0
        if len(chosen) == splits.config.rung_problems or stale > _PATIENCE:
            break
    return list(chosen.values())


def save(rungs: Sequence[Rung], folder: Path) -> None:
    """Write the rungs as one table, with a row for each step."""
    rows = [
        {"ladder": ladder, "rung": value, "problem": number, "prompt": step.prompt, "answer": step.answer}
        for ladder, value, problems in rungs
        for number, steps in enumerate(problems)
        for step in steps
    ]
    with atomic(folder / LADDERS) as partial:
        pq.write_table(pa.Table.from_pylist(rows), partial, compression="zstd")


def stored_rungs(corpus: Corpus) -> Iterator[Rung]:
    """Read the rungs of a corpus's ladders."""
    rows = read_table(corpus.folder / LADDERS).to_pylist() if LADDERS in corpus.manifest["files"] else []
    for (ladder, value), of_rung in groupby(rows, lambda row: (row["ladder"], row["rung"])):
        problems = groupby(of_rung, lambda row: row["problem"])
        yield Rung(ladder, value, [[Example(row["prompt"], row["answer"]) for row in steps] for _, steps in problems])
