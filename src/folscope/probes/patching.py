"""Activation patching: what a corrupted prompt's answer regains when one activation is taken from the clean prompt."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from folscope.data.definition import Example
from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.model import hooks
from folscope.model.gpt import GPT
from folscope.model.models import architecture_of, device_of
from folscope.model.parts import Component, components
from folscope.probes.means import paired_ratio_interval

_LEAST_GAP = 0.1  # in logits, for a share of it to be given


class Contrast:
    """Pairs as ids. Each text ends where the two answers first differ, so it has any words that they begin with."""

    def __init__(self, model: nn.Module, codec: Codec, pairs: Sequence[tuple[Example, Example]]) -> None:
        if not pairs or any(
            not isinstance(pair, tuple | list) or list(map(type, pair)) != [Example] * 2 for pair in pairs
        ):
            raise InputError(
                "Patching needs a list of (clean, corrupted) pairs of folscope.Example, with at least one."
            )
        self.model = model
        clean, corrupted = zip(*(_ids_of(codec, *pair, architecture_of(model).context) for pair in pairs), strict=True)
        self.last = torch.tensor([len(ids) - 2 for ids in clean], device=device_of(model))  # [pair]
        self.answers = torch.stack([torch.stack([ids[-1] for ids in side]) for side in (clean, corrupted)], 1)
        self.clean, self.corrupted = (
            pad_sequence([ids[:-1] for ids in side], batch_first=True, padding_value=codec.end).to(device_of(model))
            for side in (clean, corrupted)
        )  # each [pair, time]

    def logit_differences(self, ids: Tensor, changes: dict[str, hooks.Hook]) -> np.ndarray:
        """Return, for each pair, the logit of the clean answer's token less that of the corrupted one's."""
        with hooks.hooked(self.model, changes):
            logits = self.model(ids)[torch.arange(len(ids)), self.last].double().cpu()  # [pair, vocabulary]
        clean, corrupted = logits.gather(1, self.answers).T
        return (clean - corrupted).numpy()


def _ids_of(codec: Codec, clean: Example, corrupted: Example, context: int) -> tuple[Tensor, Tensor]:
    """Encode a pair, up to and with the first tokens in which the answers differ."""
    prompts = [codec.as_prompt(example.prompt) for example in (clean, corrupted)]
    texts = [f"{prompts[0].rstrip()} {clean.answer}", f"{prompts[1].rstrip()} {corrupted.answer}"]
    first, second = ([codec.start, *ids, codec.end] for ids in codec.encode(texts))
    start, other_start = (1 + len(ids) for ids in codec.encode(prompts))
    end = next((at for at in range(start, min(len(first), len(second))) if first[at] != second[at]), None)
    pair = f'"{clean.prompt[:60]}" and "{corrupted.prompt[:60]}"'
    if start != other_start or first[:start] == second[:start] or end is None:
        raise InputError(f"{pair}: a pair needs different prompts of equally many tokens, and different answers.")
    if end > context:
        raise InputError(f"{pair}: they take {end:,} positions, and the context holds {context:,}.")
    return torch.tensor(first[: end + 1]), torch.tensor(second[: end + 1])


@torch.no_grad()
def patch(model: nn.Module, codec: Codec, pairs: Sequence[tuple[Example, Example]]) -> pd.DataFrame:
    """Patch each part of a model at each position, and return a row for each.

    `effect` is the mean rise in the logit difference, and `gap` the rise with the whole clean prompt. `share` is their
    ratio, with a 95% interval over pairs from `share_low` to `share_high`. All three are NaN unless the model clearly
    tells the prompts apart.
    """
    contrast = Contrast(model, codec, pairs)
    sites = list(_sites(model))
    clean = hooks.activations(model, contrast.clean, {site.point for site in sites})
    unpatched = contrast.logit_differences(contrast.corrupted, {})
    gaps = contrast.logit_differences(contrast.clean, {}) - unpatched
    gap = gaps.mean()
    is_clear = gap > _LEAST_GAP + (2 * stats.sem(gaps) if len(pairs) > 1 else 0)
    rows = []
    for position, at in _positions(contrast, codec).items():
        for site in sites:
            changes = site.replacing(clean[site.point], at)
            effects = contrast.logit_differences(contrast.corrupted, changes) - unpatched
            stderr = stats.sem(effects) if len(pairs) > 1 else np.nan
            low, high = paired_ratio_interval(effects, gaps) if is_clear else (np.nan, np.nan)
            rows.append((site.name, site.layer, site.head, position, effects.mean(), stderr, low, high))
    columns = ["part", "layer", "head", "position", "effect", "stderr"]
    table = pd.DataFrame(rows, columns=[*columns, "share_low", "share_high"]).astype({"head": "Int64"})
    table = table.assign(gap=gap, share=table.effect / gap if is_clear else np.nan, pairs=len(pairs))
    return table[[*columns, "gap", "share", "share_low", "share_high", "pairs"]]


def _sites(model: nn.Module) -> Iterator[Component]:
    """Yield the model's parts, and in our GPT the residual stream before each layer."""
    for layer, parts in groupby(components(model), lambda part: part.layer):
        if isinstance(model, GPT):
            yield Component(f"residual before {layer}", layer, None, f"blocks.{layer}.hook_resid_pre", {})
        yield from parts


def _positions(contrast: Contrast, codec: Codec) -> dict[str, Tensor]:
    """Name masks [pair, time]: for one pair each token from the first changed one, and for several their parts."""
    is_changed = contrast.clean != contrast.corrupted
    time = torch.arange(is_changed.shape[1], device=is_changed.device)[None]
    is_last, is_reached = time == contrast.last[:, None], is_changed.cumsum(1) > 0
    if len(is_changed) == 1:
        tokens = codec.decode([token] for token in contrast.clean[0].tolist())
        masks = {f"{at} {token}": time == at for at, token in enumerate(tokens) if is_reached[0, at]}
    else:
        is_between = is_reached & ~is_changed & (time < contrast.last[:, None])
        masks = {"changed": is_changed & ~is_last, "between": is_between, "last": is_last}
    return {name: mask for name, mask in masks.items() if mask.any()} | {"all": is_reached}
