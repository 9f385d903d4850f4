"""What a model is tested by."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from folscope.data.definition import Example, Judge
from folscope.errors import InputError
from folscope.store.corpus_folder import PROBLEMS, Corpus
from folscope.store.files import read_json


@dataclass(frozen=True)
class Exam:
    """Sets of problems by name, `test` and `seen` among them, and the judge of all.

    `frequent_sets` are measured at every point of a curve. `kinds` are the outcomes whose share is always recorded, and
    `details` the columns that are always stored, with their values where the judge gives none. `explain` gives details
    of a wrong answer that cost too much to find at every step. `tidy` cuts the answer of a model that writes on.
    """

    sets: Mapping[str, Sequence[Example]]
    judge: Judge
    frequent_sets: Sequence[str]
    kinds: Sequence[str] = ()
    details: Mapping[str, str] = field(default_factory=dict)
    explain: Callable[[Example, str], Mapping[str, str]] = lambda problem, answer: {}
    tidy: Callable[[str], str] = str


def stored_problems(corpus: Corpus, name: str) -> list[Example]:
    """Read a corpus's set `test` or `seen`. Each problem has its key as its form."""

    def example(stored: dict[str, Any]) -> Example:
        data = ast.literal_eval(stored.get("data", "None"))
        return replace(Example(**stored), steps=tuple(map(example, stored["steps"])), data=data)

    return list(map(example, read_json(corpus.folder / PROBLEMS / f"{name}.json")))


def as_stored(problem: Example) -> dict[str, Any]:
    """Return a problem as JSON. Its data is kept as a literal, so that a tuple or a set comes back as one."""
    stored = vars(problem) | {"steps": list(map(as_stored, problem.steps)), "data": repr(problem.data)}
    try:
        ast.literal_eval(repr(problem.data))
    except (ValueError, SyntaxError, RecursionError):
        raise InputError(
            f"An example's data must be numbers and strings, in tuples, lists, sets and dicts: {stored['data'][:100]}"
        ) from None
    return {key: value for key, value in stored.items() if key != "data" or problem.data is not None}
