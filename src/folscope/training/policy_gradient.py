"""The policy gradient's loss, with clipped ratios and a KL term, as in GRPO (arXiv 2402.03300)."""

from typing import NamedTuple

import torch
from torch import Tensor

from folscope.model.backends.backend import IGNORED, Backend


class Policy(NamedTuple):
    """What the loss needs for each sampled token. It is stored as the last axis of an array, in this order."""

    advantage: Tensor
    sampled: Tensor  # the token's log-probability when it was sampled
    reference: Tensor  # the same in the reference model, if `kl` is above 0
    clip: Tensor
    kl: Tensor


def log_probabilities(
    backend: Backend, ids: Tensor, targets: Tensor, position_ids: Tensor | None, words: int
) -> Tensor:
    """Return those of the targets [batch, time] that are scored, among the `words` tokens that sampling draws from."""
    scored = (targets.flatten() != IGNORED).nonzero()[:, 0]
    logits = backend.logits(ids, scored, position_ids)[:, :words].float()  # [scored, words]
    return logits.log_softmax(-1).gather(1, targets.flatten()[scored, None])[:, 0]


def summed_loss(log_p: Tensor, policy: Tensor) -> Tensor:
    """Sum the loss of tokens with these log-probabilities. One whose `policy` [token, 5] is NaN is imitated."""
    is_imitated = policy[:, 0].isnan()
    advantage, sampled, reference, clip, kl = Policy(*policy[~is_imitated].unbind(1))
    ratio = (log_p[~is_imitated] - sampled).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    gap = (reference - log_p[~is_imitated]) * (kl > 0)
    divergence = gap.exp() - gap - 1  # never negative, and on average the KL divergence from the reference
    return (kl * divergence - gain).sum() - log_p[is_imitated].sum()
