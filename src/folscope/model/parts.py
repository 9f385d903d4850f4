"""The parts of a model that can be changed one at a time: heads, other mixers and MLPs, or a factory's layers."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from folscope.model.gpt import GPT
from folscope.model.hooks import Hook, layer_points

Index = tuple[slice | Tensor, ...]


class Component(NamedTuple):
    """One part, with the point that has its output, and the places of its weights by tensor."""

    name: str
    layer: int
    head: int | None
    point: str
    weights: dict[str, Index]

    def replacing(self, values: Tensor | float, where: Tensor | None = None) -> dict[str, Hook]:
        """Return the hook that replaces this part's output, everywhere or `where` [batch, time] is true."""

        def hook(output: Tensor) -> Tensor:
            mask = torch.ones((), dtype=torch.bool, device=output.device)
            if where is not None:
                mask = where.view(*where.shape, *[1] * (output.dim() - 2))
            if self.head is not None:  # the output is [batch, time, head, head width]
                mask = mask & (torch.arange(output.shape[2], device=output.device) == self.head)[:, None]
            return torch.where(mask, values, output)

        return {self.point: hook}


def components(model: nn.Module) -> Iterator[Component]:
    """Yield a model's parts, layer by layer."""

    def weights_in(*modules: str) -> dict[str, Index]:
        return {f"{one}.{name}": () for one in modules for name, _ in model.get_submodule(one).named_parameters()}

    if not isinstance(model, GPT):
        for layer, point in enumerate(layer_points(model)):
            yield Component(point, layer, None, point, weights_in(point))
        return
    config = model.config
    for layer, block in enumerate(model.layers):
        prefix = f"blocks.{layer}"
        if not block.has_attention:
            yield Component(f"mixer {layer}", layer, None, f"{prefix}.hook_attn_out", weights_in(f"{prefix}.attention"))
        for head in range(config.heads) if block.has_attention else ():
            rows = torch.arange(3 * config.width).view(3, config.heads, -1)[:, head]  # [query, key or value; channel]
            places: dict[str, Index] = dict.fromkeys(weights_in(f"{prefix}.attention.qkv"), (rows.flatten(),))
            places[f"{prefix}.attention.out.weight"] = slice(None), rows[0]
            yield Component(f"head {layer}.{head}", layer, head, f"{prefix}.attn.hook_z", places)
        if block.has_mlp:
            mlp = weights_in(f"{prefix}.up", f"{prefix}.down")
            yield Component(f"MLP {layer}", layer, None, f"{prefix}.hook_mlp_out", mlp)
