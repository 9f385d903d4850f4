"""To and from `transformers`: GPT-2 for learned positions, GPT-NeoX for rotary ones."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from folscope.errors import InputError, first_line
from folscope.model.architecture import Architecture
from folscope.model.gpt import GPT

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
_GELU = {"gelu": "none", "gelu_new": "tanh", "gelu_fast": "tanh", "gelu_pytorch_tanh": "tanh", "relu2": "none"}
_ROUNDING = 1e-4  # of the largest logit
_TOKENIZER_FILES = ("*.json", "merges.txt", "vocab.txt", "*.model")
_FILES = (*_TOKENIZER_FILES, "*.safetensors")


class CausalLM(nn.Module):
    """A model of `transformers` that our GPT cannot stand in for, built from the config in `config.transformers`."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        hf_config = library().AutoConfig.for_model(
            **json.loads(config.transformers or "") | {"vocab_size": config.vocabulary}
        )
        self.network = library().AutoModelForCausalLM.from_config(hf_config, trust_remote_code=False).float()

    def forward(self, ids: Tensor) -> Tensor:
        return self.network(ids, use_cache=False).logits


def library() -> ModuleType:
    """Import `transformers`, or say how to install it."""
    try:
        import transformers
    except ImportError:
        raise InputError('Hugging Face models need the hf extra: pip install ".[hf]"') from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def fetch(name: str, revision: str | None, files: Sequence[str] = _FILES) -> Path:
    """Return the folder of a local model, or of a download that has neither pickles nor code."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name, revision or "")
    if name.count("/") > 1 or Path(name).exists() or Path(name).parent.name == "runs":
        raise InputError(f"{name}: no such folder.")  # a mistyped path is not sent to the hub
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(files), ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's client has a dozen kinds, with no common base
        raise InputError(
            f"{name}: neither a folder nor a model that could be downloaded ({first_line(error)})."
        ) from None


def _require_config(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder}: neither a run (no run.json) nor a Hugging Face model (no config.json).")


def config_in(folder: Path) -> Any:
    """Read a model's config.json."""
    _require_config(folder)
    transformers = library()
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # as above
        raise InputError(f"{folder}: could not be loaded: {first_line(error)}") from None


def weight_files(folder: Path) -> list[Path]:
    """Return the files that `transformers` reads. It prefers a single file to any shards beside it."""
    _require_config(folder)
    files = list(folder.glob("model.safetensors")) or sorted(folder.glob("*.safetensors"))
    if not files:
        raise InputError(
            f"{folder}: has no safetensors weights. Pickled weights can run code, so they are not read. If you trust "
            "them, load the model with transformers, call save_pretrained(FOLDER), and give that folder."
        )
    return files


def load(folder: Path, tokenizer_from: str | None = None) -> tuple[Any, Any]:
    """Load a causal language model in fp32, and its tokenizer."""
    weight_files(folder)  # refuses a folder that has none
    tokenizer = _tokenizer(fetch(tokenizer_from, None, _TOKENIZER_FILES) if tokenizer_from else folder)
    try:
        model, report = library().AutoModelForCausalLM.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # as above
        raise InputError(f"{folder}: could not be loaded: {first_line(error)}") from None
    if report["missing_keys"]:
        raise InputError(f"{folder}: not a whole causal language model: {min(report['missing_keys'])} is missing.")
    if _reads_ahead(model.eval()):
        raise InputError(f"{folder}: not a causal language model: its logits change with later tokens.")
    return model, tokenizer


@torch.no_grad()
def _reads_ahead(model: Any) -> bool:
    """Find an encoder such as BERT, which `AutoModelForCausalLM` loads with attention in both directions."""
    first, second = model(torch.tensor([[4, 5, 6, 7], [4, 8, 9, 10]]), use_cache=False).logits[:, 0]
    return bool((first - second).abs().max() > _ROUNDING * first.abs().max())


def stop_tokens(model: Any, tokenizer: Any) -> list[int]:
    """Return the special tokens at which `generate` stops. A config's default may name an ordinary one."""
    stated = model.generation_config.eos_token_id
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    return [token for token in (stated if isinstance(stated, list) else [stated]) if token in special]


def _tokenizer(folder: Path) -> Any:
    """Load a tokenizer. Without its files, `transformers` would make an empty one."""
    if not any(next(folder.glob(name), None) for name in ("tokenizer.json", "vocab.*", "*.model")):
        raise InputError(f"{folder}: has no tokenizer. Add its files, or see `folscope score --tokenizer`.")
    try:
        return library().AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # as above
        raise InputError(f"{folder}: its tokenizer could not be loaded: {first_line(error)}") from None


def _pairs(config: Architecture, hf_model: Any) -> Iterator[tuple[str, Tensor]]:
    """Yield our name for each of their parameters, with a view of it in our layout."""
    rotary = config.positions == "rotary"
    names = [(our_name, other[rotary]) for our_name, *other in _TOP if other[rotary]]
    for layer in range(config.layers):
        names += [
            (f"blocks.{layer}.{our_name}", f"{'layers' if rotary else 'h'}.{layer}.{other[rotary]}")
            for our_name, *other in _BLOCK
        ]
    for our_name, other in names:
        for kind, tensor in hf_model.base_model.get_submodule(other).named_parameters():
            view = tensor.detach()
            if rotary and "qkv" in our_name:  # GPT-NeoX keeps each head's query, key and value together
                view = view.unflatten(0, (config.heads, 3, -1)).transpose(0, 1)
            elif not rotary and view.dim() == 2 and "blocks" in our_name:  # GPT-2 stores matrices transposed
                view = view.T
            yield f"{our_name}.{kind}", view
    if not config.tied:
        yield "output.weight", hf_model.get_output_embeddings().weight.detach()


