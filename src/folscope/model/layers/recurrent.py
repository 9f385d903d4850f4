"""An LSTM (Hochreiter and Schmidhuber 1997) as a mixer. Unlike attention, it can count (Weiss et al. 2018)."""

import torch
from torch import Tensor, nn

from folscope.model.architecture import Architecture
from folscope.model.layout import Cache, HookPoint, by_example


class LSTM(nn.Module):
    needs_mlp = False

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.width, config.width, batch_first=True)
        self.out = nn.Linear(config.width, config.width, bias=False)
        self.hook_state = HookPoint()

    def forward(self, x: Tensor, position_ids: Tensor, cache: Cache | None = None) -> Tensor:
        if cache:
            states = torch.cat([self._step(x[:, t, None], position_ids[:, t], cache) for t in range(x.shape[1])], 1)
        else:
            states = by_example(lambda rows: self.lstm(rows)[0], x, position_ids)  # [batch, time, width]
        return self.out(self.hook_state(states))

    def _step(self, x: Tensor, position_ids: Tensor, cache: Cache) -> Tensor:
        """Read one token of each text: [batch, 1, width]."""
        carried = cache.state.get(self, x.new_zeros(len(x), 2, x.shape[-1]))  # [batch, hidden or cell, width]
        hidden, cell = (carried * (position_ids > 0)[:, None, None]).transpose(0, 1).contiguous().split(1)
        state, (hidden, cell) = self.lstm(x, (hidden, cell))
        cache.state[self] = torch.stack([hidden[0], cell[0]], 1)
        return state
