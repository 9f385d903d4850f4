"""A stored run's model: loaded again, and sampled on a user's problems."""

import math
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from folscope.data.corpus_kinds import kind_of_corpus
from folscope.data.definition import Example, Outcome
from folscope.data.exam import stored_problems
from folscope.data.lookup import require_same_tasks
from folscope.data.splits import as_words, keeps_spaces
from folscope.errors import InputError
from folscope.experiments.runs.measuring import inputs_of, model_at
from folscope.inference.answering import dialogue_of
from folscope.inference.sampling import sample
from folscope.model.backends.choice import fastest_backend
from folscope.store.run_folder import RunFolder


class _Unsolved(Example):
    """A prompt without its answer. A judge that reads the answer or the data cannot rule on it."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("answer", "data"):
            raise _NoReference
        return super().__getattribute__(name)


class _NoReference(BaseException):
    """It passes through a user's judge, whose own errors are caught."""


def sampled(
    run: RunFolder, problems: str | Iterable[str | Example], k: int, temperature: float, seed: int, step: int | None
) -> pd.DataFrame:
    """Sample a run's model, and return a row for each attempt. `problems` may also be the name of a set."""
    corpus = run.corpus()
    require_same_tasks(corpus, run.code.task)
    inputs = inputs_of(run, corpus, run.code.task)
    exam = inputs.exam
    if isinstance(problems, str) and problems in exam.sets:
        problems = exam.sets[problems]
    stored = {problem.prompt: problem for its in exam.sets.values() for problem in its}
    first_task = {"task": next(iter(corpus.tasks))} if kind_of_corpus(corpus).has_prompts else {}
    chosen = []
    for given in [problems] if isinstance(problems, str | Example) else problems:
        text = given.prompt if isinstance(given, Example) else given
        prompt = as_words(text, "A prompt", keeps_spaces(corpus) or not first_task)
        if isinstance(given, Example):
            chosen.append(replace(given, prompt=prompt, answer=str(given.answer), tags=first_task | dict(given.tags)))
        else:
            chosen.append(stored.get(prompt) or Example(prompt, "", first_task))
    for task in {problem.tags["task"] for problem in chosen if first_task} - corpus.tasks.keys():
        raise InputError(f'The run has no task "{task}". It has {", ".join(corpus.tasks)}.')

    def judge(problem: Example, answer: str) -> Generator[str, str, Outcome]:
        is_users = first_task and problem.tags["task"] not in corpus.identity["task"]
        is_bare = is_users and not problem.answer and problem.data is None
        dialogue = dialogue_of(_Unsolved(**vars(problem)) if is_bare else problem, exam.judge)
        next(dialogue)
        try:
            while True:
                answer = yield dialogue.send(answer)
        except StopIteration as ended:
            return ended.value
        except _NoReference:
            return Outcome(False, "unjudged", reward=math.nan)

    backend = fastest_backend(model_at(run, step), inputs.backend_choice)
    with backend.thread_pool():
        samples = sample(backend, inputs.codec, chosen, judge, k, temperature, seed)
    rows = [
        {
            "prompt": one.problem.prompt,
            "answer": "\n".join(answer for _, answer in one.attempt.turns),
            "reward": one.attempt.outcome.score,
            "kind": one.attempt.outcome.kind,
            "problem": number // k,
            "tokens": one.tokens,
        }
        for number, one in enumerate(samples)
    ]
    return pd.DataFrame(rows, columns=["prompt", "answer", "reward", "kind", "problem", "tokens"])


def has_steps(run: RunFolder) -> bool:
    """Say whether a run's problems take several steps, which only their judge can ask for."""
    with suppress(InputError):  # its corpus may be gone
        return any(problem.steps for problem in stored_problems(run.corpus(), "test"))
    return False
