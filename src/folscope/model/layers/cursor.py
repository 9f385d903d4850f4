"""A cursor (after arXiv 2305.20019 and 2506.00920): heads that jump by content, and then move on a token at a time.

Each head has a gate g from the token's state. Its pattern is P[t, j] = g[t] P[t − 1, j − 1] + (1 − g[t]) A[t, j], where
A is its own attention. So it can copy a stretch of any length.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model.architecture import Architecture, alibi_slopes
from folscope.model.layers.stick_breaking import StickBreaking
from folscope.model.layout import Cache, HookPoint


class Cursor(StickBreaking):
    """A cursor that jumps by stick-breaking attention."""

    def __init__(self, config: Architecture) -> None:
        super().__init__(config)
        self.gate = nn.Linear(config.width, config.heads)
        self.hook_gate = HookPoint()

    def followed(self, pattern: Tensor, x: Tensor, position_ids: Tensor, cache: Cache | None) -> Tensor:
        gates = self.hook_gate(self.gate(x).to(pattern.dtype).sigmoid())  # [batch, time, head]
        gates = gates * (position_ids > 0)[..., None]  # an example starts with no cursor
        row = torch.zeros_like(pattern[:, :, 0])  # [batch, head, key]
        if cache and cache.length:
            row = F.pad(cache.state[self], (0, x.shape[1]))
        rows = []
        for gate, own in zip(gates[..., None].unbind(1), pattern.unbind(2), strict=True):
            moved_on = F.pad(row[..., :-1], (1, 0))
            row = torch.lerp(own, moved_on, gate)
            rows.append(row)
        if cache:
            cache.state[self] = row
        return torch.stack(rows, 2)


class AlibiCursor(Cursor):
    """A cursor that jumps by softmax attention with ALiBi (arXiv 2108.12409), for comparison."""

    def weights(self, scores: Tensor, distance: Tensor) -> Tensor:
        slopes = scores.new_tensor(alibi_slopes(self.heads))
        return (scores - slopes[:, None, None] * distance).softmax(-1)
