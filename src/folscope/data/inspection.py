"""What a corpus's tasks give for looking inside a model: labelled steps, and pairs of clean and corrupted ones."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

from folscope.data.definition import Example, Label, Task, steps_of
from folscope.data.exam import stored_problems
from folscope.data.lookup import find, known_tasks
from folscope.data.splits import keeps_spaces
from folscope.errors import InputError, NotApplicable
from folscope.store import extensions
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import suggestion

_MOST_PROBLEMS, _STEPS_OF_A_PROBLEM = 1000, 10


class LabelledStep(NamedTuple):
    """A step with its problem's form. A label has a value or None for each word, and for the answer token."""

    prompt: str
    form: object
    labels: dict[str, list[Label]]


def required_tasks(corpus: Corpus | None, references: Sequence[Any]) -> list[Task]:
    """Return all of a corpus's tasks, or say how to give the one that is missing."""
    if corpus is None or not corpus.tasks:
        raise InputError("Labels and corrupted problems come from a task, such as prove. The study's corpus has none.")
    tasks = known_tasks(corpus, references)
    for name in corpus.tasks.keys() - {task.name for task in tasks}:
        raise InputError(
            f'The task "{name}" is yours, and is not run unasked. Give it with task={name}, or to a command with '
            f"--set task=FILE.py:{name}."
        )
    return tasks


def labelled_steps(corpus: Corpus, task: Task) -> Iterator[LabelledStep]:
    """Yield some steps of a task's stored problems, with its labels."""
    if not task.labels:
        return
    if keeps_spaces(corpus):
        raise NotApplicable('labels go by words, so they need problems.tokenizer = "words"')
    for form, step in _steps(corpus, task, ["test", "seen"]):
        with extensions.wrap_user_errors(f'The labels of "{task.name}" failed on "{step.prompt[:60]}"'):
            words = len(step.prompt.split())
            labels = {str(name): _by_position(name, values, words) for name, values in task.labels(step).items()}
        yield LabelledStep(step.prompt, form, labels)


def _by_position(name: str, values: Any, words: int) -> list[Label]:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        return [*[None] * words, values]
    if len(values) != words:
        raise InputError(f'"{name}" has {len(values)} values, and the prompt has {words} words')
    return [*values, None]


def corrupted_pairs(corpus: Corpus, reference: Any = None) -> Iterator[tuple[Example, Example]]:
    """Yield steps of a task's test problems, in a fixed random order, each with its corrupted twin."""
    task = required_tasks(corpus, ())[0] if reference is None else find(reference)
    if task.name not in corpus.tasks:
        raise InputError(f'The run did not train on a task "{task.name}". {suggestion(task.name, corpus.tasks)}')
    if task.corrupt is None:
        raise InputError(f'The task "{task.name}" has no option `corrupt`. Add one, or give the pairs yourself.')
    random = Random(0)
    for _, step in _steps(corpus, task, ["test"]):
        with extensions.wrap_user_errors(f'The task "{task.name}" failed to corrupt "{step.prompt[:60]}"'):
            twin = task.corrupt(random, step)
            if not isinstance(twin, Example | None):
                raise InputError(f"it must return a folscope.Example or None, not {type(twin).__name__}")
        if twin:
            yield step, twin


def _steps(corpus: Corpus, task: Task, sets: Sequence[str]) -> list[tuple[object, Example]]:
    """Pick a few steps of each stored problem, with its form. No prompt comes twice."""
    stored = (problem for name in sets if name in corpus.sets for problem in stored_problems(corpus, name))
    problems = [problem for problem in stored if problem.tags["task"] == task.name and problem.prompt]
    random, by_prompt = Random(0), {}
    for problem in random.sample(problems, min(len(problems), _MOST_PROBLEMS)):
        steps = steps_of(problem)
        for step in random.sample(steps, min(len(steps), _STEPS_OF_A_PROBLEM)):
            by_prompt[step.prompt] = problem.form, step
    return random.sample(list(by_prompt.values()), len(by_prompt))
