"""The little that loss probes need of a language model, for ours and for those of `transformers`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from folscope.model.gpt import GPT
from folscope.model.products import product

_LONGEST = 2048  # no test example comes near it, and some models state no limit


class Predictor(Protocol):
    @property
    def model(self) -> Any: ...

    @property
    def context(self) -> int: ...

    @property
    def vocabulary(self) -> int: ...

    @property
    def device(self) -> torch.device: ...

    def logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        """[batch, time] ids give [len(wanted), vocabulary], at these places of the flattened batch."""


@dataclass(frozen=True)
class GPTPredictor:
    model: GPT

    @property
    def context(self) -> int:
        return self.model.config.context

    @property
    def vocabulary(self) -> int:
        return self.model.config.vocabulary

    @property
    def device(self) -> torch.device:
        return self.model.device

    def logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        hidden = self.model.hidden_at(ids, wanted)  # [place, width]
        output = self.model.unembedding.T
        return hidden @ output if torch.is_grad_enabled() else product(hidden, output)


@dataclass(frozen=True)
class HFPredictor:
    model: Any

    @property
    def context(self) -> int:
        return min(_LONGEST, getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or _LONGEST)

    @property
    def vocabulary(self) -> int:
        return int(self.model.config.get_text_config().vocab_size)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        """Padding comes after each example, where a causal model cannot see it, so it needs no mask."""
        return self.model(ids, use_cache=False).logits.flatten(0, 1)[wanted]

    def reader(self) -> Callable[[Tensor], Tensor]:
        """A function from [batch, time] ids, later one at a time, to the next logits."""
        read: list[Tensor] = []
        cache = None

        def next_logits(ids: Tensor) -> Tensor:
            nonlocal cache
            read.append(ids)
            if cache is None:  # a model that keeps no such cache reads everything again
                output = self.model(torch.cat(read, 1), use_cache=True)
            else:
                output = self.model(ids, past_key_values=cache, use_cache=True)
            cache = getattr(output, "past_key_values", None)
            return output.logits[:, -1]

        return next_logits


def predictor_of(model: Any) -> Predictor:
    return GPTPredictor(model) if isinstance(model, GPT) else HFPredictor(model)
