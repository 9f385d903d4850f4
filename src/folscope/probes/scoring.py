"""Log-probabilities of encoded examples. Each is read alone, after one end-of-text token."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from folscope.probes.predictors import Predictor
from folscope.text.alignment import Encoded


class _Batch(NamedTuple):
    ids: Tensor
    wanted: Tensor
    targets: Tensor


class Scorer:
    """Lays the examples out in batches once, to score them at every step. Equal examples are read once."""

    def __init__(self, encoded: Encoded, end: int, predictor: Predictor, scored: np.ndarray | None = None) -> None:
        scored = np.full(len(encoded.ids), True) if scored is None else scored
        windows: dict[tuple[tuple[int, ...], tuple[int, ...]], list[np.ndarray]] = {}
        for low, high in pairwise(encoded.bounds.tolist()):
            sequence = (end, *encoded.ids[low:high].tolist())
            for start, first, stop in _windows(high - low, predictor.context):
                own = np.flatnonzero(scored[low + first : low + stop]) + first
                windows.setdefault((sequence[start : stop + 1], tuple((own - start).tolist())), []).append(low + own)

        order = sorted(windows, key=lambda window: -len(window[0]))
        rows, count = np.zeros(len(encoded.ids), np.int64), 0
        for window in order:
            for places in windows[window]:
                rows[places] = count + np.arange(len(places))
            count += len(window[1])
        self._rows = rows[scored]
        self._batches = list(_batches(order, end, _tokens_at_once(predictor)))

    def read(self, predictor: Predictor, columns: Callable[[Tensor], Tensor] | None = None) -> np.ndarray:
        """[scored tokens, 1 + columns]: each one's log-probability, then `columns` of the log-probabilities there."""
        parts = []
        for batch in self._batches:
            ids, wanted, targets = (tensor.to(predictor.device) for tensor in batch)
            log_p = predictor.logits(ids, wanted).float().log_softmax(-1)
            parts.append(torch.cat([log_p.gather(1, targets[:, None]), *([columns(log_p)] if columns else [])], 1))
        return torch.cat(parts).cpu().double().numpy()[self._rows]


def _windows(length: int, context: int) -> Iterator[tuple[int, int, int]]:
    """(start, first scored, stop). Past the context, each token sees at least half a context before it."""
    done = 0
    while done < length:
        stop = min(length, done + context // 2 if done else context)
        yield max(0, stop - context), done, stop
        done = stop


def _tokens_at_once(predictor: Predictor) -> int:
    if predictor.device.type == "cuda":
        return min(1 << 15, (1 << 28) // predictor.vocabulary)
    return max(512, min(2048, (1 << 22) // predictor.vocabulary))


def _batches(windows: list[tuple[tuple[int, ...], tuple[int, ...]]], end: int, tokens: int) -> Iterator[_Batch]:
    first = 0
    while first < len(windows):
        width = len(windows[first][0])
        own = windows[first : first + max(1, tokens // width)]
        first += len(own)
        rows = torch.tensor([sequence + (end,) * (width - len(sequence)) for sequence, _ in own])
        wanted = torch.tensor([row * (width - 1) + at for row, (_, places) in enumerate(own) for at in places]).long()
        yield _Batch(rows[:, :-1], wanted, rows[:, 1:].flatten()[wanted])
