"""The one accuracy: the share of problems whose greedy answers the task's judge accepts, with every step right."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from folscope.data.definition import Example, steps_of
from folscope.inference.answering import TOO_LONG, Attempt, GreedyAnswerer, attempts
from folscope.inference.nearest_answer import NearestAnswerer
from folscope.probes.interface import Probe
from folscope.probes.means import Means, example_means
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec, share_metric
from folscope.store.records import Details, Record
from folscope.store.shards import NO_SCHEMA

_MAIN_SETS = ("test", "seen")  # they are broken down by every tag, and any other set by rule
_MOST_VALUES = 100  # of a tag that gets a curve for each
_STEPS_OF_A_KIND = 24


def measure(subject: Subject) -> Iterator[Record | Details]:
    return _measure_sets(subject, subject.inputs.exam.frequent_sets)


def measure_further_sets(subject: Subject) -> Iterator[Record | Details]:
    exam = subject.inputs.exam
    return _measure_sets(subject, [name for name in exam.sets if name not in exam.frequent_sets])


def _measure_sets(subject: Subject, names: Sequence[str]) -> Iterator[Record | Details]:
    exam = subject.inputs.exam
    problems = [problem for name in names for problem in exam.sets[name]]
    references = [step for problem in problems for step in steps_of(problem)]
    answerer = GreedyAnswerer(subject.backend, subject.inputs.codec, references, exam.tidy)
    all_attempts = iter(attempts(answerer, problems, exam.judge))  # together, so that they share batches
    for name in names:
        problems = list(exam.sets[name])
        judged = [next(all_attempts) for _ in problems]
        made = [unless_cut(attempt, answerer) for attempt in judged]
        yield Details("completions", name, _completions(subject, name, problems, made))
        yield from by_tag("accuracy", [attempt.outcome.is_right for attempt in made], name, problems)
        if any(attempt.outcome.reward is not None for attempt in judged):
            yield from by_tag("reward", [attempt.outcome.score for attempt in made], name, problems)
        kinds = np.array([attempt.outcome.kind for attempt in made])
        overall = Means(np.arange(len(made)))
        for kind in dict.fromkeys([*exam.kinds, *kinds.tolist()]):
            yield from overall.records("share", (kinds == kind) * 1.0, set=name, symbol=kind)
        if name not in _MAIN_SETS:
            yield from by_tag("exact_match", (kinds == "exact").tolist(), name, problems)
        if name == "test" and any(problem.steps for problem in problems):
            yield from _single_steps(answerer, name, problems)


def unless_cut(attempt: Attempt, answerer: GreedyAnswerer) -> Attempt:
    """Count an answer that never ended as wrong, even if it was cut where it makes sense."""
    if attempt.outcome.score and any(prompt in answerer.cut for prompt, _ in attempt.turns):
        return attempt._replace(outcome=TOO_LONG)
    return attempt


def baseline(subject: Subject) -> Iterator[Record]:
    """Record the trained range of each tag, and the accuracy of the nearest training prompt's answer."""
    inputs = subject.inputs
    if not inputs.training:
        return
    yield from trained_ranges(inputs)
    streams = sorted(inputs.training, key=lambda stream: stream in inputs.shuffled)  # their answers are noise
    shards = (next(iter(stream)) for stream in streams if inputs.codec.answer is not None)
    shard = next((shard for shard in shards if (shard.tokens == inputs.codec.answer).any()), None)
    if shard is None:
        return
    answerer = NearestAnswerer(shard, inputs.codec)
    for name in inputs.exam.sets.keys() & {"test"}:
        problems = inputs.exam.sets[name]
        made = attempts(answerer, problems, inputs.exam.judge)
        yield from by_tag("nearest_accuracy", [attempt.outcome.is_right for attempt in made], name, problems)


def trained_ranges(inputs: ProbeInputs) -> Iterator[Record]:
    """Record the lowest and highest trained value of each numeric tag, and with several tasks each task's."""
    assert inputs.corpus is not None
    schemas = np.unique(np.concatenate([np.unique(shard.schemas) for stream in inputs.training for shard in stream]))
    tags = inputs.corpus.tags.iloc[schemas[schemas != NO_SCHEMA]]
    tables = {"": tags}
    if len(inputs.corpus.tasks) > 1:
        tables |= {f"{task}/": of_task for task, of_task in tags.groupby("task")}
    for prefix, table in tables.items():
        for tag, values in table.dropna(axis=1, how="all").items():
            if pd.api.types.is_numeric_dtype(values):
                yield Record("trained_low", values.min(), symbol=f"{prefix}{tag}")
                yield Record("trained_high", values.max(), symbol=f"{prefix}{tag}")


def _single_steps(answerer: GreedyAnswerer, name: str, problems: Sequence[Example]) -> Iterator[Record]:
    """Judge each step of the reference solutions by exact match, given the right steps before it."""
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
    yield from by_tag("step_accuracy", [all(tokens) for tokens in greedy], name, steps)
    if longer := [number for number, tokens in enumerate(greedy) if len(tokens) > 2]:
        for metric, part in [("first_word_accuracy", slice(1)), ("later_words_accuracy", slice(1, None))]:
            tasks = [Example("", "", {"task": steps[number].tags["task"]}) for number in longer]
            yield from by_tag(metric, [all(greedy[number][part]) for number in longer], name, tasks)


