"""Accuracy on each rung of the corpus's ladders of complexity.

`accuracy` is the judge's ruling on greedy answers. For `exact_match`, every step must equal the reference's.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from folscope.data.definition import Example
from folscope.data.rungs import Rung, stored_rungs
from folscope.inference.answering import GreedyAnswerer, attempts
from folscope.probes.accuracy import trained_ranges, unless_cut
from folscope.probes.interface import Probe
from folscope.probes.means import Means
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec, share_metric
from folscope.store.records import Record


def measure(subject: Subject) -> Iterator[Record]:
    rungs = rungs_of(subject)
    problems = [problem for rung in rungs for problem in rung.problems]
    if not problems:
        return
    references = [step for problem in problems for step in problem.steps]
    answerer = GreedyAnswerer(subject.backend, subject.inputs.codec, references)
    right_steps, mistakes = _first_mistakes(answerer, [problem.steps for problem in problems])
    is_right = mistakes == "none"
    if judged := [number for number, problem in enumerate(problems) if problem.tags]:
        made = attempts(answerer, [problems[number] for number in judged], subject.inputs.exam.judge)
        is_right[judged] = [unless_cut(attempt, answerer).outcome.is_right for attempt in made]
    shares = {
        "accuracy": is_right,
        "exact_match": mistakes == "none",
        "first_step_accuracy": right_steps > 0,
        "first_word_accuracy": (right_steps > 0) | (mistakes == "later word"),
        "wrong_first_word": mistakes == "first word",
        "wrong_later_word": mistakes == "later word",
    }
    if all(len(problem.steps) == 1 for problem in problems):
        del shares["first_step_accuracy"]
    by_rung = rung_means(rungs)
    for metric, holds in shares.items():
        yield from by_rung.records(metric, holds.astype(float), set="ladder")


def rung_means(rungs: Sequence[Rung]) -> Means:
    """Group the rungs' problems under symbols such as "depth 5"."""
    labels = [f"{rung.ladder} {rung.value}" for rung in rungs for _ in rung.problems]
    return Means(np.arange(len(labels)), {"symbol": labels})


def baseline(subject: Subject) -> Iterator[Record]:
    if subject.inputs.training and rungs_of(subject):
        yield from trained_ranges(subject.inputs)
    for ladder, value, problems, left_out in rungs_of(subject):
        drawn = left_out + len(problems)
        yield Record("left_out", left_out / drawn, "ladder", symbol=f"{ladder} {value}", n=drawn)


def rungs_of(subject: Subject) -> list[Rung]:
    corpus = subject.inputs.corpus
    return subject.inputs.once("ladders", lambda: list(stored_rungs(corpus)) if corpus else [])


def _first_mistakes(answerer: GreedyAnswerer, problems: Sequence[Sequence[Example]]) -> tuple[np.ndarray, np.ndarray]:
    """Return each problem's number of steps before its first mistake, and where in the step that is."""
    right_steps, mistakes = np.zeros(len(problems), int), np.full(len(problems), "none", object)
    going = list(range(len(problems)))
    while going:
        steps = [problems[number][right_steps[number]] for number in going]
        for number, forced in zip(going, answerer.teacher_forced([step.prompt for step in steps]), strict=True):
            if forced and forced.is_greedy.all():
                right_steps[number] += 1
            else:
                mistakes[number] = "later word" if forced and forced.is_greedy[0] else "first word"
        going = [n for n in going if mistakes[n] == "none" and right_steps[n] < len(problems[n])]
    return right_steps, mistakes


_SECTION = SectionSpec(
    "How far beyond training does it reach?",
    "A ladder has new problems at several values of one tag. Other tags may grow with it, unless the task holds them "
    "equal, as prove does. A problem counts if the task's judge accepts every step.",
    [
        FigureSpec(
            "ladders",
            "The ladders over training",
            "A row is a rung. It turns light when the model solves its problems.",
            [PanelSpec("accuracy", parts_of=["ladder/accuracy"])],
            "accuracy",
            heat=True,
            limits=(0, 1),
        )
    ],
    by_tag={"whole problems": "ladder/accuracy", "first steps": "ladder/first_step_accuracy"},
)
_METRICS = {
    "accuracy": share_metric("accuracy"),
    "exact_match": share_metric("exact match"),
    "first_step_accuracy": share_metric("accuracy of the first step"),
    "first_word_accuracy": share_metric("accuracy of the first step's first word"),
    "wrong_first_word": Metric(label="first mistakes in a step's first word", unit="share", better="lower"),
    "wrong_later_word": Metric(label="first mistakes in a step's later words", unit="share", better="lower"),
}
PROBE = Probe(
    "ladders",
    measure,
    baseline,
    Declaration(_METRICS, analysed="named", main_curves=[], sections=[_SECTION]),
    needs="corpus",
    reads_judge=lambda corpus: any(rung.problems[0].tags for rung in stored_rungs(corpus)),
)
