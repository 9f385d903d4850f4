"""What a task is. The built-in ones and a user's are the same thing: a function that yields examples."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

Split = Literal["train", "test"]
Tags = Mapping[str, int | str]
Label = int | str | None
Labels = Mapping[str, Sequence[Label] | Label]
F = TypeVar("F", bound=Callable[..., Any])
OPTIONS = "folscope_task"  # the attribute that `task` sets


@dataclass(frozen=True)
class Example:
    """A problem: the model reads `prompt` and is to write `answer`. By default, tokens are its words.

    `tags` has whole numbers or texts, by which problems are selected and accuracy is broken down. Problems with equal
    `form`, by default the prompt, count as one, and never stand in both splits. With no prompt, it is plain text.

    A problem of several steps is trained on through its `steps`, the first of which has its prompt. A step's `weight`
    is the chance that it is trained on. If the number of problems is limited, every step is, and the weightier ones up
    to four times as often. A step with a `form` begins a problem of that form, and so is kept from the other split too.

    `parts` has the tags of each thing that occurs in it, such as one operator inside another. Only splits read them.
    `data` is for the judge, and may be any Python literal: numbers and strings, in tuples, lists, sets and dicts.
    """

    prompt: str
    answer: str
    tags: Tags = field(default_factory=dict)
    form: object = None
    steps: Sequence["Example"] = ()
    weight: float = 1.0
    parts: Sequence[Tags] = ()
    data: Any = None


def steps_of(problem: Example) -> Sequence[Example]:
    """Return a problem's steps. A problem without any is its own only step."""
    return problem.steps or (problem,)


class Outcome(NamedTuple):
    """A judge's ruling. `kind` sorts the answers for the report, and `details` are stored with this one."""

    is_right: bool
    kind: str
    details: Mapping[str, str] = MappingProxyType({})
    reward: float | None = None  # from 0 to 1, if the judge gave a number. Only 1 is right

    @property
    def score(self) -> float:
        """The reward, or else 1 for a right answer and 0 for a wrong one."""
        return float(self.is_right) if self.reward is None else self.reward


# A judge gets a problem and the model's first reply. To ask on, it yields a further prompt, and is sent the answer.
Judge = Callable[[Example, str], float | Outcome | Generator[str, str, float | Outcome]]

# Yields problems whose tag has a given value, with all else as equal as it can be.
Ladders = Callable[..., Iterable[Example]]

# From a problem and the answers of an accepted attempt to the answers that should be imitated in their place.
Tidy = Callable[[Example, list[str]], Sequence[str]]


def exact_match(problem: Example, answer: str) -> bool:
    """Accept an answer that has the reference's words."""
    return answer.split() == problem.answer.split()


@dataclass(frozen=True)
class Task:
    """A function that yields problems, with the options that the decorator `task` gave it."""

    name: str
    problems: Callable[..., Iterable[Example]]  # from a `Random`, a `Split` and any options
    judge: Judge = exact_match
    vocabulary: Sequence[str] = ()
    forms_in: Callable[[Path], Iterable[object]] | None = None
    labels: Callable[[Example], Labels] | None = None
    corrupt: Callable[[Random, Example], Example | None] | None = None
    ladders: Ladders | None = None
    tidy: Tidy | None = None
    is_users: bool = False  # or else built in


def task(
    *,
    judge: Judge = exact_match,
    vocabulary: Sequence[str] = (),
    forms_in: Callable[[Path], Iterable[object]] | None = None,
    labels: Callable[[Example], Labels] | None = None,
    corrupt: Callable[[Random, Example], Example | None] | None = None,
    ladders: Ladders | None = None,
    tidy: Tidy | None = None,
) -> Callable[[F], F]:
    """Give a task its options. A plain function is a task without this decorator.

    `judge(problem, answer)` says whether an answer is right, or gives it a reward from 0 to 1.
    `vocabulary` has words that the model should have even if no problem does.
    `forms_in(path)` reads the file `problems.held_out`, which by default has a prompt a line.
    `ladders(random, tag, value)` yields the problems of a rung, which by default are picked from the test split.
    `tidy(problem, answers)` improves the answers of an accepted attempt, before the source `attempts` trains on them.

    For linear probes, `labels(step)` gives by name a list with a value or None for each word of the prompt, or a single
    value for the place where the answer begins. For patching, `corrupt(random, step)` gives None, or an example with a
    prompt of equal length and another answer.
    """

    def with_options(function: F) -> F:
        options = {"judge": judge, "vocabulary": tuple(vocabulary), "forms_in": forms_in}
        setattr(function, OPTIONS, options | {"labels": labels, "corrupt": corrupt, "ladders": ladders, "tidy": tidy})
        return function

    return with_options
