"""Whether a user's code still gives what a run has stored. It is run again, since an edit may lie anywhere."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import numpy as np

from folscope.data.definition import steps_of
from folscope.data.exam import Exam
from folscope.data.lookup import require_same_tasks
from folscope.data.tokenizer import codec_of
from folscope.errors import InputError
from folscope.experiments.runs.preparation import chunks_of
from folscope.experiments.runs.run_config import Config
from folscope.inference.answering import TOO_LONG, replayed
from folscope.progress import say, say_once
from folscope.store import extensions
from folscope.store.corpus_folder import Corpus
from folscope.store.run_folder import RunFolder
from folscope.store.sections import dotted

_SAMPLE = 100_000  # tokens


def require_same_task(run: RunFolder, config: Config, corpus: Corpus) -> None:
    """Refuse to resume if a user's task no longer yields the problems that the run has stored."""
    if all(map(extensions.is_built_in, config.task)):
        return
    if run.trained.lineage or config.problems.held_out or config.train.init:
        require_same_tasks(corpus, config.task)  # the config cannot draw the training problems again
    else:
        config.recipe().require_current(corpus)


def require_same_model(run: RunFolder, config: Config) -> None:
    """Refuse to train on if the code of a user's model has changed."""
    if config.model_identity().get("code") != run.info.identity["model"].get("code"):
        raise InputError(f"{run.path}: the code of its model has been edited. Undo that, or train in a new folder.")


def require_same_sources(run: RunFolder, config: Config, corpus: Corpus, names: Iterable[str]) -> None:
    """Refuse to go on if a user's prose or function no longer gives the tokens that the run has stored."""
    end = codec_of(corpus).end
    seeds = {config.corpus.seed, config.problems.seed, config.seed}  # a stored config does not say which drew a source
    stated = dotted(run.info.identity)
    for name in names:
        source = config.sources[name]
        if not source.is_users or run.path / "sources" / name in run.lost_inputs():
            continue
        draws = ((chunk.tokens for chunk in chunks_of(name, config, corpus, seed)) for seed in seeds - {None})
        if any(_begins_with(drawn, (shard.tokens for shard in run.source(name)), end) for drawn in draws):
            continue
        first, again = (next(chunks_of(name, config, corpus)).tokens[:_SAMPLE] for _ in range(2))
        code = stated.get(f"branch.set.sources.{name}.code") or stated.get(f"sources.{name}.code", "")
        if np.array_equal(first, again) or not extensions.may_be_same(code, source.identity()["code"]):
            raise InputError(
                f'{run.path}: the source "{name}" no longer gives the text that this run began with. '
                "Undo the change, or choose another folder."
            )
        say_once(f'The source "{name}" gives other text at each call, so its stored text is used unchecked.')


def _begins_with(whole: Iterator[np.ndarray], start: Iterable[np.ndarray], end: int) -> bool:
    """Compare two streams of tokens, whatever their pieces, and but for the `end` of each example."""
    waiting = np.zeros(0, int)
    for piece in start:
        tokens = piece[piece != end]
        while len(waiting) < len(tokens) and (more := next(whole, None)) is not None:
            waiting = np.concatenate([waiting, more[more != end]])
        if not np.array_equal(waiting[: len(tokens)], tokens):
            return False
        waiting = waiting[len(tokens) :]
    return True


def misjudged_steps(run: RunFolder, exam: Exam) -> set[int]:
    """Return the steps at which today's judge rules otherwise on some stored answer."""
    if "problems" not in run.info.identity and run.info.kind != "scored":
        return set()  # the study's corpus has one judge, whose solver has a time limit
    stored = run.details("completions")
    if stored.empty:
        return set()
    stored = stored[(stored.kind != TOO_LONG.kind) | (stored.completion != "")]  # or else nothing was judged
    problems = {
        (name, problem.prompt, "\n".join(step.answer for step in steps_of(problem))): problem
        for name, of_set in exam.sets.items()
        for problem in of_set
    }
    steps: set[int] = set()
    stored = stored.assign(reward=stored.get("reward", stored.is_right).fillna(stored.is_right).astype(float))
    columns = ["set", "prompt", "reference", "completion", "is_right", "kind", "reward"]
    for key, rows in stored.groupby(columns).indices.items():
        *problem, completion, is_right, kind, reward = key
        if tuple(problem) in problems:
            attempt = replayed(problems[tuple(problem)], exam.judge, completion.split("\n"))
            if attempt is None and "\n" in completion:  # it may be one answer of several lines
                attempt = replayed(problems[tuple(problem)], exam.judge, [completion])
            outcome = attempt.outcome if attempt else None
            if kind == TOO_LONG.kind:  # the judge asked on, or accepted an answer that never ended
                agrees = outcome is None or outcome.score > 0
            else:
                agrees = outcome is not None and (*outcome[:2], outcome.score) == (is_right, kind, reward)
            if not agrees:
                steps.update(stored.step.iloc[rows].tolist())
    return steps


def require_same_judge(run: RunFolder, exam: Exam) -> None:
    """Refuse to build on a run's accuracy with another judge than the one that measured it."""
    if misjudged_steps(run, exam):
        raise InputError(
            f"{run.path}: another judge measured its accuracy. Give the task with that judge, or first resume that "
            "run with the new one, which measures it again."
        )


def set_aside_misjudged(run: RunFolder, exam: Exam) -> list[Path]:
    """Move what another judge measured to `superseded`, and return its paths, which then count as lost."""
    steps = sorted(misjudged_steps(run, exam))
    if not steps:
        return []
    if (parent := run.parent()) and run.trained.lineage and steps[0] <= run.trained.lineage.step:
        require_same_judge(parent, exam)
    kept = next(path for n in count(1) if not (path := run.path / "superseded" / f"accuracy-{n}").exists())
    say(f"The judge has changed, so {len(steps):,} steps are measured again. The earlier records are in {kept}.")
    run.save_info()
    paths = [run.records_file("accuracy", step) for step in steps]  # these go first: the answers show the change
    paths += [run.details_file("completions", name, step) for name in exam.sets for step in steps]
    for path in filter(Path.exists, paths):
        target = kept / path.relative_to(run.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
    return paths
