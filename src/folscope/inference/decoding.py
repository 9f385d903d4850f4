"""Decoding: the one loop that has a model write on from its prompts."""

from collections.abc import Sequence

import torch

from folscope.data.tokenizer import Codec
from folscope.model.backends.backend import Backend


@torch.no_grad()
def complete(backend: Backend, prompts: Sequence[list[int]], limits: Sequence[int], codec: Codec) -> list[list[int]]:
    """Return each prompt with its greedy continuation, up to an end token or to its limit of tokens in all."""
    texts = [[codec.start, *prompt] for prompt in prompts]
    writing = {number for number, prompt in enumerate(prompts) if len(prompt) < limits[number]}
    for numbers, logits in backend.next_logits(texts, writing, max(limits)) if writing else ():
        for number, token in zip(numbers, logits.argmax(-1).tolist(), strict=True):
            if token not in codec.ends:
                texts[number].append(token)
            if token in codec.ends or len(texts[number]) > limits[number]:
                writing.remove(number)
    return [text[1:] for text in texts]