def by_tag(metric: str, right: Sequence[float], test_set: str, problems: Sequence[Example]) -> Iterator[Record]:
    """Record a share overall, and then as "length 5". With several tasks, also as "task prove" and "prove/length 5"."""
    tags = [problem.tags for problem in problems]
    if test_set not in _MAIN_SETS:
        yield from example_means(metric, right, test_set, rule=[one.get("rule") for one in tags])
        return
    numbers, values = np.arange(len(problems)), np.array(right, float)
    yield from Means(numbers).records(metric, values, set=test_set)
    has_several_tasks = len({one.get("task") for one in tags}) > 1
    for tag in dict.fromkeys(tag for one in tags for tag in one):
        labels = [f"{tag} {one[tag]}" if tag in one else None for one in tags]
        if len(set(labels)) > _MOST_VALUES or (tag == "task" and not has_several_tasks):
            continue
        yield from Means(numbers, {"symbol": labels}).records(metric, values, set=test_set)
        if has_several_tasks and tag != "task":
            within_task = [label and f"{one['task']}/{label}" for label, one in zip(labels, tags, strict=True)]
            yield from Means(numbers, {"symbol": within_task}).records(metric, values, set=test_set)


def _completions(subject: Subject, test_set: str, problems: Sequence[Example], made: Sequence[Attempt]) -> pa.Table:
    """Tabulate the attempts. `completion` has a line for each step, and `last_prompt` is the last one's prompt."""
    exam, rows = subject.inputs.exam, []
    for problem, (outcome, turns) in zip(problems, made, strict=True):
        completion = "\n".join(answer for _, answer in turns)
        row = {"step": subject.step, "set": test_set, "prompt": problem.prompt, "completion": completion}
        row["reference"] = "\n".join(one.answer for one in steps_of(problem))
        if problem.steps:
            row["last_prompt"] = turns[-1][0] if turns else problem.prompt
        row |= {"is_right": outcome.is_right, "kind": outcome.kind, **exam.details, **outcome.details}
        if outcome.reward is not None:
            row["reward"] = outcome.reward
        if subject.step >= subject.inputs.final_step and not outcome.is_right and outcome != TOO_LONG:
            row |= exam.explain(problem, completion)
        rows.append(row | {f"tag {tag}" if tag in row else tag: value for tag, value in problem.tags.items()})
    columns = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in columns})


_ACCURACY = {"new problems": "test/accuracy", "trained problems": "seen/accuracy"}
_WORDS = {"a step's first word": "test/first_word_accuracy", "a step's later words": "test/later_words_accuracy"}
_RULES = ("conclusions/accuracy", "conclusions-held-out/accuracy")
_METRICS = {
    "accuracy": share_metric("accuracy", nearest="nearest_accuracy"),
    "exact_match": share_metric("exact match"),
    "reward": Metric(label="mean reward", better="higher"),
    "share": Metric(label="answers", unit="share"),
}
_STEP_METRICS = {
    "step_accuracy": share_metric("accuracy of single steps"),
    "first_word_accuracy": share_metric("accuracy of a step's first word"),
    "later_words_accuracy": share_metric("accuracy of a step's later words"),
}
_SECTIONS = [
    SectionSpec(
        "Does it solve new problems?",
        "Decoding is greedy, and a problem counts as solved only if the task's judge accepts every step.",
        [
            FigureSpec(
                "accuracy",
                "Accuracy on new and trained problems",
                "Where both have the same tags, a gap between the two is memorisation.",
                [PanelSpec("accuracy", _ACCURACY, marks=list(_ACCURACY.values()))],
                "accuracy",
            )
        ],
        shares=_ACCURACY,
        leads=True,
    ),
    SectionSpec(
        "When is each step learned?",
        "Each step of a reference solution is tested on its own, by exact match. A step's first word says what to do. "
        "Its later words carry that out, and are scored given the right first word. "
        "A constant answer already scores on one kind of step, so an early rise in a single kind means little.",
        [
            FigureSpec(
                "words",
                "The parts of a step",
                "Steps of one word are left out.",
                [PanelSpec("accuracy", _WORDS)],
                "accuracy",
            )
        ],
        shares=_WORDS,
        by_tag={"single steps": "test/step_accuracy"},
    ),
    SectionSpec(
        "Which problems does it solve?",
        "Tags are correlated, so the effect of one may be confounded with another's.",
        [
            FigureSpec(
                "conclusions-by-rule",
                "Conclusions by rule",
                "A row turns light when the model draws correct conclusions from that rule's premises.",
                [PanelSpec("accuracy", parts_of=_RULES, by="rule")],
                "accuracy",
                heat=True,
                limits=(0, 1),
            )
        ],
        by_tag=_ACCURACY,
    ),
    SectionSpec("Sample outputs", details=["completions"]),
]
PROBE = Probe(
    "accuracy",
    measure,
    baseline,
    Declaration(
        _METRICS | _STEP_METRICS,
        analysed="overall",
        unanalysed_metrics=["share", "exact_match"],
        main_curves=[*_ACCURACY.values(), *_RULES],
        scores=[*_ACCURACY.values(), *_RULES, "statements/accuracy"],
        sections=_SECTIONS,
    ),
    needs="statements",
    details=("completions",),
)
FURTHER_SETS = Probe(
    "completions",
    measure_further_sets,
    declaration=replace(PROBE.declaration, metrics=_METRICS, main_curves=[], scores=[], sections=[]),
    needs="corpus",
    details=("completions",),
    family="conclusions",
    skips_step_0=True,
)
