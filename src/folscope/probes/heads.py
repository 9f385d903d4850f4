"""What the measures of heads need of a model: ours, one of the Llama family, or any that returns its attention.

Matrices act on row vectors. A norm's gain is folded into the weights beside it, and a LayerNorm's centring too.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from folscope.errors import InputError, NotApplicable
from folscope.model import hf
from folscope.model.gpt import GPT
from folscope.model.hooks import Hook, activations, hook_points, hooked
from folscope.model.models import architecture_of, initialised, is_ours

LLAMA_FAMILY = ("llama", "mistral", "smollm3", "qwen2", "qwen3", "olmo", "olmo2", "olmo3")
_OUTPUT_NAMES = ("o_proj", "out_proj", "c_proj", "dense")


class HeadWeights(NamedTuple):
    q: Tensor  # W_Q, W_K and W_V are [head, width, head width]
    k: Tensor
    v: Tensor
    o: Tensor  # [head, head width, width]


class Attended(NamedTuple):
    """What one layer's heads did, in float64."""

    attention: Tensor  # [sequence, head, query, key]
    mixed: Tensor | None  # the values that each head took: [sequence, head, query, head width]


def centred(matrix: Tensor) -> Tensor:
    return matrix - matrix.mean(-1, keepdim=True)


class OurHeads:
    def __init__(self, model: GPT) -> None:
        self.model = model
        self.layers, self.heads, self.vocabulary = model.config.layers, model.config.heads, model.config.vocabulary
        self.points = hook_points(model)

    @property
    def weights(self) -> "OurHeads | None":
        """The weights' reader. As an attribute it would be a cycle, which keeps a probe's model alive."""
        return self if all(block.has_attention for block in self.model.layers) else None

    def embedding(self, tokens: Tensor) -> Tensor:
        return centred(self.model.tokens.weight[tokens].double())

    def unembedding(self, tokens: Tensor) -> Tensor:
        return centred(self.model.unembedding[tokens].double() * self.model.norm.weight.double())

    def of_layer(self, layer: int) -> HeadWeights:
        block = list(self.model.layers)[layer]
        reading = centred(block.attention.qkv.weight.double() * block.attention_norm.weight.double())
        w_q, w_k, w_v = reading.unflatten(0, (3, self.heads, -1)).mT
        w_o = centred(block.attention.out.weight.double().T).unflatten(0, (self.heads, -1))
        return HeadWeights(w_q, w_k, w_v, w_o)

    def attend(self, ids: Tensor) -> Iterator[Attended]:
        """Yield what each layer's heads did. The attention of a mixer that has no `hook_pattern` is NaN."""
        names = [(f"blocks.{layer}.attn.hook_pattern", f"blocks.{layer}.attn.hook_z") for layer in range(self.layers)]
        kept = activations(self.model, ids, self.points.keys() & set(chain(*names)))
        unknown = torch.full((len(ids), self.heads, ids.shape[1], ids.shape[1]), torch.nan, device=ids.device)
        for pattern, z in names:
            if kept.get(pattern, unknown).shape != unknown.shape:
                raise NotApplicable(f"{pattern} is not [batch, model.heads, query, key]")
            yield Attended(kept.get(pattern, unknown).double(), kept[z].double().transpose(1, 2) if z in kept else None)

    def hooked(self, hooks: dict[str, Hook]) -> AbstractContextManager[None]:
        for name in hooks.keys() - self.points.keys():
            raise NotApplicable(f"the model has no point {name}")
        return hooked(self.model, hooks)

    def untrained(self, seed: int) -> "OurHeads":
        return OurHeads(cast(GPT, initialised(architecture_of(self.model), seed)).to(self.model.device).eval())


