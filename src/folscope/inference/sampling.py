"""Several sampled attempts at each problem, played against its judge."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor

from folscope.data.definition import Example, Judge, steps_of
from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.inference.answering import TOO_LONG, Attempt, play
from folscope.inference.decoding import complete, limit_of, most_probable
from folscope.model.backends.backend import Backend


@dataclass
class Sample:
    """One attempt, with the number of tokens that were drawn for it and the sum of their entropies, in nats."""

    problem: Example
    random: Random
    attempt: Attempt = field(init=False)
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
) -> list[Sample]:
    """Return `k` samples of each problem in turn. Each has its own random numbers, so batching changes none."""
    if not (isinstance(k, int) and k >= 1 and 0 <= temperature < math.inf):
        raise InputError(f"Sampling needs a whole k from 1 up and a temperature from 0 up, not {k} and {temperature}.")
    samples = [
        Sample(problem, Random(f"{seed}/{number}/{turn}"))
        for number, problem in enumerate(problems)
        for turn in range(k)
    ]
    references = {step.prompt: step.answer for problem in problems for step in steps_of(problem)}

    def reply(asking: Mapping[int, str]) -> dict[int, str | None]:
        distinct = list(dict.fromkeys(asking.values()))
        ids = dict(zip(distinct, codec.encode(list(map(codec.as_prompt, distinct))), strict=True))
        lengths = map(len, codec.encode([references.get(prompt, "") for prompt in distinct]))
        limits = {one: limit_of(len(ids[one]), n, backend.context) for one, n in zip(distinct, lengths, strict=True)}
        fitting = [number for number, prompt in asking.items() if limits[prompt]]
        prompts, stops = [ids[asking[n]] for n in fitting], [limits[asking[n]] or 0 for n in fitting]

        def choose(numbers: list[int], logits: Tensor) -> list[int]:
            drawing = [samples[fitting[number]] for number in numbers]
            for one in drawing:
                one.tokens += 1
            return _drawn(drawing, logits[:, : codec.size] / temperature) if temperature else most_probable([], logits)

        texts = complete(backend, prompts, stops, codec, choose)
        for number, text, stop in zip(fitting, texts, stops, strict=True):
            samples[number].was_cut |= len(text) >= stop
        answers = codec.decode(text[len(prompt) :] for prompt, text in zip(prompts, texts, strict=True))
        return dict.fromkeys(asking) | dict(zip(fitting, map(codec.as_answer, answers), strict=True))

    for one, attempt in zip(samples, play([one.problem for one in samples], judge, reply), strict=True):
        one.attempt = attempt._replace(outcome=TOO_LONG) if one.was_cut and attempt.outcome.score else attempt
    return samples


def _drawn(samples: list[Sample], logits: Tensor) -> list[int]:
    """Draw a token for each sample from its logits [sample, token], by inverting their cumulative distribution."""
    probabilities = logits.double().softmax(-1).cpu()
    for one, entropy in zip(samples, torch.special.entr(probabilities).sum(-1).tolist(), strict=True):
        one.entropy += entropy
    uniform = torch.tensor([[one.random.random()] for one in samples], dtype=torch.float64)  # [sample, 1]
    tokens = torch.searchsorted(probabilities.cumsum(-1), uniform, right=True)[:, 0]
    return list(tokens.clamp(max=logits.shape[1] - 1).tolist())


def pass_at(k: int, samples: int, right: int) -> float:
    """Estimate without bias the chance that some of `k` tries is right (Chen et al. 2021)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)
