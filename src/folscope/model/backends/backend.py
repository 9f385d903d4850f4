"""All that the engine asks of a model: logits, a loss, and the next token of texts that are being written."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from folscope.model.models import architecture_of, device_of, logits_of

T = TypeVar("T")
R = TypeVar("R")
IGNORED = -1  # a target that is not scored
NextLogits = Iterator[tuple[list[int], Tensor]]  # the numbers of some texts, and [text, vocabulary]
_LONGEST = 2048  # no test example comes near it, and some models of `transformers` state no limit


class Backend:
    """Runs a model exactly as it is written. Subclasses compute the same function faster, and never change it."""

    name = "torch"

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def context(self) -> int:
        """The most tokens that the model is given."""
        return architecture_of(self.model).test_context or self.trained_context

    @property
    def trained_context(self) -> int:
        return architecture_of(self.model).context

    @property
    def vocabulary(self) -> int:
        return architecture_of(self.model).vocabulary

    @property
    def device(self) -> torch.device:
        return device_of(self.model)

    def logits(self, ids: Tensor, wanted: Tensor, position_ids: Tensor | None = None) -> Tensor:
        """Return the logits [wanted, vocabulary] at the `wanted` indices of the flattened ids [batch, time].

        With `position_ids`, a row holds several examples that cannot see each other, and each counts from 0.
        """
        return logits_of(self.model, ids, position_ids).flatten(0, 1)[wanted]

    def loss(self, ids: Tensor, targets: Tensor, position_ids: Tensor | None = None) -> Tensor:
        """Return the summed cross-entropy of the targets [batch, time] that are not IGNORED."""
        logits = logits_of(self.model, ids, position_ids).flatten(0, 1)  # [batch × time, vocabulary]
        return F.cross_entropy(logits, targets.flatten(), ignore_index=IGNORED, reduction="sum")

    def next_logits(self, texts: list[list[int]], writing: set[int], longest: int) -> NextLogits:
        """Yield the next token's logits for some of the texts whose numbers are in `writing`, until none is.

        After each yield, the caller appends a token to each of those texts, or takes its number out of `writing`.
        No text grows beyond `longest` tokens. Without a cache, every text is read again for each token.
        """
        while numbers := sorted(writing):
            ids = pad_sequence([torch.tensor(texts[number]) for number in numbers], batch_first=True)  # [text, time]
            last = [row * ids.shape[1] + len(texts[number]) - 1 for row, number in enumerate(numbers)]
            yield numbers, self.logits(ids.to(self.device), torch.tensor(last, device=self.device))

    def thread_pool(self) -> AbstractContextManager[None]:
        """Return a context in which `parallel_map` may use several cores."""
        return nullcontext()

    def parallel_map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Apply a function that runs the model to each item, as `map` does."""
        return map(function, items)


class HFBackend(Backend):
    """Runs a model of `transformers`. Padding follows each text, where a causal model needs no mask to ignore it."""

    @property
    def context(self) -> int:
        stated = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        return min(_LONGEST, stated or _LONGEST)

    @property
    def trained_context(self) -> int:
        return self.context

    @property
    def vocabulary(self) -> int:
        return int(self.model.config.get_text_config().vocab_size)

    def logits(self, ids: Tensor, wanted: Tensor, position_ids: Tensor | None = None) -> Tensor:
        return self.model(ids, use_cache=False).logits.flatten(0, 1)[wanted]

    def next_logits(self, texts: list[list[int]], writing: set[int], longest: int) -> NextLogits:
        """Keep all texts at one position, since not every model takes a mask: some read while others write."""
        cache, cached = None, 0
        while writing:
            length = min(len(texts[number]) for number in writing)
            rows = [(text + [0] * length)[cached:length] for text in texts]
            earlier: dict[str, Any] = {} if cache is None else {"past_key_values": cache}
            output = self.model(torch.tensor(rows, device=self.device), use_cache=True, **earlier)
            cache = getattr(output, "past_key_values", None)
            cached = 0 if cache is None else length
            numbers = [number for number in sorted(writing) if len(texts[number]) == length]
            yield numbers, output.logits[numbers, -1]
