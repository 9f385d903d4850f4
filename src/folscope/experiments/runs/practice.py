"""What a run's own attempts are made on: its training problems, drawn again, and their judge."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from folscope.data.corpus_kinds import kind_of_corpus
from folscope.data.definition import Example, Task, steps_of
from folscope.data.lookup import known_tasks
from folscope.data.rungs import stored_rungs
from folscope.data.sampled import SampledRecipe, of_task
from folscope.data.sources import Attempts
from folscope.data.splits import key_of
from folscope.data.tokenizer import codec_of
from folscope.errors import InputError
from folscope.model import weights
from folscope.progress import say_once
from folscope.store.corpus_folder import Corpus
from folscope.store.run_folder import RunFolder
from folscope.training.changes import Change
from folscope.training.plan import stretch_of
from folscope.training.rounds import Practice, Rounds

_MOST_PROBLEMS = 4096
_MANY_FOREIGN = 0.25  # of those. The rest would be the commonest, and so no fair sample


def attempts_of(run: RunFolder) -> dict[str, Attempts]:
    """Return a run's sources of attempts, by name."""
    sources = run.trained.config.model_dump().get("sources", {})
    return {name: Attempts(**source) for name, source in sources.items() if source["kind"] == "attempts"}


def rounds_of(run: RunFolder, corpus: Corpus, changes: Sequence[Change], further: Change | None) -> Rounds | None:
    """Return the rounds of a run that has any. `further` is the last of its `changes` if this is a trial."""
    if not (sources := attempts_of(run)):
        return None
    curriculum = run.trained.curriculum
    if further and not further.placebo:
        curriculum = stretch_of(curriculum, 0, further.after) + further.curriculum
    return Rounds(
        sources,
        run.path / "sources",
        codec_of(corpus),
        run.trained.config.model.context,
        curriculum,
        run.trained.curriculum,
        [change.after for change in changes],
        make_practice=partial(_practice, run, corpus, changes),
        load_model=lambda path: weights.load(path, run.code.model),
        unstored_from=further.after if further else np.inf,
    )


def tasks_of(corpus: Corpus, references: Sequence[object]) -> list[Task]:
    """Return all of a corpus's tasks. A user's must be among the `references`."""
    tasks = known_tasks(corpus, references)
    for name in corpus.tasks.keys() - {task.name for task in tasks}:
        raise InputError(f'Attempts need the problems of "{name}". Give it again, with --set task=FILE.py:{name}.')
    return tasks


def _practice(run: RunFolder, corpus: Corpus, changes: Sequence[Change]) -> Practice:
    """Draw the first problems again. One that the corpus lacks could be a test or held out, so it is dropped."""
    tasks, trained = tasks_of(corpus, run.code.task), corpus.trained_forms()
    exam = kind_of_corpus(corpus).exam(corpus, run.code.task)
    tests = [*exam.sets.get("test", ()), *(problem for rung in stored_rungs(corpus) for problem in rung.problems)]
    test_prompts = frozenset(problem.prompt for problem in tests)
    drawn = [(name, one) for name, one, _ in islice(SampledRecipe.of(corpus, tasks).training(), _MOST_PROBLEMS)]
    is_foreign = [key_of(problem) not in trained for _, problem in drawn]
    if np.mean(is_foreign) > _MANY_FOREIGN:
        say_once(
            f"Warning: {corpus.folder} lacks {np.mean(is_foreign):.0%} of the problems that its tasks now yield, and "
            "attempts are made only on the rest. A task has changed, or draws from more than `random`, or much of "
            "it is held out."
        )
    kept = {
        problem.prompt: of_task(name, problem)
        for name, problem in drawn
        if problem.prompt and key_of(problem) in trained and problem.prompt not in test_prompts
    }
    problems = list(kept.values())

    def allowed(step: int) -> list[int]:
        ratios = [one.ratios for one in changes if one.ratios is not None and one.after < step and not one.placebo]
        gone = [one for its in ratios for one in _left_out(corpus, its == 0)]
        places = [place for place, problem in enumerate(problems) if not _has_any(problem, gone)]
        if not places:
            raise InputError(f"{run.path}: no training problem is left to attempt.")
        return places

    return Practice(problems, allowed, exam.judge, {task.name: task.tidy for task in tasks if task.tidy}, test_prompts)


def _left_out(corpus: Corpus, is_dropped: np.ndarray) -> list[tuple[str, object]]:
    """Return each tag's values of which no example is left. The corpus may lack some steps that have one."""
    tags = corpus.tags
    kept = {tag: set(tags[tag][~is_dropped].dropna()) for tag in tags}
    return [(tag, value) for tag in kept for value in set(tags[tag].dropna()) - kept[tag]]


def _has_any(problem: Example, values: Sequence[tuple[str, object]]) -> bool:
    return any({**problem.tags, **step.tags}.get(tag) == value for tag, value in values for step in steps_of(problem))
