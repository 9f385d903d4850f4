"""The one way to read and change a model's activations: by the names that TransformerLens gives them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from folscope.errors import InputError
from folscope.model.gpt import GPT
from folscope.model.layout import HookPoint
from folscope.model.models import architecture_of, vocabulary_axes
from folscope.store.sections import suggestion

Hook = Callable[[Tensor], Tensor | None]  # returns the activation's replacement, or None to leave it
_RENAMED = {".attention.": ".attn.", ".hook_pre": ".mlp.hook_pre", ".hook_post": ".mlp.hook_post"}


def hook_points(model: nn.Module) -> dict[str, nn.Module]:
    """Return a model's points by name: ours as in "blocks.0.attn.hook_z", and in any other model every module."""
    if not isinstance(model, GPT):
        return {name: module for name, module in model.named_modules() if name}
    points: dict[str, nn.Module] = {}
    for name, module in model.named_modules():
        if isinstance(module, HookPoint):
            for ours, theirs in _RENAMED.items():
                name = name.replace(ours, theirs)
            points[name] = module
    return points


def layer_points(model: nn.Module) -> list[str]:
    """Name the output of each layer. A factory's model has its `model.points`, or else its children with weights."""
    if isinstance(model, GPT):
        return [f"blocks.{layer}.hook_resid_post" for layer in range(model.config.layers)]
    config = architecture_of(model)
    children: dict[str, nn.Module] = {}
    for name, child in model.named_children():
        is_list = isinstance(child, nn.ModuleList | nn.ModuleDict | nn.Sequential)
        children |= {f"{name}.{key}": one for key, one in child.named_children()} if is_list else {name: child}
    with_weights = [name for name, child in children.items() if list(child.parameters())]
    by_token = vocabulary_axes(config)
    return list(config.points) or [
        name for name in with_weights if not any(key.startswith(f"{name}.") for key in by_token)
    ]


@contextmanager
def hooked(model: nn.Module, hooks: Mapping[str, Hook]) -> Iterator[None]:
    """Apply hooks to a model's named points while the block runs."""
    points = hook_points(model)
    with ExitStack() as handles:
        for name, hook in hooks.items():
            if name not in points:
                raise InputError(f'The model has no activation "{name}". {suggestion(name, points)}')
            handles.enter_context(points[name].register_forward_hook(partial(_on_output, hook)))
        yield


def _on_output(hook: Hook, _module: nn.Module, _inputs: object, output: Any) -> Any:
    """Hook a module's output, or the first of several, as an LSTM has."""
    if not isinstance(output, tuple):
        return hook(output)
    replacement = hook(output[0])
    return None if replacement is None else (replacement, *output[1:])


def activations(model: nn.Module, ids: Tensor, names: Iterable[str]) -> dict[str, Tensor]:
    """Return the named activations. Each is [batch, time, …], but a pattern is [batch, head, query, key]."""
    kept: dict[str, Tensor] = {}
    with hooked(model, {name: partial(kept.__setitem__, name) for name in names}):
        model.hidden(ids) if isinstance(model, GPT) else model(ids)
    return kept
