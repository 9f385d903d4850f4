"""The tasks by name, and a user's own."""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

from folscope.data.definition import OPTIONS, Example, Judge, Outcome, Task, exact_match
from folscope.data.edited_tasks import require_same_problems
from folscope.data.sampled import SampledRecipe
from folscope.data.splits import as_words, keeps_spaces
from folscope.errors import InputError
from folscope.store import extensions, plugins
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import suggestion


def find(reference: Any) -> Task:
    """Return the task for a built-in one's name, for "FILE.py:function", or for a function."""
    if extensions.is_built_in(reference):
        if reference not in plugins.names("tasks"):
            hint = suggestion(reference, [*plugins.names("corpora"), *plugins.names("tasks")])
            raise InputError(f'There is no task "{reference}". {hint} For your own, write FILE.py:function.')
        function = plugins.load("tasks", reference)
        return Task(reference, function, **getattr(function, OPTIONS, {}))
    user = extensions.load(reference)
    name = user.name if user.name.isidentifier() else "task"
    return Task(name, user.function, is_users=True, **getattr(user.function, OPTIONS, {}))


def find_all(references: Sequence[Any]) -> list[Task]:
    """Return the tasks that a config names, and refuse two of one name."""
    tasks = list(map(find, references))
    for name, count in Counter(task.name for task in tasks).items():
        if count > 1:
            raise InputError(f'task: two of them are named "{name}". Rename one, or weigh one with problems.mix.')
    return tasks


def weights_of(tasks: Sequence[Task], mix: Mapping[str, float]) -> dict[str, float]:
    """Return the weights in `problems.mix` that belong to these tasks."""
    if not any(mix.get(task.name, 1) for task in tasks):
        raise InputError("problems.mix: every task has the weight 0, so there is nothing to train on.")
    return {name: weight for name, weight in mix.items() if _is_among(tasks, name, "problems.mix")}


def ladders_of(tasks: Sequence[Task], ladders: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """Return these tasks' ladders, each under "TASK/TAG". A bare tag is the first task's."""
    kept = {}
    for ladder, rungs in ladders.items():
        name, _, tag = ladder.rpartition("/")
        name = name or tasks[0].name
        if _is_among(tasks, name, "problems.ladders"):
            kept[f"{name}/{tag}"] = tuple(sorted(set(rungs)))
    return {ladder: rungs for ladder, rungs in kept.items() if rungs}


def options_of(tasks: Sequence[Task], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return these tasks' options, each under "TASK/NAME". A bare name is the first task's."""
    kept = {}
    for key, value in options.items():
        name, _, option = key.rpartition("/")
        name = name or tasks[0].name
        if _is_among(tasks, name, "problems.options"):
            taken = list(signature(next(task.problems for task in tasks if task.name == name)).parameters)[2:]
            if option not in taken:
                raise InputError(f'problems.options: "{name}" has no argument "{option}". {suggestion(option, taken)}')
            kept[f"{name}/{option}"] = value
    return kept


def _is_among(tasks: Sequence[Task], name: str, key: str) -> bool:
    """Say whether a task has this name. A preset's keys may name a built-in task that is no longer used."""
    names = [task.name for task in tasks]
    if name not in (*names, *plugins.names("tasks")):
        raise InputError(f'{key}: there is no task "{name}". {suggestion(name, names)}')
    return name in names


def require_same_tasks(corpus: Corpus, references: Sequence[Any]) -> None:
    """Refuse tasks that are given again for their judges or labels, unless they are those of the corpus."""
    own = [name.partition(":")[0] for name in corpus.identity["task"]]
    tasks = find_all([reference for reference in references if reference not in corpus.identity["task"]])
    for task in tasks:
        if task.name not in own or task.is_users != (task.name not in corpus.identity["task"]):
            raise InputError(
                f'task: the corpus is of {" and ".join(own)}, so another task "{task.name}" would have no effect. '
                "Begin a new run."
            )
    if users := [task for task in tasks if task.is_users]:
        require_same_problems(SampledRecipe.of(corpus, users), corpus, tests_only=True)


def known_tasks(corpus: Corpus | None, references: Sequence[Any]) -> list[Task]:
    """Return a corpus's built-in tasks, and those of a user's that are given again."""
    if corpus is None or not corpus.tasks:
        return []
    given = {task.name: task for task in map(find, references) if task.is_users}
    labels = corpus.identity["task"]  # a user's task stands there with a hash
    tasks = (find(name) if name in labels else given.get(name) for name in corpus.tasks)
    return [task for task in tasks if task]


def require_judges(corpus: Corpus, references: Sequence[Any]) -> dict[str, Judge]:
    """Return each task's judge, by its name. A task with a judge of the user's must be among the `references`."""
    judges: dict[str, Judge] = {}
    for task in known_tasks(corpus, references):
        judges[task.name] = _checked_judge(task, keeps_spaces(corpus)) if task.is_users else task.judge
    for name, about in corpus.tasks.items():
        if name not in judges and about["users_judge"]:
            raise InputError(f'The task "{name}" has a judge of yours. Give it again, with --set task=FILE.py:{name}.')
        judges.setdefault(name, exact_match)
    return judges


def _checked_judge(task: Task, keeps_spaces: bool) -> Judge:
    def judge(problem: Example, answer: str) -> Generator[str, str, float | Outcome]:
        with extensions.wrap_user_errors(f'The judge of "{task.name}" failed on the answer "{answer[:60]}"'):
            ruling: Any = task.judge(problem, answer)
            if isinstance(ruling, Generator):
                try:
                    prompt = next(ruling)
                    while True:
                        prompt = ruling.send((yield as_words(prompt, "a prompt that it yields", keeps_spaces)))
                except StopIteration as ended:
                    ruling = ended.value
            if not (isinstance(ruling, Outcome) or (isinstance(ruling, Real | np.bool_) and 0 <= float(ruling) <= 1)):
                raise InputError(f"it must return True or False, or a reward from 0 to 1, not {ruling!r}")
            return ruling  # type: ignore[return-value]

    return judge
