"""Ladders of complexity: test problems at each of several values of one tag, within and beyond the trained range."""

import ast
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from folscope.data.definition import Example, steps_of
from folscope.data.splits import Splits, key_of
from folscope.store.corpus_folder import LADDERS, Corpus
from folscope.store.files import read_table, write_table

_PATIENCE = 2000  # draws in a row with no new form, after which a rung is taken to have no more


class Rung(NamedTuple):
    """The problems at one value of a tag. With several tasks, `ladder` has the task too, as in "prove/depth"."""

    ladder: str
    value: int
    problems: list[Example]
    left_out: int = 0  # as too long, while these were drawn. A problem counts those before it in its tag `left_out`


def rung_of(splits: Splits, tag: str, value: int, trained: Set[int]) -> Rung:
    """Draw `problems.rung_problems` problems of distinct, untrained forms, or all that turn up.

    The values of the tag `stratum` stay equally frequent, though some may have fewer new forms than others.
    """
    chosen: dict[int, Example] = {}
    counts: dict[object, int] = {}
    stale = left_out = 0
    for problem in splits.at_rung(tag, value):
        key = key_of(problem)
        stale += 1
        stratum = problem.tags.get("stratum")
        has_room = counts.setdefault(stratum, 0) == min(counts.values())
        if has_room and key not in trained and key not in chosen:
            counts[stratum] += 1
            left_out += int(problem.tags.get("left_out", 0))
            chosen[key], stale = replace(problem, tags={"task": splits.task.name, **problem.tags}), 0
        if len(chosen) == splits.config.rung_problems or stale > _PATIENCE:
            break
    return Rung(tag, value, list(chosen.values()), left_out)


def save(rungs: Sequence[Rung], folder: Path) -> None:
    """Write the rungs as one table, with a row for each step. `about` has what a judge may need, as a literal."""
    rows = [
        {"ladder": ladder, "rung": value, "problem": number, "prompt": step.prompt, "answer": step.answer}
        | {"left_out": left_out, "about": repr({"tags": dict(problem.tags), "data": problem.data})}
        for ladder, value, problems, left_out in rungs
        for number, problem in enumerate(problems)
        for step in steps_of(problem)
    ]
    write_table(folder / LADDERS, pa.Table.from_pylist(rows), compression="zstd")


def stored_rungs(corpus: Corpus) -> Iterator[Rung]:
    """Read the rungs of a corpus's ladders. Those of format 3 may lack `about`, so that no judge can rule on them."""
    rows = read_table(corpus.folder / LADDERS).to_pylist() if LADDERS in corpus.manifest["files"] else []
    by_rung = groupby(rows, lambda row: (row["ladder"], row["rung"], row.get("left_out", 0)))
    for (ladder, value, left_out), of_rung in by_rung:
        problems = [_problem(list(steps)) for _, steps in groupby(of_rung, lambda row: row["problem"])]
        yield Rung(ladder, value, problems, left_out)


def _problem(rows: list[dict[str, Any]]) -> Example:
    steps = [Example(row["prompt"], row["answer"]) for row in rows]
    return replace(steps[0], steps=steps, **ast.literal_eval(rows[0].get("about", "{}")))
