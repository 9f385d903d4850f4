"""Heads of tiny random models of other families, against their own forward pass and their full matrices."""

import copy
import json
import shutil

import numpy as np
import pytest
import torch
from running import folscope

from folscope import open_run
from folscope.errors import InputError
from folscope.experiments.runs.model_series import steps_of
from folscope.model import hf
from folscope.probes import circuits
from folscope.probes.heads import LLAMA_FAMILY, heads_of, silenced

HEADS, GROUPS, WIDTH, SIZE = 4, 2, 32, 8


def tiny(kind, vocabulary=60):
    transformers = hf.library()
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": HEADS, "num_key_value_heads": GROUPS}
    sizes |= {
        "intermediate_size": 16,
        "vocab_size": vocabulary,
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    sizes |= {"head_dim": SIZE} if kind in ("qwen3", "gemma2") else {}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("kind", LLAMA_FAMILY)
def test_weight_measures_equal_those_of_the_full_matrices(kind):
    model, previous = tiny(kind), torch.rand(2, HEADS, generator=torch.Generator().manual_seed(0))
    found = circuits.from_weights(heads_of(model), previous, None)
    w = {name.removeprefix("model."): value.double().numpy() for name, value in model.state_dict().items()}
    centre = np.eye(WIDTH) - (kind == "olmo") / WIDTH

    def gain(name, size=WIDTH):
        return np.diag(np.resize(w.get(f"{name}.weight", 1.0), size))

    def head(layer, number):
        block = f"layers.{layer}"
        own, shared = (slice(SIZE * at, SIZE * (at + 1)) for at in (number, number // (HEADS // GROUPS)))
        q, k, v = (centre @ gain(f"{block}.input_layernorm") @ w[f"{block}.self_attn.{m}_proj.weight"].T for m in "qkv")
        q, k = q @ gain(f"{block}.self_attn.q_norm"), k @ gain(f"{block}.self_attn.k_norm", GROUPS * SIZE)
        after = gain(f"{block}.post_attention_layernorm") if kind in ("olmo2", "olmo3") else centre
        return q[:, own] @ k[:, shared].T, v[:, shared] @ w[f"{block}.self_attn.o_proj.weight"][:, own].T @ after

    def positivity(matrix):
        values = np.linalg.eigvals(matrix)
        return pytest.approx(values.sum().real / abs(values).sum(), abs=1e-6)

    embed, unembed = w["embed_tokens.weight"] @ centre, centre @ gain("norm") @ w["lm_head.weight"].T
    keys = sum(float(previous[0, number]) * embed @ head(0, number)[1] for number in range(HEADS))
    for number in range(HEADS):
        qk, ov = head(1, number)
        full = embed @ ov @ unembed
        assert found["ov_positivity"][1, number] == positivity(full - full.mean(1, keepdims=True))
        assert found["qk_positivity"][1, number] == positivity(embed @ qk @ keys.T)


def test_llamas_folded_weights_give_what_its_attention_writes():
    model, ids = tiny("llama"), torch.arange(10)[None]
    heads, written = heads_of(model), []
    heads.outputs[0].register_forward_hook(lambda _, __, output: written.append(output))
    attention = next(heads.attend(ids)).attention[0]
    embedded, w = heads.weights.embedding(ids[0]), heads.weights.of_layer(0)
    normed = embedded / embedded.square().mean(1, keepdim=True).sqrt()
    assert torch.allclose((attention @ normed @ w.v @ w.o).sum(0).float(), written[0][0], atol=1e-3)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "opt", "phi", "gemma2"])
def test_a_knock_out_equals_zeroing_the_heads_output_weights(kind):
    model, ids = tiny(kind), torch.arange(10)[None]
    heads = heads_of(model)
    with silenced(heads, [HEADS + 2]):
        without = model(ids).logits
    assert not torch.allclose(without, model(ids).logits, atol=1e-3)
    heads.outputs[1].weight[:, 2 * SIZE : 3 * SIZE] = 0
    assert torch.allclose(without, model(ids).logits, atol=1e-4)


@pytest.mark.parametrize("kind", ["falcon", "llama", "opt"])
def test_attention_is_that_of_the_eager_model_in_an_untrained_one_too(kind):
    model, ids = tiny(kind), torch.arange(10)[None]
    config = copy.deepcopy(model.config)
    eager = hf.library().AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    eager.load_state_dict(model.state_dict())
    expected = eager(ids, output_attentions=True).attentions[1]
    assert torch.allclose(list(heads_of(model).attend(ids))[1].attention.float(), expected, atol=1e-5)
    assert len(list(heads_of(model).untrained(0).attend(ids))) == 2


@pytest.fixture(scope="module")
def tokenizer(smoke, made_once):
    return made_once("exported", "export", smoke)


def saved(kind, tokenizer, folder):
    tiny(kind, json.loads((tokenizer / "config.json").read_text())["vocab_size"]).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("kind", "has_weights"), [("qwen2", True), ("opt", False)])
