"""Stick-breaking attention (Tan et al. 2024, arXiv 2410.17980): the nearest key that matches wins, however far away.

With β = sigmoid(q·k / √d − 2), a key gets its β times the product of (1 − β) over the keys after it, up to the query.
It needs no position encoding.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model.architecture import Architecture
from folscope.model.layout import Cache, HookPoint

OFFSET = 2.0  # taken from every score, so that an untrained head sees more than the last few tokens


class StickBreaking(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.out = nn.Linear(config.width, config.width, bias=False)
        nn.init.zeros_(self.out.weight)
        self.hook_q, self.hook_k, self.hook_v = HookPoint(), HookPoint(), HookPoint()
        self.hook_pattern, self.hook_z = HookPoint(), HookPoint()

    def forward(self, x: Tensor, position_ids: Tensor, cache: Cache | None = None) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)  # each [batch, time, head, head width]
        q, k, v = self.hook_q(q), self.hook_k(k), self.hook_v(v)
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)  # each [batch, head, time, head width]
        if cache:
            k, v = cache.extended((self, "k"), k), cache.extended((self, "v"), v)
        keys = torch.arange(k.shape[2], device=x.device)
        distance = keys[-x.shape[1] :, None] - keys  # [query, key]
        visible = (distance >= 0) & (distance <= position_ids[:, None, :, None])  # [batch, 1, query, key]
        scores = (q @ k.mT).to(self.out.weight.dtype) / math.sqrt(q.shape[-1])  # not in bf16, as many are summed
        pattern = self.weights(scores.masked_fill(~visible, -torch.inf), distance)  # [batch, head, query, key]
        pattern = self.hook_pattern(self.followed(pattern, x, position_ids, cache))
        z = self.hook_z((pattern.to(v.dtype) @ v).transpose(1, 2))  # [batch, time, head, head width]
        return self.out(z.flatten(2))

    def weights(self, scores: Tensor, distance: Tensor) -> Tensor:
        """Turn scores [batch, head, query, key] into weights. A key that is not visible has the score −∞."""
        logits = scores - OFFSET
        passed = F.logsigmoid(-logits)  # log(1 − β)
        passed_after = F.pad(passed[..., 1:], (0, 1)).flip(-1).cumsum(-1).flip(-1)  # summed over the later keys
        return logits.sigmoid() * passed_after.exp()

    def followed(self, pattern: Tensor, x: Tensor, position_ids: Tensor, cache: Cache | None) -> Tensor:
        """Return the pattern that the heads follow, which a subclass may make of their own."""
        return pattern
