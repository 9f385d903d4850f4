"""The tasks by name, and a user's own. Only here is the study's corpus told from a task that is a function."""

import hashlib
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from folscope.config import extensions
from folscope.config.sections import suggestion
from folscope.errors import InputError
from folscope.store.corpus_folder import Corpus
from folscope.tasks import study_exam
from folscope.tasks.conclude import conclude
from folscope.tasks.definition import OPTIONS, Example, Judge, Outcome, Task, exact_match
from folscope.tasks.exam import Exam
from folscope.tasks.groups import TagGroups
from folscope.tasks.prove import prove
from folscope.tasks.rule_groups import RuleGroups
from folscope.tasks.sampled import stored_problems
from folscope.tasks.simplify import simplify

STUDY_CORPUS = "corpus"
BUILT_IN = {function.__name__: function for function in [prove, conclude, simplify]}


def find(reference: Any) -> Task:
    """A built-in task's name, "FILE.py:function", or a function."""
    if extensions.is_built_in(reference):
        if reference not in BUILT_IN:
            hint = suggestion(reference, [STUDY_CORPUS, *BUILT_IN])
            raise InputError(f'There is no task "{reference}". {hint} For your own, write FILE.py:function.')
        return Task(reference, BUILT_IN[reference], **getattr(BUILT_IN[reference], OPTIONS))
    user = extensions.load(reference)
    options = getattr(user.function, OPTIONS, {})
    deciding = {key: options[key] for key in options if key not in ("labels", "corrupt")}  # these change no problem
    code = hashlib.sha256((user.code + extensions.definition_hash(deciding)).encode()).hexdigest()[:16]
    return Task(user.name if user.name.isidentifier() else "task", user.function, code=code, **options)


def find_all(references: Sequence[Any]) -> list[Task]:
    tasks = list(map(find, references))
    for name, count in Counter(task.name for task in tasks).items():
        if count > 1:
            raise InputError(f'task: two of them are named "{name}". Rename one, or weigh one with problems.mix.')
    return tasks


def weights_of(tasks: Sequence[Task], mix: Mapping[str, float]) -> dict[str, float]:
    return {name: weight for name, weight in mix.items() if _is_among(tasks, name, "problems.mix")}


def ladders_of(tasks: Sequence[Task], ladders: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """Each under "TASK/TAG". A bare tag is the first task's."""
    kept = {}
    for ladder, rungs in ladders.items():
        name, _, tag = ladder.rpartition("/")
        name = name or tasks[0].name
        if _is_among(tasks, name, "problems.ladders"):
            kept[f"{name}/{tag}"] = tuple(sorted(set(rungs)))
    return {ladder: rungs for ladder, rungs in kept.items() if rungs}


def _is_among(tasks: Sequence[Task], name: str, key: str) -> bool:
    """A preset's settings may outlive its tasks, so naming another built-in one is no error."""
    names = [task.name for task in tasks]
    if name not in (*names, *BUILT_IN):
        raise InputError(f'{key}: there is no task "{name}". {suggestion(name, names)}')
    return name in names


def groups_in(corpus: Corpus) -> TagGroups:
    return TagGroups(corpus) if corpus.tasks else RuleGroups(corpus)


def exam_of(corpus: Corpus, references: Sequence[Any], was_trained: Callable[[Example], bool]) -> Exam:
    """`references` must have any task with a judge of the user's, since a folder's code is never run unasked."""
    exam = _exam_of_functions(corpus, references) if corpus.tasks else study_exam.exam_of(corpus)
    room = Counter(problem.tags.get("task") for problem in exam.sets.get("test", ()))
    seen = []
    for problem in filter(was_trained, exam.sets.get("seen", ())):
        if room[problem.tags.get("task")] > 0:
            seen.append(problem)
        room[problem.tags.get("task")] -= 2  # half as many as are tested
    sets = {name: problems for name, problems in {**exam.sets, "seen": seen}.items() if problems}
    return replace(exam, sets=sets, frequent_sets=[name for name in exam.frequent_sets if name in sets])


def _exam_of_functions(corpus: Corpus, references: Sequence[Any]) -> Exam:
    judges = require_judges(corpus, references)
    sets = {name: [one for one in stored_problems(corpus, name) if one.prompt] for name in corpus.sets}
    return Exam(sets, lambda problem, answer: judges[str(problem.tags["task"])](problem, answer), ["test", "seen"])


def require_judges(corpus: Corpus, references: Sequence[Any]) -> dict[str, Judge]:
    """Of each task that is a function."""
    has_users_judge = any(about["users_judge"] for about in corpus.tasks.values())
    given = {f"{task.name}:{task.code}": task for task in map(find, references if has_users_judge else ())}
    judges: dict[str, Judge] = {}
    for (name, about), identity in zip(corpus.tasks.items(), corpus.manifest["config"].get("task", ()), strict=True):
        if not about["users_judge"]:
            judges[name] = find(name).judge if identity == name else exact_match
        elif identity in given:
            judges[name] = _blamed(given[identity])
        else:
            raise InputError(
                f'The task "{name}" has a judge of yours. Give it, unchanged, with --set task=FILE.py:{name}.'
            )
    return judges


def _blamed(task: Task) -> Judge:
    def judge(problem: Example, answer: str) -> Generator[str, str, bool | Outcome]:
        with extensions.blamed(f'The judge of "{task.name}" failed on the answer "{answer[:60]}"'):
            ruling = task.judge(problem, answer)
            if isinstance(ruling, Generator):
                ruling = yield from ruling
            if not isinstance(ruling, Outcome) and ruling not in (True, False):
                raise InputError(f"it must return True or False, not {ruling!r}")
            return ruling

    return judge
