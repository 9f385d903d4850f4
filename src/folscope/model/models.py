"""What a model is: a module that maps token ids [batch, time] to causal logits [batch, time, vocabulary].

It is our GPT, what a user's factory returns, or a model of `transformers` that training began from.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from inspect import getclosurevars, isfunction

import torch
from torch import Tensor, nn

from folscope.errors import InputError
from folscope.model import hf, mixers
from folscope.model.architecture import Architecture
from folscope.model.gpt import GPT
from folscope.model.layout import accepts, by_example
from folscope.store import extensions

_ARCHITECTURE = "folscope_architecture"  # the attribute in which a model keeps what it was built from
_PLAIN = (int, float, str, tuple)
_DROPOUT_RATES = ("p", "dropout")  # in PyTorch's own modules. They act only in training, so no stored logit shows them


def initialised(config: Architecture, seed: int) -> nn.Module:
    """Build a model with fresh weights. The global random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model: nn.Module
        if config.factory:
            model = mixers.built(config.factory, config)
        else:
            model = hf.CausalLM(config) if config.transformers else GPT(config)
    setattr(model, _ARCHITECTURE, config)
    return model


def with_weights(config: Architecture, weights: Mapping[str, Tensor]) -> nn.Module:
    """Build a model that has these weights, on their device, and in eval mode."""
    if config.is_stock:
        with torch.device("meta"):
            model: nn.Module = GPT(config)
    else:  # other code may keep tensors that are not among its weights
        model = initialised(config, 0).to(next(iter(weights.values())).device)
    model.load_state_dict(weights, assign=config.is_stock)
    return model.eval()


def copy_of(model: nn.Module) -> nn.Module:
    """Build a model again, with copies of its weights."""
    return with_weights(architecture_of(model), {name: weight.clone() for name, weight in model.state_dict().items()})


def is_ours(model: nn.Module) -> bool:
    """Say whether a model was built here, and is not one of `transformers` that is only being scored."""
    return isinstance(model, GPT) or hasattr(model, _ARCHITECTURE)


def has_our_blocks(config: Architecture) -> bool:
    """Say whether a model is our GPT or holds one, without which no mixer is built."""
    return not config.factory or any(isinstance(module, GPT) for module in initialised(config, 0).modules())


def architecture_of(model: nn.Module) -> Architecture:
    """Return what a model was built from."""
    config = getattr(model, _ARCHITECTURE, None) or model.config
    assert isinstance(config, Architecture)
    return config


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def logits_of(model: nn.Module, ids: Tensor, position_ids: Tensor | None = None) -> Tensor:
    """Return the logits of ids [batch, time]. A model that takes no packed rows is given an example a row."""
    if position_ids is None:
        return model(ids)
    if accepts(model, "position_ids"):
        return model(ids, position_ids=position_ids)
    return by_example(model, ids, position_ids)


def trainable(model: nn.Module) -> list[nn.Parameter]:
    """Return the weights that are not frozen."""
    return [weight for weight in model.parameters() if weight.requires_grad]


def parameter_count(config: Architecture) -> int:
    with torch.device("meta" if config.is_stock else "cpu"):
        return sum(weight.numel() for weight in initialised(config, 0).parameters())


def vocabulary_axes(config: Architecture) -> dict[str, int]:
    """Find the tensors that have an entry for each token, and along which axis, by building a larger model."""
    with torch.device("meta" if config.is_stock else "cpu"):
        larger = config.model_copy(update={"vocabulary": config.vocabulary + 64})
        tensors, others = (initialised(one, 0).state_dict() for one in (config, larger))
    return {
        name: axis
        for name, tensor in tensors.items()
        for axis, size in enumerate(tensor.shape)
        if size != others[name].shape[axis]
    }


def hidden_matrices(model: nn.Module) -> set[str]:
    """Name the weights that map features to features: all matrices but embeddings, the output layer and taps."""
    others = _embeddings(model) | vocabulary_axes(architecture_of(model)).keys()
    matrices = {name for name, weight in model.named_parameters() if weight.dim() == 2 and not name.endswith("taps")}
    return matrices - others


def code_hash(config: Architecture) -> str:
    """Hash the source text and the plain settings of a user's modules, by which runs of other models are told apart."""
    model = initialised(config, 0)
    classes = dict.fromkeys(kind for module in model.modules() for kind in type(module).__mro__)
    methods = [method for kind in classes for method in vars(kind).values() if isfunction(method)]
    functions = [code.function for code in config.users_code]
    functions += [method for method in methods if extensions.is_users_file(method.__code__.co_filename)]
    settings = [vars(module) for module in model.modules() if not type(module).__module__.startswith("torch.")]
    settings += [{key: vars(module).get(key) for key in _DROPOUT_RATES} for module in model.modules()]
    for function in functions:
        if isinstance(function, partial):
            settings.append(function.keywords | {"arguments": function.args})
        with suppress(TypeError, ValueError):  # it is no plain function
            settings.append(dict(getclosurevars(function).nonlocals))
    plain = [{key: value for key, value in some.items() if isinstance(value, _PLAIN)} for some in settings]
    shapes = [list(weight.shape) for weight in model.parameters()]
    return extensions.source_hash(*functions, beside=json.dumps([plain, shapes], default=lambda _: None))


def grown(model: nn.Module, earlier: Mapping[str, Tensor], known_tokens: int) -> nn.Module:
    """Give a fresh model an earlier one's weights. The tokens from `known_tokens` on are new.

    A new token keeps its fresh input embedding, and its output weights are the mean of the known tokens', so that its
    logit is their mean. Fresh ones would give it a logit near 0, and all of GPT-2's are far below that.
    """
    weights, by_token = model.state_dict(), vocabulary_axes(architecture_of(model))
    if odd := sorted(weights.keys() ^ earlier.keys()):
        raise InputError(f"train.init: only one of the two models has the weight {odd[0]}.")
    is_tied = len({weights[name].data_ptr() for name in by_token if weights[name].dim() > 1}) == 1
    only_inputs = set() if is_tied else _embeddings(model)
    for name, weight in weights.items():
        stored = earlier[name]
        known = weight
        if name in by_token:
            known, stored = (tensor.narrow(by_token[name], 0, known_tokens) for tensor in (weight, stored))
        elif name == "positions.weight":
            stored = stored[: len(weight)]
        if stored.shape != known.shape:
            shapes = f"{list(stored.shape)} there and {list(known.shape)} here"
            raise InputError(f"train.init: the weight {name} is {shapes}. Give model.context its earlier value.")
        if name in by_token and name not in only_inputs and weight.is_floating_point():
            weight.copy_(stored.mean(by_token[name], keepdim=True))
        known.copy_(stored)
    return model


def _embeddings(model: nn.Module) -> set[str]:
    return {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, nn.Embedding)}
