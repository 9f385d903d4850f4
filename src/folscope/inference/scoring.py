"""Log-probabilities of encoded examples. Each is read alone, after the start token."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from folscope.data.alignment import Encoded
from folscope.model.backends.backend import Backend, HFBackend
from folscope.progress import track


class _Window(NamedTuple):
    """As much of an example as fits in the context, and the places whose next token is scored."""

    ids: tuple[int, ...]
    scored: tuple[int, ...]


class _Batch(NamedTuple):
    ids: Tensor  # [batch, time]
    places: Tensor  # in the flattened batch
    targets: Tensor  # the token after each of those


class Scorer:
    """Lays the examples out in batches once, to score them at every step. Equal examples are read once."""

    def __init__(
        self, encoded: Encoded, start_token: int, predictor: Backend, scored: np.ndarray | None = None
    ) -> None:
        scored = np.full(len(encoded.ids), True) if scored is None else scored
        tokens_of: dict[_Window, list[np.ndarray]] = {}  # where in `encoded` each copy of a window is scored
        for low, high in pairwise(encoded.bounds.tolist()):
            sequence = (start_token, *encoded.ids[low:high].tolist())
            for start, first, stop in _windows(high - low, predictor.context):
                places = np.flatnonzero(scored[low + first : low + stop]) + first
                window = _Window(sequence[start : stop + 1], tuple((places - start).tolist()))
                if len(places) or not tokens_of:  # one is kept in any case, so that there is a batch
                    tokens_of.setdefault(window, []).append(low + places)

        longest_first = sorted(tokens_of, key=lambda window: -len(window.ids))
        row_of_token = np.zeros(len(encoded.ids), np.int64)
        rows = 0
        for window in longest_first:
            for tokens in tokens_of[window]:
                row_of_token[tokens] = rows + np.arange(len(tokens))
            rows += len(window.scored)
        self._rows = torch.from_numpy(row_of_token[scored])
        self._batches = list(_batches(longest_first, start_token, tokens_at_once(predictor)))

    def log_probabilities(self, predictor: Backend, more: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """[scored token, 1 + columns]: each one's log-probability, then what `more` makes of all of them there."""

        def of_batch(batch: _Batch) -> Tensor:
            ids, places, targets = (tensor.to(predictor.device) for tensor in batch)
            log_p = predictor.logits(ids, places).float().log_softmax(-1)  # [place, vocabulary]
            of_target = log_p.gather(1, targets[:, None])
            return torch.cat([of_target, more(log_p)], 1) if more else of_target

        parts = predictor.parallel_map(of_batch, self._batches)
        if isinstance(predictor, HFBackend):  # a run's own model has the bar of its training
            parts = iter(track(parts, "Batches", len(self._batches)))
        return torch.cat(list(parts)).cpu()[self._rows]

    @torch.no_grad()
    def read(self, predictor: Backend, more: Callable[[Tensor], Tensor] | None = None) -> np.ndarray:
        return self.log_probabilities(predictor, more).double().numpy()

    def losses(self, predictor: Backend) -> np.ndarray:
        return -self.read(predictor)[:, 0]


def _windows(length: int, context: int) -> Iterator[tuple[int, int, int]]:
    """(start, first scored, stop). Past the context, each token sees at least half a context before it."""
    done = 0
    while done < length:
        stop = min(length, done + context // 2 if done else context)
        yield max(0, stop - context), done, stop
        done = stop


def tokens_at_once(predictor: Backend) -> int:
    if predictor.device.type == "cuda":
        return min(1 << 15, (1 << 28) // predictor.vocabulary)
    return max(512, min(1024, (1 << 22) // predictor.vocabulary))


def _batches(longest_first: list[_Window], padding: int, tokens: int) -> Iterator[_Batch]:
    first = 0
    while first < len(longest_first):
        width = len(longest_first[first].ids)
        windows = longest_first[first : first + max(1, tokens // width)]
        first += len(windows)
        rows = torch.tensor([window.ids + (padding,) * (width - len(window.ids)) for window in windows])
        places = [row * (width - 1) + place for row, window in enumerate(windows) for place in window.scored]
        flat_places = torch.tensor(places, dtype=torch.long)
        yield _Batch(rows[:, :-1], flat_places, rows[:, 1:].flatten()[flat_places])
