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

    def __init__(self, encoded: Encoded, start_token: int, backend: Backend, scored: np.ndarray | None = None) -> None:
        scored = np.full(len(encoded.ids), True) if scored is None else scored
        tokens_of: dict[_Window, list[np.ndarray]] = {}  # where in `encoded` each copy of a window is scored
        for low, high in pairwise(encoded.bounds.tolist()):
            sequence = (start_token, *encoded.ids[low:high].tolist())
            for start, first, stop in _windows(high - low, backend.context):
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
        self._batches = list(_batches(longest_first, start_token, tokens_at_once(backend)))

    def log_probabilities(self, backend: Backend, more: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Return [scored token, 1 + columns]: its log-probability, then what `more` makes of all there."""

        def of_batch(batch: _Batch) -> Tensor:
            ids, places, targets = (tensor.to(backend.device) for tensor in batch)
            log_p = backend.logits(ids, places).float().log_softmax(-1)  # [place, vocabulary]
            of_target = log_p.gather(1, targets[:, None])
            return torch.cat([of_target, more(log_p)], 1) if more else of_target

        parts = backend.parallel_map(of_batch, self._batches)
        if isinstance(backend, HFBackend):  # a run's own model has the bar of its training
            parts = iter(track(parts, "Batches", len(self._batches)))
        return torch.cat(list(parts)).cpu()[self._rows]

    @torch.no_grad()
    def read(self, backend: Backend, more: Callable[[Tensor], Tensor] | None = None) -> np.ndarray:
        """Return `log_probabilities` as an array, without gradients."""
        return self.log_probabilities(backend, more).double().numpy()

    def losses(self, backend: Backend) -> np.ndarray:
        """Return the loss of each scored token, in nats."""
        return -self.read(backend)[:, 0]


def _windows(length: int, context: int) -> Iterator[tuple[int, int, int]]:
    """Yield (start, first scored, stop). Past the context, each token sees at least half a context before it."""
    done = 0
    while done < length:
        stop = min(length, done + context // 2 if done else context)
        yield max(0, stop - context), done, stop
        done = stop


def tokens_at_once(backend: Backend) -> int:
    if backend.device.type == "cuda":
        return min(1 << 15, (1 << 28) // backend.vocabulary)
    return max(512, min(1024, (1 << 22) // backend.vocabulary))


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
