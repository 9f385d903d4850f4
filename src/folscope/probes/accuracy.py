"""The one accuracy: the share of problems whose greedy answers the task's judge accepts, with every step right."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from folscope.probes.answering import Attempt, GreedyAnswerer, attempts
from folscope.probes.means import Means
from folscope.probes.nearest_answer import NearestAnswerer
from folscope.probes.subject import Subject
from folscope.store.records import Details, Record
from folscope.tasks.definition import Example, Tags, steps_of

_MOST_VALUES = 100  # of a tag that gets a curve for each
_STEPS_OF_A_KIND = 24


def measure(subject: Subject) -> Iterator[Record | Details]:
    return measure_sets(subject, subject.material.exam.frequent_sets)


def measure_further_sets(subject: Subject) -> Iterator[Record | Details]:
    exam = subject.material.exam
    return measure_sets(subject, [name for name in exam.sets if name not in exam.frequent_sets])


def measure_sets(subject: Subject, names: Sequence[str]) -> Iterator[Record | Details]:
    exam = subject.material.exam
    references = [step for name in names for problem in exam.sets[name] for step in steps_of(problem)]
    answerer = GreedyAnswerer(subject.predictor, subject.material.codec, references, exam.tidy)
    for name in names:
        problems = exam.sets[name]
        made = attempts(answerer, problems, exam.judge)
        yield Details("completions", name, _completions(subject.step, name, problems, made))
        yield from _by_tag("accuracy", [attempt.outcome.is_right for attempt in made], name, problems)
        kinds = np.array([attempt.outcome.kind for attempt in made])
        for kind in dict.fromkeys([*exam.kinds, *kinds.tolist()]):
            yield from Means(np.arange(len(made))).records("share", (kinds == kind) * 1.0, set=name, symbol=kind)
        if name == "test" and any(problem.steps for problem in problems):
            yield from _single_steps(answerer, name, problems)


def baseline(subject: Subject) -> Iterator[Record]:
    material = subject.material
    if material.codec.answer is None or not material.training or not material.exam.frequent_sets:
        return
    answerer = NearestAnswerer(next(iter(material.training[0])), material.codec)
    problems = material.exam.sets["test"]
    made = attempts(answerer, problems, material.exam.judge)
    yield from _by_tag("nearest_accuracy", [attempt.outcome.is_right for attempt in made], "test", problems)


def _single_steps(answerer: GreedyAnswerer, name: str, problems: Sequence[Example]) -> Iterator[Record]:
    """Each step of a reference solution on its own, given the right steps before it, and judged by exact match."""
    taken: Counter[str] = Counter()
    steps = []
    for problem in problems:
        for step in problem.steps:
            tags = {"task": problem.tags["task"], **step.tags}
            taken[repr(tags)] += 1
            if taken[repr(tags)] <= _STEPS_OF_A_KIND:
                steps.append(Example(step.prompt, step.answer, tags))
    forced = answerer.teacher_forced([step.prompt for step in steps])
    greedy = [one.is_greedy if one else np.full(3, False) for one in forced]  # each [token], with the end-of-text
    yield from _by_tag("step_accuracy", [tokens.all() for tokens in greedy], name, steps)
    if longer := [number for number, tokens in enumerate(greedy) if len(tokens) > 2]:
        for metric, part in [("first_word_accuracy", slice(1)), ("later_words_accuracy", slice(1, None))]:
            tasks = [Example("", "", {"task": steps[number].tags["task"]}) for number in longer]
            yield from _by_tag(metric, [greedy[number][part].all() for number in longer], name, tasks)


def _by_tag(metric: str, right: Sequence[bool], test_set: str, problems: Sequence[Example]) -> Iterator[Record]:
    """Overall, and then as "length 5". With several tasks also as "task prove" and "prove/length 5"."""
    numbers, values = np.arange(len(problems)), np.array(right, float)
    yield from Means(numbers).records(metric, values, set=test_set)
    tags: list[Tags] = [problem.tags for problem in problems]
    if test_set not in ("test", "seen"):  # the further sets of the study's corpus
        yield from Means(numbers, {"rule": [one.get("rule") for one in tags]}).records(metric, values, set=test_set)
        return
    has_several_tasks = len({one.get("task") for one in tags}) > 1
    for tag in dict.fromkeys(tag for one in tags for tag in one):
        labels = [f"{tag} {one[tag]}" if tag in one else None for one in tags]
        if len(set(labels)) > _MOST_VALUES or (tag == "task" and not has_several_tasks):
            continue
        yield from Means(numbers, {"symbol": labels}).records(metric, values, set=test_set)
        if has_several_tasks and tag != "task":
            within_task = [label and f"{one['task']}/{label}" for label, one in zip(labels, tags, strict=True)]
            yield from Means(numbers, {"symbol": within_task}).records(metric, values, set=test_set)


def _completions(step: int, test_set: str, problems: Sequence[Example], made: Sequence[Attempt]) -> pa.Table:
    """`completion` has a line for each step's answer, and `last_prompt` is the prompt of the last."""
    rows = []
    for problem, (outcome, turns) in zip(problems, made, strict=True):
        row = {"step": step, "set": test_set, "prompt": problem.prompt}
        row["completion"] = "\n".join(answer for _, answer in turns)
        row["reference"] = "\n".join(one.answer for one in steps_of(problem))
        if problem.steps:
            row["last_prompt"] = turns[-1][0] if turns else problem.prompt
        row |= {"is_right": outcome.is_right, "kind": outcome.kind, **outcome.details}
        rows.append(row | {f"tag {tag}" if tag in row else tag: value for tag, value in problem.tags.items()})
    columns = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in columns})