def to_hf(model: GPT, end: int) -> Any:
    """Convert our GPT to GPT-2 or GPT-NeoX."""
    transformers, config = library(), model.config
    shared = {
        "vocab_size": config.vocabulary,
        "bos_token_id": end,
        "eos_token_id": end,
        "tie_word_embeddings": config.tied,
        "hidden_size": config.width,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "max_position_embeddings": config.context,
    }
    gelu = "gelu" if config.gelu == "none" else "gelu_new"
    activation = gelu if config.activation == "gelu" else config.activation
    if config.positions == "learned":
        dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], config.dropout)
        hf_config = transformers.GPT2Config(
            **shared,
            **dropout,
            n_inner=config.hidden,
            activation_function=activation,
            layer_norm_epsilon=config.epsilon,
        )
    else:
        rotation = {"rotary_pct": config.rotary_share, "rotary_emb_base": config.rotary_base}
        hf_config = transformers.GPTNeoXConfig(
            **shared,
            **rotation,
            **dict.fromkeys(["hidden_dropout", "attention_dropout"], config.dropout),
            intermediate_size=config.hidden,
            hidden_act=activation,
            layer_norm_eps=config.epsilon,
            use_parallel_residual=config.parallel,
        )
        # These are saved under new names. Without the old ones, transformers 5.0 and earlier rotate a quarter.
        hf_config.update(rotation)
    hf_model, weights = transformers.AutoModelForCausalLM.from_config(hf_config), model.state_dict()
    for name, view in _pairs(config, hf_model):
        view.copy_(weights[name].reshape(view.shape) if name in weights else torch.zeros(()))  # absent biases are 0
    return hf_model.eval()


def is_like_ours(hf_config: Any) -> bool:
    """Say whether a model is GPT-2 or GPT-NeoX, with our activations and the usual scaling and rotation."""
    if hf_config.model_type == "gpt2":
        is_usual = hf_config.scale_attn_weights and not hf_config.scale_attn_by_inverse_layer_idx
        return bool(is_usual) and hf_config.activation_function in _GELU
    is_neox = hf_config.model_type == "gpt_neox"
    return is_neox and hf_config.rope_parameters["rope_type"] == "default" and hf_config.hidden_act in _GELU


def from_hf(hf_model: Any) -> GPT:
    """Convert a model that `is_like_ours` to our GPT."""
    config = _architecture(hf_model)
    with torch.device("meta"):
        model = GPT(config)
    expected = model.state_dict()
    weights = {name: view.reshape(expected[name].shape).float() for name, view in _pairs(config, hf_model)}
    zeros = {
        name: torch.zeros(expected[name].shape, device=hf_model.device) for name in expected.keys() - weights.keys()
    }
    model.load_state_dict(weights | zeros, assign=True)
    return model.eval()


def as_starting_point(hf_model: Any) -> tuple[Architecture, dict[str, Tensor]]:
    """Return the architecture and the weights with which one of our runs goes on from a model of `transformers`."""
    if is_like_ours(hf_model.config):
        model = from_hf(hf_model)
        return model.config, model.state_dict()
    theirs = hf_model.config
    config = Architecture(
        layers=theirs.num_hidden_layers,
        heads=1,
        width=theirs.hidden_size,
        hidden=4 * theirs.hidden_size,
        positions="rotary",  # so that no table of ours limits the context
        vocabulary=theirs.vocab_size,
        transformers=theirs.to_json_string(),
    )
    return config, {f"network.{name}": weight for name, weight in hf_model.state_dict().items()}


def _architecture(hf_model: Any) -> Architecture:
    hf_config = hf_model.config
    if hf_config.model_type == "gpt2":
        activation = hf_config.activation_function
        particular = {"hidden": hf_config.n_inner or 4 * hf_config.n_embd, "epsilon": hf_config.layer_norm_epsilon}
    else:
        activation, rope = hf_config.hidden_act, hf_config.rope_parameters
        particular = {"hidden": hf_config.intermediate_size, "epsilon": hf_config.layer_norm_eps, "positions": "rotary"}
        particular |= {"rotary_share": rope["partial_rotary_factor"], "rotary_base": rope["rope_theta"]}
        particular |= {"parallel": hf_config.use_parallel_residual}
    sizes = {
        "layers": hf_config.num_hidden_layers,
        "heads": hf_config.num_attention_heads,
        "width": hf_config.hidden_size,
    }
    sizes |= {"context": hf_config.max_position_embeddings, "vocabulary": hf_config.vocab_size}
    particular["activation"] = "relu2" if activation == "relu2" else "gelu"
    tied = hf_model.get_output_embeddings().weight is hf_model.get_input_embeddings().weight
    return Architecture.model_validate(particular | sizes | {"bias": True, "tied": tied, "gelu": _GELU[activation]})
