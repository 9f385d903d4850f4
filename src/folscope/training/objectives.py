"""What a model is to learn from its own attempts at a problem: the best of them, or their differences in reward."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from folscope.data.definition import Example, Judge, Tidy
from folscope.data.sources import Attempts
from folscope.data.tokenizer import Codec
from folscope.inference.answering import replayed
from folscope.inference.sampling import Sample, Turn
from folscope.store.extensions import wrap_user_errors


class Lesson(NamedTuple):
    """The turns of one attempt that are trained on. They are imitated if they have no advantage."""

    number: int  # in its group
    turns: Sequence[Turn]
    advantage: float | None = None


def reward_of(sample: Sample) -> float:
    return sample.attempt.outcome.score


def best(group: Sequence[Sample], judge: Judge, tidy: Tidy | None, codec: Codec) -> Iterator[Lesson]:
    """Yield the attempt with the highest reward, and then the fewest turns, unless its reward is 0."""
    number, sample = min(enumerate(group), key=lambda one: (-reward_of(one[1]), len(one[1].turns)))
    if not reward_of(sample):
        return
    turns = _tidied(sample, judge, tidy) if tidy else sample.attempt.turns
    prompts = codec.encode([codec.as_prompt(prompt) for prompt, _ in turns])
    wholes = codec.encode([f"{codec.as_prompt(prompt)} {answer}" for prompt, answer in turns])
    answers = [[*whole[len(prompt) :], codec.end] for prompt, whole in zip(prompts, wholes, strict=True)]
    yield Lesson(number, list(map(Turn, prompts, answers)))


def _tidied(sample: Sample, judge: Judge, tidy: Tidy) -> list[tuple[str, str]]:
    """Return the turns of an attempt as its task tidies it, if the judge gives those as much."""
    problem: Example = sample.problem
    with wrap_user_errors(f'The task "{problem.tags["task"]}" could not tidy an attempt'):
        answers = list(tidy(problem, [answer for _, answer in sample.attempt.turns]))
    attempt = replayed(problem, judge, answers)
    return attempt.turns if attempt and attempt.outcome.score >= reward_of(sample) else sample.attempt.turns


def against_the_mean(group: Sequence[Sample], source: Attempts) -> Iterator[Lesson]:
    """Yield each attempt that has something to teach, with its reward less the mean of its group.

    `brevity` takes a share off the reward of a longer attempt. That never brings it down to a wrong one's.
    """
    longest = max(len(sample.turns) for sample in group) or 1
    rewards = [reward_of(sample) * (1 - source.brevity * len(sample.turns) / longest) for sample in group]
    if len(set(rewards)) > 1 or source.kl:
        mean = sum(rewards) / len(rewards)
        yield from (Lesson(number, sample.turns, rewards[number] - mean) for number, sample in enumerate(group))
