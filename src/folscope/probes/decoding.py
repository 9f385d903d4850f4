"""Greedy decoding."""

import re
from collections.abc import Sequence

import torch

from folscope.logic.english.wordings import fixed
from folscope.probes.predictors import Predictor
from folscope.text.tokenizer import Codec

_UNWRITTEN = -1


@torch.no_grad()
def complete(
    predictor: Predictor, prompts: Sequence[list[int]], limits: Sequence[int], codec: Codec
) -> list[list[int]]:
    """Each prompt with its continuation, up to an end token or to its limit of tokens in all.

    Rows go in step, so that they need no mask: a longer prompt is still being read while others write.
    """
    width = max(limits)
    padded = [[codec.start, *prompt] + [_UNWRITTEN] * (width - len(prompt)) for prompt in prompts]
    rows = torch.tensor(padded, device=predictor.device)  # [prompt, 1 + width]
    stops = torch.tensor(limits, device=predictor.device)
    ends = torch.tensor(codec.ends, device=predictor.device)
    done = torch.zeros_like(stops, dtype=torch.bool)
    next_logits = predictor.reader(width)
    read = 0
    for place in range(min(map(len, prompts)) + 1, width + 1):
        chosen = next_logits(rows[:, read:place]).argmax(-1).masked_fill(done, codec.end)
        rows[:, place] = torch.where(rows[:, place] == _UNWRITTEN, chosen, rows[:, place])
        done |= torch.isin(rows[:, place], ends) | (place >= stops)
        read = place
        if done.all():
            break
    return [[token for token in row[1:] if token not in (*codec.ends, _UNWRITTEN)] for row in rows.tolist()]


def first_statement(text: str, prompt: str, rambles: bool) -> str:
    """A model that was not trained on single statements writes on, so its English is cut before the first sentence
    that does not go on with the conclusion."""
    text = text.partition("\n")[0].strip()
    if not rambles:
        return text
    links = "|".join(re.escape(link) for level in ("also", "thence", "equivalently") for link in fixed(level))
    stop = re.compile(rf"\. (?!{links})", re.IGNORECASE).search(text, len(prompt))
    return text[: stop.start() + 1] if stop else text
