import numpy as np
import pandas as pd
import pytest
import torch

from folscope.data.tokenizer import Codec, logic_codec
from folscope.model import hf
from folscope.model.architecture import ModelConfig
from folscope.model.models import initialised
from folscope.probes import circuits
from folscope.probes.heads import OurHeads
from folscope.probes.isolation import measured
from folscope.probes.subject import ProbeInputs, Subject


@pytest.fixture(params=[True, False], ids=["tied", "untied"])
def tiny(request):
    model = initialised(
        ModelConfig(
            layers=3, heads=2, width=16, positions="learned", tied=request.param, embedding_scale=0.02
        ).with_vocabulary(320),
        0,
    ).eval()
    generator = torch.Generator().manual_seed(1)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape, generator=generator)
    return model.requires_grad_(False)


def test_weight_measures_equal_those_of_the_full_matrices(tiny):
    previous, trained = torch.rand(3, 2, generator=torch.Generator().manual_seed(0)), list(range(5, 200, 3))
    found = circuits.from_weights(OurHeads(tiny), previous, trained)
    w = {name: value.double().numpy() for name, value in tiny.state_dict().items()}
    centre = np.eye(16) - 1 / 16
    embed = w["tokens.weight"] @ centre
    unembed = centre @ np.diag(w["norm.weight"]) @ w.get("output.weight", w["tokens.weight"]).T

    def head(layer, number):
        own, fold = slice(8 * number, 8 * number + 8), centre @ np.diag(w[f"blocks.{layer}.attention_norm.weight"])
        q, k, v = (fold @ part[own].T for part in np.split(w[f"blocks.{layer}.attention.qkv.weight"], 3))
        return q @ k.T, v @ w[f"blocks.{layer}.attention.out.weight"][:, own].T @ centre

    def positivity(matrix):
        values = np.linalg.eigvals(matrix)
        return pytest.approx(values.sum().real / abs(values).sum(), abs=1e-6)

    for layer, number in np.ndindex(3, 2):
        qk, ov = head(layer, number)
        full = embed @ ov @ unembed
        part = full[np.ix_(trained, trained)]
        assert found["ov_positivity"][layer, number] == positivity(full - full.mean(1, keepdims=True))
        assert found["ov_positivity_trained"][layer, number] == positivity(part - part.mean(1, keepdims=True))
        if layer:
            keys = sum(float(previous[e]) * embed @ head(*e)[1] for e in np.ndindex(layer, 2))
            assert found["qk_positivity"][layer, number] == positivity(embed @ qk @ keys.T)
            assert found["qk_trace"][layer, number] == pytest.approx(np.trace(embed @ qk @ keys.T))
    assert found["qk_trace"][0].isnan().all()


def test_attention_measures_follow_their_definitions(tiny):
    ids = circuits.random_sequences(ProbeInputs(logic_codec(["a"], 320)), 128)
    found, theirs = circuits.from_attention(OurHeads(tiny), ids), hf.to_hf(tiny, 0)
    theirs.set_attn_implementation("eager")
    mixed = []
    theirs.transformer.h[1].attn.c_proj.register_forward_pre_hook(lambda _, inputs: mixed.append(inputs[0]))
    with torch.no_grad():
        attention, row = theirs(ids, output_attentions=True).attentions[1][3, 1].numpy(), ids[3].tolist()
    assert len(row) == 101
    prefix = [sum(attention[i, j + 1] for j in range(i) if row[j] == row[i]) for i in range(26, 101)]
    assert found["prefix_matching"][1, 1, 3] == pytest.approx(np.mean(prefix), abs=1e-5)
    assert found["previous_token"][1, 1, 3] == pytest.approx(
        np.mean([attention[i, i - 1] for i in range(1, 101)]), abs=1e-5
    )
    written = mixed[0][3, 1:26, 8:] @ tiny.blocks[1].attention.out.weight[:, 8:].T
    logits = ((written - written.mean(1, keepdim=True)) * tiny.norm.weight) @ tiny.unembedding[row[1:26]].T
    raised = (logits - logits.mean(1, keepdim=True)).relu().numpy()
    assert found["copying"][1, 1, 3] == pytest.approx(
        4 * (raised * attention[1:26, 1:26]).sum() / raised.sum() - 1, abs=1e-4
    )


def test_bf16_weights_are_solved_in_wider_numbers(tiny):
    narrow = circuits.from_weights(OurHeads(tiny.bfloat16()), torch.ones(3, 2), None)["ov_positivity"]
    assert torch.allclose(
        narrow, circuits.from_weights(OurHeads(tiny.double()), torch.ones(3, 2), None)["ov_positivity"], atol=1e-9
    )


def test_gpt2_has_its_known_heads_and_matches_transformer_lens(gpt2_folder):
    from transformer_lens.model_bridge import TransformerBridge

    subject = Subject(hf.load(gpt2_folder)[0], 0, ProbeInputs(Codec.load(gpt2_folder / "tokenizer.json")))
    table = pd.DataFrame(measured(circuits.measure, subject)).pivot(
        index=["layer", "head"], columns="metric", values="value"
    )
    assert set(table.prefix_matching.nlargest(5).index) == {(5, 1), (5, 5), (6, 9), (7, 2), (7, 10)}
    assert table.previous_token.idxmax() == (4, 11)

    lens = TransformerBridge.boot_transformers(str(gpt2_folder), device="cpu")
    lens.enable_compatibility_mode(disable_warnings=True)
    with torch.no_grad():
        values = torch.linalg.eigvals(lens.W_O @ (lens.W_U @ lens.W_E) @ lens.W_V)
    expected = (values.sum(-1).real / values.abs().sum(-1)).flatten().numpy()
    print("largest difference from TransformerLens:", abs(table.ov_positivity - expected).max())
    assert table.ov_positivity.to_numpy() == pytest.approx(expected, abs=1e-3)
    assert table.ov_positivity[11][[3, 4]].tolist() == pytest.approx([0.9995, 0.5712], abs=1e-3)