def test_score_measures_what_the_family_allows(kind, has_weights, tokenizer, corpus_folder, tmp_path):
    command = [
        "score",
        saved(kind, tokenizer, tmp_path / "model"),
        "--corpus",
        corpus_folder,
        "--out",
        tmp_path / "out",
    ]
    command += ["--probe", "circuits", "--probe", "knockout"]
    assert "has no tokenizer" in folscope(*command[:4], "--out", tmp_path / "none", code=2).err
    assert ("not those of weights" in folscope(*command, "--tokenizer", tokenizer).err) != has_weights
    metrics = set(open_run(tmp_path / "out").metrics().metric)
    assert {"prefix_matching", "later_mention_rise"} <= metrics and ("ov_positivity" in metrics) == has_weights


def test_a_model_without_heads_is_refused_from_its_config_alone(tmp_path):
    hf.library().AutoConfig.for_model("mamba").save_pretrained(tmp_path / "model")
    refusal = folscope("score", tmp_path / "model", "--probe", "circuits", "--out", tmp_path / "out", code=2)
    assert "no attention heads" in refusal.err


def test_revisions_with_the_same_weights_never_share_a_curve(tokenizer, tmp_path):
    for name in ("step1k", "main"):
        shutil.copytree(tokenizer, tmp_path / "model" / name)
    (tmp_path / "model/main/model-00001-of-00001.safetensors").write_text("a shard that the single file hides")
    command = ["score", tmp_path / "model", "--probe", "circuits", "--out", tmp_path / "out"]
    first, second = ["--revision", "step1k"], ["--revision", "main=5000"]
    assert "steps 1,000 and 5,000 have identical weights" in folscope(*command, *first, *second, code=2).err
    folscope(*command, *first)
    assert "steps 1,000 and 5,000 have identical weights" in folscope(*command, *second, code=2).err
    assert open_run(tmp_path / "out").metrics().step.max() == 1000
    other = ["--revision", "main=1000", "--probe", "circuits", "--out", tmp_path / "out"]
    assert "is the revision step1k" in folscope("score", tmp_path / "model", *other, code=2).err


def test_ask_takes_a_hugging_face_model(tokenizer):
    answer = json.loads(folscope("ask", tokenizer, "Bird(x) & Fish(x) |=", "--json", code=None).out)
    assert (answer["prompt"], answer["step"]) == ("Bird(x) ∧ Fish(x) ⊨", 30)


@pytest.mark.parametrize(
    ("revisions", "steps"),
    [
        (["step20k", "step1.5k", "step900"], [20_000, 1500, 900]),
        (["stage1-step9000-tokens38B", "stage1-step10000-tokens42B"], [9000, 10_000]),
        (["stage1-step9000", "stage2-step2000=11000"], [9000, 11_000]),
        (["checkpoint-50", "100"], [50, 100]),
    ],
)
def test_a_revisions_step(revisions, steps):
    assert list(steps_of(revisions)) == steps


@pytest.mark.parametrize(
    "revisions",
    [["stage1-step9000", "stage2-step2000"], ["step1k", "step1000"], ["step5", "main"], ["step1000", "anneal-step500"]],
)
def test_revisions_that_cannot_be_ordered_are_refused(revisions):
    with pytest.raises(InputError, match="State"):
        steps_of(revisions)


def test_a_proxy_that_refuses_gives_the_hint(monkeypatch, tmp_path):
    def refuse(*_):
        raise RuntimeError("403 Forbidden")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    command = ["corpus", "build", "smoke", "--set", "corpus.tokenizer=gpt2", "--out", tmp_path]
    assert "corpus.tokenizer_file" in folscope(*command, code=2).err
