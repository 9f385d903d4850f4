"""Checks of a user's model before it is trained. A model that reads ahead would give a low loss that means nothing."""

import torch
from torch import Tensor, nn

from folscope.errors import InputError
from folscope.model.architecture import Architecture
from folscope.model.hooks import hook_points
from folscope.model.layout import accepts
from folscope.model.models import has_our_blocks, initialised, trainable
from folscope.store import extensions
from folscope.store.sections import suggestion

_LONGEST = 512  # tokens in a row
_TOLERANCE = 1e-4  # of the largest logit


@torch.no_grad()
def require_sound(config: Architecture, device: torch.device) -> None:
    """Refuse a model whose logits have the wrong shape, or depend on anything but their example's earlier tokens."""
    names = " and ".join(dict.fromkeys(code.name for code in config.users_code))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        model = _with_noise(initialised(config, 0)).to(device)
        with extensions.wrap_user_errors(f'The model with "{names}" cannot be trained'):
            if config.code.mixers and not has_our_blocks(config):
                raise InputError("model.mixers would have no effect, as the factory's model is not folscope.GPT")
            if not trainable(model):
                raise InputError("it has no weights")
            for point in set(config.points) - hook_points(model).keys():
                raise InputError(
                    f'it has no module "{point}" for model.points. {suggestion(point, hook_points(model))}'
                )
            ids = torch.randint(config.vocabulary, (3, min(config.context, _LONGEST)), device=device)
            for is_training in (True, False):
                _require_causal(model.train(is_training), ids, config.vocabulary)
            _require_whole_state(model, ids, config)
            if accepts(model, "position_ids"):
                _require_examples_apart(model, ids, config.vocabulary)


def _with_noise(model: nn.Module) -> nn.Module:
    """Disturb every weight, since a layer that starts at zero would hide what it reads."""
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.add_(torch.randn_like(weight) * (weight.shape[-1] ** -0.5 if weight.dim() > 1 else 0.1))
    return model


def _logits(model: nn.Module, ids: Tensor, vocabulary: int, **position_ids: Tensor) -> Tensor:
    torch.manual_seed(0)  # for the same dropout each time
    logits = model(ids, **position_ids)
    if not isinstance(logits, Tensor) or logits.shape != (*ids.shape, vocabulary):
        found = f"the shape {list(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"it must return logits [batch, time, vocabulary], here {[*ids.shape, vocabulary]}, not {found}"
        )
    if not logits.isfinite().all():
        raise InputError("some of its logits are not finite")
    return logits


def _differ(logits: Tensor, others: Tensor, tolerance: float = _TOLERANCE) -> bool:
    return bool((logits - others).abs().max() > tolerance * logits.abs().max())


def _require_causal(model: nn.Module, ids: Tensor, vocabulary: int) -> None:
    logits, time = _logits(model, ids, vocabulary), ids.shape[1]
    others = (ids + 1) % vocabulary
    if _differ(logits[1], _logits(model, torch.stack([others[0], ids[1], others[2]]), vocabulary)[1]):
        raise InputError(
            "one row of a batch changes another's logits. Is `batch_first` missing, or is there a BatchNorm?"
        )
    for cut in (1, 2, 3, 7, time // 2, time - 1):
        changed = _logits(model, torch.cat([ids[:, :cut], others[:, cut:]], 1), vocabulary)
        if _differ(logits[:, :cut], changed[:, :cut]):
            raise InputError(f"it reads ahead: its logits before position {cut} change with the tokens from there on")
        if not model.training and _differ(logits[:, :cut], _logits(model, ids[:, :cut], vocabulary), 10 * _TOLERANCE):
            raise InputError("it reads ahead: its logits change with the length of the row, which padding decides")


def _require_examples_apart(model: nn.Module, ids: Tensor, vocabulary: int) -> None:
    first, time = 5, ids.shape[1]
    position_ids = torch.cat([torch.arange(first), torch.arange(time - first)]).to(ids.device).expand_as(ids)
    packed = _logits(model, ids, vocabulary, position_ids=position_ids)[:, first:]
    if _differ(_logits(model, ids[:, first:], vocabulary), packed, 10 * _TOLERANCE):
        raise InputError(
            "it accepts position_ids, but in a packed row an example sees the one before it. Start afresh wherever "
            "position_ids is 0, or remove that argument"
        )


def _require_whole_state(model: nn.Module, ids: Tensor, config: Architecture) -> None:
    """Refuse a model that its weights do not bring back, since probes and snapshots have nothing else."""
    rebuilt = initialised(config, 1).to(ids.device).eval()
    rebuilt.load_state_dict(model.state_dict())
    if _differ(_logits(model, ids, config.vocabulary), _logits(rebuilt, ids, config.vocabulary)):
        raise InputError(
            "built again with the same weights, it gives other logits. Keep each random tensor in its state_dict, "
            "with register_buffer"
        )
