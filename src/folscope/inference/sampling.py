"""Several sampled attempts at each problem, played against its judge."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from numbers import Integral
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from folscope.data.definition import Example, Judge, steps_of
from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.inference.answering import TOO_LONG, Attempt, play
from folscope.inference.decoding import complete, limit_of, most_probable
from folscope.model.backends.backend import Backend, HFBackend


class Turn(NamedTuple):
    """The tokens of a prompt, and those that were drawn after it. Unless they were cut, the last is an end token."""

    prompt: list[int]
    answer: list[int]


@dataclass
class Sample:
    """One attempt, with the number of tokens that were drawn for it and the sum of their entropies, in nats."""

    problem: Example
    random: Random
    attempt: Attempt = field(init=False)
    turns: list[Turn] = field(default_factory=list)
    tokens: int = 0
    entropy: float = 0.0
    was_cut: bool = False


def sample(
    backend: Backend,
    codec: Codec,
    problems: Sequence[Example],
    judge: Judge,
    k: int = 1,
    temperature: float = 1.0,
    seed: object = 0,
    tidy: Callable[[str], str] = str,
) -> list[Sample]:
    """Return `k` samples of each problem in turn.

    A sample's random numbers come from the seed and its prompt, so other problems change none, and two calls with
    different prompts share none. A model of `transformers` writes on, and `tidy` cuts that down to its answer.
    """
    if not (isinstance(k, Integral) and k >= 1 and 0 <= temperature < math.inf):
        raise InputError(f"Sampling needs a whole k from 1 up and a temperature from 0 up, not {k} and {temperature}.")
    turns: defaultdict[str, Iterator[int]] = defaultdict(count)  # by prompt, which may be given twice
    samples = [
        Sample(problem, Random(f"{seed}/{next(turns[problem.prompt])}/{problem.prompt}"))
        for problem in problems
        for _ in range(k)
    ]
    tidy = tidy if isinstance(backend, HFBackend) else str
    references = {step.prompt: step.answer for problem in problems for step in steps_of(problem)}

    def reply(asking: Mapping[int, str]) -> dict[int, str | None]:
        distinct = list(dict.fromkeys(asking.values()))
        ids = dict(zip(distinct, codec.encode(list(map(codec.as_prompt, distinct))), strict=True))
        lengths = map(len, codec.encode([references.get(prompt, "") for prompt in distinct]))
        limits = {one: limit_of(len(ids[one]), n, backend) for one, n in zip(distinct, lengths, strict=True)}
        fitting = [number for number, prompt in asking.items() if limits[prompt]]
        prompts, stops = [ids[asking[n]] for n in fitting], [limits[asking[n]] or 0 for n in fitting]

        def choose(numbers: list[int], logits: Tensor) -> list[int]:
            drawing = [samples[fitting[number]] for number in numbers]
            for one in drawing:
                one.tokens += 1
            if not temperature:
                return most_probable(numbers, logits)
            return _drawn(drawing, logits[:, : codec.size].double() / temperature)

        texts = complete(backend, prompts, stops, codec, choose)
        written = codec.decode(text[len(prompt) :] for prompt, text in zip(prompts, texts, strict=True))
        answers = [tidy(codec.as_answer(whole)).strip() for whole in written]
        for number, text, stop, whole, answer in zip(fitting, texts, stops, written, answers, strict=True):
            samples[number].was_cut |= len(text) >= stop and answer == whole.strip()
            prompt = ids[asking[number]]
            samples[number].turns.append(Turn(prompt, text[len(prompt) :] + [codec.end] * (len(text) < stop)))
        return dict.fromkeys(asking) | dict(zip(fitting, answers, strict=True))

    for one, attempt in zip(samples, play([one.problem for one in samples], judge, reply), strict=True):
        one.attempt = attempt._replace(outcome=TOO_LONG) if one.was_cut and attempt.outcome.score else attempt
    return samples


def _drawn(samples: list[Sample], logits: Tensor) -> list[int]:
    """Draw a token for each sample from its logits [sample, token], by inverting their cumulative distribution."""
    probabilities = logits.softmax(-1).cpu()
    for one, entropy in zip(samples, torch.special.entr(probabilities).sum(-1).tolist(), strict=True):
        one.entropy += entropy
    uniform = torch.tensor([[one.random.random()] for one in samples], dtype=torch.float64)  # [sample, 1]
    tokens = torch.searchsorted(probabilities.cumsum(-1), uniform, right=True)[:, 0]
    return list(tokens.clamp(max=logits.shape[1] - 1).tolist())


def pass_at(k: int, samples: int, right: int) -> float:
    """Estimate without bias the chance that some of `k` tries is right (Chen et al. 2021)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)
