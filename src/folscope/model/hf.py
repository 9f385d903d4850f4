"""To and from `transformers`: GPT-2 for learned positions, GPT-NeoX for rotary ones."""

from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from folscope.errors import InputError
from folscope.model.config import Architecture
from folscope.model.gpt import GPT, with_weights

# Our name for each module, with GPT-2's and GPT-NeoX's.
_TOP = [("tokens", "wte", "embed_in"), ("positions", "wpe", None), ("norm", "ln_f", "final_layer_norm")]
_BLOCK = [
    ("attention_norm", "ln_1", "input_layernorm"),
    ("attention.qkv", "attn.c_attn", "attention.query_key_value"),
    ("attention.out", "attn.c_proj", "attention.dense"),
    ("mlp_norm", "ln_2", "post_attention_layernorm"),
    ("up", "mlp.c_fc", "mlp.dense_h_to_4h"),
    ("down", "mlp.c_proj", "mlp.dense_4h_to_h"),
]
_GELU = {"gelu": "none", "gelu_new": "tanh", "gelu_fast": "tanh", "gelu_pytorch_tanh": "tanh"}
_FILES = ["*.json", "*.safetensors", "merges.txt", "vocab.txt", "*.model"]


def library() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise InputError('Hugging Face models need the hf extra: pip install ".[hf]"') from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def fetch(name: str, revision: str | None) -> Path:
    """The folder of a local model, or of a download that has neither pickles nor code."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    if name.count("/") > 1 or Path(name).exists() or Path(name).parent.name == "runs":
        raise InputError(f"{name}: no such folder.")  # a mistyped path is not sent to the hub
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's client has a dozen kinds, with no common base
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{name}: neither a folder nor a model that could be downloaded ({cause}).") from None


def load(folder: Path) -> tuple[Any, Any]:
    """A causal language model in fp32, and its tokenizer."""
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder}: neither a run (no run.json) nor a Hugging Face model (no config.json).")
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{folder}: has no safetensors weights. Pickled weights can run code, so they are not read.")
    transformers = library()
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # as above
        raise InputError(f"{folder}: could not be loaded: {str(error).strip().splitlines()[0]}") from None
    if report["missing_keys"]:
        raise InputError(f"{folder}: not a whole causal language model: {min(report['missing_keys'])} is missing.")
    return model.eval(), tokenizer


def _pairs(shape: Architecture, theirs: Any) -> Iterator[tuple[str, Tensor]]:
    """Our name for each of their parameters, with a view of it in our layout."""
    rotary = shape.positions == "rotary"
    names = [(ours, other[rotary]) for ours, *other in _TOP if other[rotary]]
    for layer in range(shape.layers):
        names += [
            (f"blocks.{layer}.{ours}", f"{'layers' if rotary else 'h'}.{layer}.{other[rotary]}")
            for ours, *other in _BLOCK
        ]
    for ours, other in names:
        for kind, tensor in theirs.base_model.get_submodule(other).named_parameters():
            view = tensor.detach()
            if rotary and "qkv" in ours:  # GPT-NeoX keeps each head's query, key and value together
                view = view.unflatten(0, (shape.heads, 3, -1)).transpose(0, 1)
            elif not rotary and view.dim() == 2 and "blocks" in ours:  # GPT-2 stores matrices transposed
                view = view.T
            yield f"{ours}.{kind}", view
    if not shape.tied:
        yield "output.weight", theirs.get_output_embeddings().weight.detach()


def to_hf(model: GPT, end: int) -> Any:
    transformers, shape = library(), model.shape
    shared = {
        "vocab_size": shape.vocabulary,
        "bos_token_id": end,
        "eos_token_id": end,
        "tie_word_embeddings": shape.tied,
    }
    shared |= {"hidden_size": shape.width, "num_hidden_layers": shape.layers, "num_attention_heads": shape.heads}
    shared |= {"max_position_embeddings": shape.context}
    activation = "gelu" if shape.gelu == "none" else "gelu_new"
    if shape.positions == "learned":
        dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], shape.dropout)
        config = transformers.GPT2Config(**shared, **dropout, n_inner=shape.hidden, activation_function=activation)
    else:
        rotation = {"rotary_pct": shape.rotary_share, "rotary_emb_base": shape.rotary_base}
        config = transformers.GPTNeoXConfig(
            **shared,
            **rotation,
            **dict.fromkeys(["hidden_dropout", "attention_dropout"], shape.dropout),
            intermediate_size=shape.hidden,
            hidden_act=activation,
            use_parallel_residual=shape.parallel,
        )
        # These are saved under new names. Without the old ones, transformers 5.0 and earlier rotate a quarter.
        config.update(rotation)
    theirs, weights = transformers.AutoModelForCausalLM.from_config(config), model.state_dict()
    for name, view in _pairs(shape, theirs):
        view.copy_(weights[name].reshape(view.shape) if name in weights else torch.zeros(()))  # absent biases are 0
    return theirs.eval()


def from_hf(theirs: Any) -> GPT:
    """Raises `InputError`, with the cause, for a model that ours cannot be."""
    shape = _architecture(theirs)
    with torch.device("meta"):
        expected = GPT(shape).state_dict()
    found = {name: view.reshape(expected[name].shape).float() for name, view in _pairs(shape, theirs)}
    zeros = {name: torch.zeros(expected[name].shape, device=theirs.device) for name in expected.keys() - found.keys()}
    return with_weights(shape, found | zeros)


def _architecture(theirs: Any) -> Architecture:
    config = theirs.config
    if config.model_type == "gpt2":
        activation = config.activation_function
        own = {"hidden": config.n_inner or 4 * config.n_embd, "epsilon": config.layer_norm_epsilon}
        unusual = config.scale_attn_by_inverse_layer_idx or not config.scale_attn_weights
    elif config.model_type == "gpt_neox":
        activation, rope = config.hidden_act, config.rope_parameters
        own = {"hidden": config.intermediate_size, "epsilon": config.layer_norm_eps, "positions": "rotary"}
        own |= {"rotary_share": rope["partial_rotary_factor"], "rotary_base": rope["rope_theta"]}
        own |= {"parallel": config.use_parallel_residual}
        unusual = rope["rope_type"] != "default"
    else:
        raise InputError(f'circuits are read from GPT-2 and GPT-NeoX models, and this one is "{config.model_type}"')
    if unusual or activation not in _GELU:
        raise InputError("circuits need a GELU model with the usual attention scaling and rotation")
    sizes = {"layers": config.num_hidden_layers, "heads": config.num_attention_heads, "width": config.hidden_size}
    sizes |= {"context": config.max_position_embeddings, "vocabulary": config.vocab_size}
    tied = theirs.get_output_embeddings().weight is theirs.get_input_embeddings().weight
    return Architecture.model_validate(own | sizes | {"bias": True, "tied": tied, "gelu": _GELU[activation]})
