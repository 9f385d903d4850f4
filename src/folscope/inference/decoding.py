"""Decoding: the one loop that has a model write on from its prompts, greedily or by sampling."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from folscope.data.tokenizer import Codec
from folscope.model.backends.backend import Backend, HFBackend

Choose = Callable[[list[int], Tensor], list[int]]  # from some prompts' numbers and logits [text, vocabulary] to tokens
_AT_ONCE = 192  # texts
_SPARE_TOKENS = 16  # an answer is cut at twice the length of its reference or its prompt, and so many more


def most_probable(_: list[int], logits: Tensor) -> list[int]:
    """Choose each text's most probable token."""
    return list(logits.argmax(-1).tolist())


def limit_of(prompt: int, reference: int, backend: Backend) -> int | None:
    """Return the tokens in all at which an answer is cut, or None if a prompt and a reference so long do not fit."""
    if prompt + reference >= backend.context:
        return None
    room = 2 * max(prompt, reference) if reference else max(backend.trained_context - prompt, 2 * prompt)
    if reference and isinstance(backend, HFBackend):  # it may never stop
        room = 2 * reference
    return min(backend.context, prompt + room + _SPARE_TOKENS)


@torch.no_grad()
def complete(
    backend: Backend, prompts: Sequence[list[int]], limits: Sequence[int], codec: Codec, choose: Choose = most_probable
) -> list[list[int]]:
    """Return each prompt with its continuation, up to an end token or to its limit of tokens in all."""
    texts = [[codec.start, *prompt] for prompt in prompts]

    def write(batch: list[int]) -> None:
        writing = set(range(len(batch)))
        for rows, logits in backend.next_logits([texts[n] for n in batch], writing, max(limits[n] for n in batch)):
            numbers = [batch[row] for row in rows]
            for row, number, token in zip(rows, numbers, choose(numbers, logits), strict=True):
                if token not in codec.ends:
                    texts[number].append(token)
                if token in codec.ends or len(texts[number]) > limits[number]:
                    writing.remove(row)

    unended = [number for number, prompt in enumerate(prompts) if len(prompt) < limits[number]]
    unended.sort(key=lambda number: (len(prompts[number]), prompts[number]))  # so that equal prompts are read once
    list(backend.parallel_map(write, [unended[first : first + _AT_ONCE] for first in range(0, len(unended), _AT_ONCE)]))
    return [text[1:] for text in texts]
