"""How a page shows a model's stored attempts. A plugin may bring a `Presentation` for each of its tasks."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from folscope.report.chapters import RuleName
from folscope.store import plugins

Transcript = tuple[str, str, list[str]]  # what the model was given, what it wrote, and notes
WRONG_STEP = "wrong step"  # in a transcript's answer, these words mark their line as the one that was rejected


def as_written(row: Mapping[str, Any]) -> Transcript:
    notes = [f"Counter-example: {row['counter_example']}"] if row.get("counter_example") else []
    return row["prompt"], row["completion"], notes


class Attempt(NamedTuple):
    """An attempt as a page shows it. `answer` and `expected` are in three pieces, of which the middle one is marked."""

    is_right: bool | None  # None if it was not judged
    kind: str
    prompt: str
    answer: Sequence[str]
    expected: Sequence[str] = ()
    notes: Sequence[str] = ()


class Presentation(NamedTuple):
    """What a task tells a page: what a step's first word and its later words do, and how to read a transcript."""

    step_parts: Sequence[str] = ()
    transcript: Callable[[Mapping[str, Any]], Transcript] = as_written
    key: str = ""
    rules: Callable[[], dict[str, RuleName]] = dict  # the full names of its tags' values
    asks: str = ""  # a sentence that says what the task is


def presentation_of(task: str) -> Presentation:
    """Return a task's presentation. A user's task is named with its hash, and so gets the plain one."""
    return plugins.load("presentations", task) if task in plugins.names("presentations") else Presentation()


def rule_names_of(tasks: Sequence[str]) -> dict[str, RuleName]:
    """Return the names of the tasks' rules. A user's task may use the same codes for other things, so it has none."""
    if any(task not in plugins.names("presentations") for task in tasks):
        return {}
    return {code: name for task in tasks for code, name in presentation_of(task).rules().items()}


def attempt(row: Mapping[str, Any], tasks: Sequence[str]) -> Attempt:
    """Show a stored attempt at one of a run's tasks. A failed one gets its fault marked, and the reference answer."""
    transcript = presentation_of(row["task"]).transcript if row.get("task") in tasks else as_written
    prompt, answer, notes = transcript(row)
    before, blank_step, _ = around_wrong_step(transcript({**row, "completion": ""})[1])
    given = before.count("\n") if blank_step else 0  # lines that even a blank answer has, such as a proof's premises
    given_lines, answer = _split_at_line(answer, given)
    prompt += given_lines
    if row["is_right"] or not row["reference"]:
        return Attempt(bool(row["is_right"]), row["kind"], prompt, [answer, "", ""], (), notes)
    _, right = _split_at_line(transcript({**row, "completion": row["reference"]})[1], given)
    if WRONG_STEP in answer:
        return Attempt(False, row["kind"], prompt, around_wrong_step(answer), [right, "", ""], notes)
    last_step = answer.rfind("\n") + 1 if row.get("last_prompt") else 0  # the judge has accepted those before it
    pieces = _from_departure(answer, right, last_step), _from_departure(right, answer)
    return Attempt(False, row["kind"], prompt, *pieces, notes)


def _split_at_line(text: str, count: int) -> tuple[str, str]:
    first = "\n".join(text.split("\n")[:count]) if text.count("\n") >= count else ""
    return first, text[len(first) :]


def around_wrong_step(text: str) -> list[str]:
    """Split a text around its line that has a wrong step, if there is one."""
    line = re.search(f"^.*{WRONG_STEP}.*$", text, re.MULTILINE)
    return [text[: line.start()], line[0], text[line.end() :]] if line else [text, "", ""]


def _from_departure(text: str, other: str, earliest: int = 0) -> list[str]:
    """Split a text around the rest of the line in which its words first differ from the other's."""
    theirs = iter(other.split())
    start = next((word.start() for word in re.finditer(r"\S+", text) if word[0] != next(theirs, None)), len(text))
    start = max(start, earliest)
    marked, newline, rest = text[start:].partition("\n")
    return [text[:start], marked, newline + rest]