class _LlamaWeights:
    """A Llama-like model's weights. Heads that share keys each get a copy. Only OLMo 1 has LayerNorms."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.vocabulary = model.config.vocab_size
        self._centred = centred if model.config.model_type == "olmo" else lambda matrix: matrix

    def embedding(self, tokens: Tensor) -> Tensor:
        return self._centred(self.model.get_input_embeddings().weight[tokens].double())

    def unembedding(self, tokens: Tensor) -> Tensor:
        rows = self.model.get_output_embeddings().weight[tokens].double()
        return self._centred(rows * _gain(self.model.base_model, "norm"))

    def of_layer(self, layer: int) -> HeadWeights:
        block, heads = self.model.base_model.layers[layer], self.model.config.num_attention_heads
        attention = block.self_attn

        def reading(name: str) -> Tensor:
            folded = self._centred(getattr(attention, f"{name}_proj").weight.double() * _gain(block, "input_layernorm"))
            by_head = folded.unflatten(0, (-1, attention.head_dim)).mT  # [own head, width, head width]
            gain = _gain(attention, f"{name}_norm")  # one for all heads, or one for each
            by_head = by_head * (gain.view(-1, 1, attention.head_dim) if isinstance(gain, Tensor) else gain)
            return by_head.repeat_interleave(heads // len(by_head), 0)

        writing = attention.o_proj.weight.double().T
        if not hasattr(block, "input_layernorm"):  # the norm comes after, as in OLMo 2
            writing = writing * _gain(block, "post_attention_layernorm")
        return HeadWeights(*map(reading, "qkv"), self._centred(writing).unflatten(0, (heads, -1)))  # type: ignore[call-arg]


def _gain(module: nn.Module, norm: str) -> Tensor | float:
    weight = getattr(getattr(module, norm, None), "weight", None)
    return 1.0 if weight is None else weight.double()


class TheirHeads:
    """A model of `transformers`. Only the Llama family's weights are read."""

    def __init__(self, model: Any) -> None:
        config = model.config.get_text_config()
        self.model = model
        self.layers, self.heads = config.num_hidden_layers, config.num_attention_heads
        self.weights = _LlamaWeights(model) if model.config.model_type in LLAMA_FAMILY else None
        self.outputs: list[nn.Module] = [
            part
            for module in model.modules()
            if "Attention" in type(module).__name__
            for name, part in module.named_children()
            if name in _OUTPUT_NAMES
        ]

    def attend(self, ids: Tensor) -> Iterator[Attended]:
        mixed: list[Tensor] = []
        with ExitStack() as hooks:
            # Only eager attention is returned. Some models ignore `set_attn_implementation`, so the config is set.
            config = self.model.config
            hooks.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            config._attn_implementation = "eager"
            for output in self.outputs if self.weights else ():
                hooks.enter_context(output.register_forward_pre_hook(lambda _, inputs: mixed.append(inputs[0])))
            attentions = self.model.base_model(ids, output_attentions=True, use_cache=False).attentions
        if len(attentions or ()) != self.layers or any(one is None or one.triu(1).any() for one in attentions):
            raise InputError(
                f'A model of type "{self.model.config.model_type}" does not return each layer\'s causal attention.'
            )
        for layer, attention in enumerate(attentions):
            by_head = mixed[layer].double().unflatten(-1, (self.heads, -1)).transpose(1, 2) if mixed else None
            yield Attended(attention.double(), by_head)

    @contextmanager
    def hooked(self, hooks: dict[str, Hook]) -> Iterator[None]:
        """Apply hooks at the only named point, each layer's `hook_z`, which is what its output matrix reads."""
        if len(self.outputs) != self.layers:
            raise InputError("Heads cannot be knocked out in this model: no output matrix was found in each layer.")

        def on_input(hook: Any, _: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
            return (hook(inputs[0].unflatten(-1, (self.heads, -1))).flatten(-2),)

        with ExitStack() as handles:
            for layer, output in enumerate(self.outputs):
                if hook := hooks.get(f"blocks.{layer}.attn.hook_z"):
                    handles.enter_context(output.register_forward_pre_hook(partial(on_input, hook)))
            yield

    def untrained(self, seed: int) -> "TheirHeads":
        """Initialise only as many layers as give a hundred heads, so that they take little memory."""
        config = copy.deepcopy(self.model.config)
        with suppress(NotImplementedError):  # a few configs count their layers in another way
            config.get_text_config().num_hidden_layers = min(self.layers, max(2, -(-100 // self.heads)))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            model = hf.library().AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        return TheirHeads(model.float().to(self.model.device).eval())


Heads = OurHeads | TheirHeads
Weights = OurHeads | _LlamaWeights  # they give `embedding` and `unembedding` [token, width], and `of_layer`


def has_heads(hf_config: Any) -> bool:
    """Say whether every layer of a Hugging Face model has attention heads."""
    config = hf_config.get_text_config()
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    is_hybrid = any("attention" not in kind or "linear" in kind for kind in kinds)
    return bool(getattr(config, "num_attention_heads", None)) and not is_hybrid


def heads_of(model: Any) -> Heads:
    if is_ours(model):
        if not isinstance(model, GPT) or not any(name.endswith("hook_pattern") for name in hook_points(model)):
            raise NotApplicable("the model has no attention heads with a `hook_pattern`")
        return OurHeads(model)
    if hf.is_like_ours(model.config):
        return OurHeads(hf.from_hf(model))
    if not has_heads(model.config):
        raise InputError(f'A model of type "{model.config.model_type}" has layers with no attention heads.')
    return TheirHeads(model)


def silenced(heads: Heads, numbers: Sequence[int]) -> AbstractContextManager[None]:
    """Return a context in which these heads' outputs are zero. Heads are numbered across layers."""
    is_silent = torch.zeros(heads.layers * heads.heads, 1, dtype=torch.bool, device=heads.model.device)
    is_silent[list(numbers)] = True
    hooks: dict[str, Hook] = {
        f"blocks.{layer}.attn.hook_z": partial(Tensor.masked_fill, mask=mask, value=0)  # [batch, time, head, width]
        for layer, mask in enumerate(is_silent.split(heads.heads))
    }
    return heads.hooked(hooks)
