"""The layer of a block that mixes tokens, where that is not our attention.

A mixer is a module that maps [batch, time, width] to the same, and never reads ahead. Its `forward` may also accept

- `position_ids` [batch, time]. A row then holds several examples, and the mixer must start afresh wherever this is 0.
- `cache`, a `Cache` or None. With one, `x` has only the tokens that follow the `cache.length` which it has read.

Without the first it is given an example a row, and without the second it reads the whole text again for each token.
If it has `needs_mlp = False`, its block has no MLP.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from folscope.errors import InputError
from folscope.model.architecture import Architecture
from folscope.model.layout import Layout, accepts, by_example
from folscope.store import extensions, plugins


def built(reference: Any, config: Architecture) -> nn.Module:
    """Call the function behind a mixer's name, or a user's function, and return its module."""
    function: Callable[..., Any]
    if extensions.is_built_in(reference):
        name, function = reference, plugins.load("mixers", reference)
    else:
        function, name = reference.function, reference.name
    with extensions.wrap_user_errors(f'"{name}" could not build its module'):
        module = function(config)
        if not isinstance(module, nn.Module):
            raise InputError(f"it must return a torch.nn.Module, not {type(module).__name__}")
    return module


def mixed(mixer: nn.Module, x: Tensor, layout: Layout) -> Tensor:
    """Apply a mixer to x [batch, time, width], in the best way that it has."""
    position_ids, cache = layout.position_ids.expand(x.shape[:2]), layout.cache
    if accepts(mixer, "position_ids") and accepts(mixer, "cache"):
        return _checked(mixer(x, position_ids=position_ids, cache=cache), x)
    time = x.shape[1]
    if cache:
        x = cache.extended((mixer, "inputs"), x)  # [batch, time so far, width]
        position_ids = cache.extended((mixer, "positions"), position_ids[..., None])[..., 0]
    if accepts(mixer, "position_ids"):
        y = _checked(mixer(x, position_ids=position_ids), x)
    elif layout.is_causal:
        y = _checked(mixer(x), x)
    else:
        y = by_example(lambda rows: _checked(mixer(rows), rows), x, position_ids)
    return y[:, -time:]


def _checked(y: object, x: Tensor) -> Tensor:
    if not isinstance(y, Tensor) or y.shape != x.shape:
        found = f"the shape {list(y.shape)}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
        raise InputError(f"a mixer must return a tensor of its input's shape, {list(x.shape)}, not {found}")
    return y
