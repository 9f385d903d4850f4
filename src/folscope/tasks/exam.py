"""What a model is tested by."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from folscope.tasks.definition import Example, Judge


def first_line(text: str) -> str:
    return text.partition("\n")[0]


@dataclass(frozen=True)
class Exam:
    """Sets of problems by name, `test` and `seen` among them, and the judge of all.

    `frequent_sets` are measured at every point of a curve. `kinds` are the outcomes whose share is always recorded.
    `tidy` cuts what a model writes down to its answer.
    """

    sets: Mapping[str, Sequence[Example]]
    judge: Judge
    frequent_sets: Sequence[str]
    kinds: Sequence[str] = ()
    tidy: Callable[[str], str] = first_line
