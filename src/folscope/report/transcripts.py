"""How a page shows a model's stored attempts. A plugin may bring a `Presentation` for each of its tasks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from folscope.report.chapters import RuleName
from folscope.store import plugins

Transcript = tuple[str, str, list[str]]  # the prompt, the answer, and notes


def as_written(row: Mapping[str, Any]) -> Transcript:
    """Show an attempt as the model wrote it, with the reference if that differs."""
    notes = [] if row["completion"] == row["reference"] or not row["reference"] else [f"Reference: {row['reference']}"]
    if row.get("counter_example"):
        notes.append(f"Counter-example: {row['counter_example']}")
    return row["prompt"], row["completion"], notes


class Presentation(NamedTuple):
    """What a task tells a page: what a step's first word and its later words do, and how to read a transcript."""

    step_parts: Sequence[str] = ()
    transcript: Callable[[Mapping[str, Any]], Transcript] = as_written
    key: str = ""
    rules: Callable[[], dict[str, RuleName]] = dict  # the full names of its tags' values


def presentation_of(task: str) -> Presentation:
    """Return a task's presentation. A user's task is named with its hash, and so gets the plain one."""
    return plugins.load("presentations", task) if task in plugins.names("presentations") else Presentation()


def rule_names_of(tasks: Sequence[str]) -> dict[str, RuleName]:
    """Return the names of the tasks' rules. A user's task may use the same codes for other things, so it has none."""
    if any(task not in plugins.names("presentations") for task in tasks):
        return {}
    return {code: name for task in tasks for code, name in presentation_of(task).rules().items()}


def transcript(row: Mapping[str, Any], tasks: Sequence[str]) -> Transcript:
    """Show an attempt at one of a run's tasks, which are named as in its identity."""
    return presentation_of(row["task"]).transcript(row) if row.get("task") in tasks else as_written(row)
