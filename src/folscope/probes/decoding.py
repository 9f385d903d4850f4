"""Greedy decoding."""

from collections.abc import Sequence
from typing import cast

import torch

from folscope.model.fast import SmallGPT
from folscope.model.fast_decoding import Decoder
from folscope.model.gpt import GPT, Cache
from folscope.probes.predictors import GPTPredictor, HFPredictor, Predictor
from folscope.text.tokenizer import Codec

_UNWRITTEN = -1
_FULL_ENOUGH = 0.6


@torch.no_grad()
def complete(
    predictor: Predictor, prompts: Sequence[list[int]], limits: Sequence[int], codec: Codec
) -> list[list[int]]:
    """Each prompt with its continuation, up to an end token or to its limit of tokens in all."""
    if isinstance(predictor.model, SmallGPT) and predictor.model.runs_kernels:
        return _unpadded(predictor.model, prompts, limits, codec)
    if isinstance(predictor, GPTPredictor):
        return _right_aligned(predictor.model, prompts, limits, codec)
    return _in_step(cast(HFPredictor, predictor), prompts, limits, codec)


def _unpadded(model: SmallGPT, prompts: Sequence[list[int]], limits: Sequence[int], codec: Codec) -> list[list[int]]:
    texts = [list(prompt) for prompt in prompts]
    writing = [text for text, limit in zip(texts, limits, strict=True) if len(text) < limit]
    if not writing:
        return texts
    stops = [limit for prompt, limit in zip(prompts, limits, strict=True) if len(prompt) < limit]
    decoder = Decoder(model, len(writing), max(stops))
    ids = torch.tensor([token for text in writing for token in (codec.start, *text)])
    hidden = decoder.read_prompts(ids, torch.tensor([1 + len(text) for text in writing]))  # [text, width]
    going, ends = list(range(len(writing))), set(codec.ends)
    while True:
        chosen = dict(zip(going, (hidden @ model.unembedding.T).argmax(-1).tolist(), strict=True))
        for number in (number for number in going if chosen[number] not in ends):
            writing[number].append(chosen[number])
        going = [number for number in going if chosen[number] not in ends and len(writing[number]) < stops[number]]
        if not going:
            return texts
        hidden = decoder.read_next(*torch.tensor([[chosen[n], n, len(writing[n])] for n in going]).T.contiguous())


def _right_aligned(model: GPT, prompts: Sequence[list[int]], limits: Sequence[int], codec: Codec) -> list[list[int]]:
    """All prompts are read at once, behind padding that they cannot see. Rows that have ended leave the batch."""
    texts = [list(prompt) for prompt in prompts]
    width = 1 + max(map(len, prompts))
    ids = torch.tensor([[codec.start] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    lengths = torch.tensor([1 + len(prompt) for prompt in prompts], device=model.device)
    places = (torch.arange(-width, 0, device=model.device) + lengths[:, None]).clamp(min=0)  # [prompt, width]
    cache = Cache(width + max(limit - len(prompt) for prompt, limit in zip(prompts, limits, strict=True)))
    in_batch = list(range(len(prompts)))
    writing = {number for number in in_batch if len(texts[number]) < limits[number]}
    while writing:
        chosen = (model.hidden(ids, places, cache)[:, -1] @ model.unembedding.T).argmax(-1)  # [row]
        for number, token in zip(in_batch, chosen.tolist(), strict=True):
            if number in writing and token not in codec.ends:
                texts[number].append(token)
            if token in codec.ends or len(texts[number]) >= limits[number]:
                writing.discard(number)
        ids, places = chosen[:, None], (places[:, -1:] + 1).clamp(max=model.config.context - 1)
        if 0 < len(writing) < _FULL_ENOUGH * len(in_batch):
            rows = torch.tensor([row for row, number in enumerate(in_batch) if number in writing], device=model.device)
            in_batch, ids, places = sorted(writing), ids[rows], places[rows]
            cache.keep(rows)
    return texts


def _in_step(
    predictor: HFPredictor, prompts: Sequence[list[int]], limits: Sequence[int], codec: Codec
) -> list[list[int]]:
    """This needs no mask, which not every model takes: a longer prompt is still being read while others write."""
    width = max(limits)
    padded = [[codec.start, *prompt] + [_UNWRITTEN] * (width - len(prompt)) for prompt in prompts]
    rows = torch.tensor(padded, device=predictor.device)  # [prompt, 1 + width]
    stops = torch.tensor(limits, device=predictor.device)
    ends = torch.tensor(codec.ends, device=predictor.device)
    done = torch.zeros_like(stops, dtype=torch.bool)
    next_logits = predictor.reader()
    read = 0
    for place in range(min(map(len, prompts)) + 1, width + 1):
        chosen = next_logits(rows[:, read:place]).argmax(-1).masked_fill(done, codec.end)
        rows[:, place] = torch.where(rows[:, place] == _UNWRITTEN, chosen, rows[:, place])
        done |= torch.isin(rows[:, place], ends) | (place >= stops)
        read = place
        if done.all():
            break
    return [[token for token in row[1:] if token not in (*codec.ends, _UNWRITTEN)] for row in rows.tolist()]
