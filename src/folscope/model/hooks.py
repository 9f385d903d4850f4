"""The one way to read and change a model's activations: by the names that TransformerLens gives them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from folscope.errors import InputError
from folscope.model.gpt import GPT, HookPoint
from folscope.store.sections import suggestion

Hook = Callable[[Tensor], Tensor | None]  # returns the activation's replacement, or None to leave it
_RENAMED = {".attention.": ".attn.", ".hook_pre": ".mlp.hook_pre", ".hook_post": ".mlp.hook_post"}


def hook_points(model: GPT) -> dict[str, HookPoint]:
    """Return a model's points by names such as "blocks.0.hook_resid_post" and "blocks.0.attn.hook_z"."""
    points = {}
    for name, module in model.named_modules():
        if isinstance(module, HookPoint):
            for ours, theirs in _RENAMED.items():
                name = name.replace(ours, theirs)
            points[name] = module
    return points


@contextmanager
def hooked(model: GPT, hooks: Mapping[str, Hook]) -> Iterator[None]:
    """Apply hooks to a model's named points while the block runs."""
    points = hook_points(model)
    with ExitStack() as handles:
        for name, hook in hooks.items():
            if name not in points:
                raise InputError(f'The model has no activation "{name}". {suggestion(name, points)}')
            handles.enter_context(points[name].register_forward_hook(partial(_on_output, hook)))
        yield


def _on_output(hook: Hook, _module: nn.Module, _inputs: object, activation: Tensor) -> Tensor | None:
    return hook(activation)


def activations(model: GPT, ids: Tensor, names: Iterable[str]) -> dict[str, Tensor]:
    """Return the named activations. Each is [batch, time, …], but a pattern is [batch, head, query, key]."""
    kept: dict[str, Tensor] = {}
    with hooked(model, {name: partial(kept.__setitem__, name) for name in names}):
        model.hidden(ids)
    return kept
