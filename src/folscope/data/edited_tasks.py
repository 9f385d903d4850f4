"""Whether a task still yields the problems that its stored corpus was built from."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from folscope.data.definition import Example, steps_of
from folscope.data.exam import stored_problems
from folscope.data.rungs import Rung, stored_rungs
from folscope.data.shard_writer import examples_as_added
from folscope.data.tokenizer import codec_of
from folscope.errors import InputError
from folscope.progress import say_once
from folscope.store import extensions
from folscope.store.corpus_folder import Corpus

if TYPE_CHECKING:
    from folscope.data.sampled import SampledRecipe

_COMPARED = 100_000  # tokens of training, if no task's hash has changed. Otherwise all are


def require_same_problems(recipe: "SampledRecipe", corpus: Corpus, tests_only: bool = False) -> None:
    """Refuse a user's task that yields other problems than the corpus has. Of a built-in one, only say so."""
    labels = dict(zip(corpus.tasks, corpus.identity["task"], strict=True))
    changed = [name for name, splits in recipe.splits.items() if _texts(splits.test) != _texts(_tests(corpus, name))]
    if not changed and not tests_only:
        has_same_hashes = all(splits.label == labels[name] for name, splits in recipe.splits.items())
        changed = _first_to_differ(recipe, corpus, _COMPARED if has_same_hashes else math.inf)
    for name in changed:
        splits = recipe.splits[name]
        may_be_same = extensions.may_be_same(labels[name].partition(":")[2], splits.label.partition(":")[2])
        if not splits.task.is_users:
            say_once(f'The built-in task "{name}" has changed since {corpus.folder} was built. That corpus is used.')
        elif may_be_same and _texts(replace(splits).test) != _texts(splits.test):
            say_once(
                f'The task "{name}" yields other problems at each call, so only its own source text shows whether it '
                f"was edited. The problems in {corpus.folder} are used. To have it checked, draw only from `random`."
            )
        else:
            raise InputError(
                f'{corpus.folder}: the task "{name}" no longer yields these problems. It has changed, or something '
                "that it calls or reads has, such as the order of a set. Undo that, or choose another folder."
            )


def _tests(corpus: Corpus, task: str) -> list[Example]:
    return [problem for problem in stored_problems(corpus, "test") if problem.tags["task"] == task]


def _texts(problems: list[Example]) -> list[object]:
    """Return what must be equal in two lists of problems, whether or not they have been stored."""
    texts: list[object] = []
    for problem in problems:
        for step in steps_of(problem):
            tags = {**problem.tags, **step.tags, "task": None}
            texts.append((problem.prompt, problem.answer, step.prompt, step.answer, tags, problem.data))
    return texts


def _steps_in(rungs: Iterable[Rung]) -> list[tuple[str, str]]:
    return [(step.prompt, step.answer) for rung in rungs for problem in rung.problems for step in steps_of(problem)]


def _first_to_differ(recipe: "SampledRecipe", corpus: Corpus, tokens: float) -> list[str]:
    """Name the tasks behind the first difference in so many tokens of training, in the words or in the ladders."""
    words = codec_of(corpus).words
    drawn = (example for _, _, examples in recipe.training() for example in examples)
    for now, before in zip_longest(drawn, examples_as_added(corpus, words)):
        if now != before:
            return [str((now or before)[1]["task"])]
        if (tokens := tokens - len(now[0])) < 0:
            break
    users = [task.name for task in recipe.tasks if task.is_users]
    if words[: len(recipe.first_words)] != recipe.first_words:
        return users or list(recipe.splits)
    if len(users) < len(recipe.tasks):
        return []
    return users if _steps_in(recipe.rungs(corpus.trained_forms())) != _steps_in(stored_rungs(corpus)) else []
