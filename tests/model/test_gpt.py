import pytest
import torch

from folscope.errors import InputError
from folscope.experiments.runs.run_config import load
from folscope.model import hf
from folscope.model.architecture import ModelConfig
from folscope.model.backends import products
from folscope.model.backends.torch_backends import FusedBackend
from folscope.model.hooks import activations, hooked
from folscope.model.layout import Cache
from folscope.model.models import initialised, parameter_count

IDS = torch.randint(100, (3, 40), generator=torch.Generator().manual_seed(0))


def disturbed(model):
    generator = torch.Generator().manual_seed(1)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    return model.eval().requires_grad_(False)


def test_gpt2s_published_weights_give_the_logits_of_transformers(gpt2_folder):
    theirs, tokenizer = hf.load(gpt2_folder)
    text = "Every bird flies, and Tweety is a bird. In logic we write: ∀x (Bird(x) → Flies(x)), Bird(tweety)."
    ids, model = torch.tensor([tokenizer.encode(text)]), hf.from_hf(theirs)
    with torch.no_grad():
        difference = (model(ids) - theirs(ids).logits).abs().max()
        print("largest difference in logits:", difference)
        assert difference < 1e-3
        assert torch.allclose(model.double()(ids), theirs.double()(ids).logits, rtol=0, atol=1e-8)


@pytest.mark.parametrize("positions", ["learned", "rotary"])
@pytest.mark.parametrize(("bias", "tied"), [(False, True), (True, False)])
def test_conversion_keeps_the_logits_both_ways(positions, bias, tied):
    config = ModelConfig(width=32, positions=positions, bias=bias, tied=tied, activation="relu2" if bias else "gelu")
    model = disturbed(initialised(config.with_vocabulary(100), 0))
    theirs = hf.to_hf(model, 0)
    assert torch.allclose(theirs(IDS).logits, model(IDS), atol=1e-4)
    assert torch.allclose(hf.from_hf(theirs)(IDS), model(IDS), atol=1e-4)


def test_a_model_laid_out_like_pythia_is_read():
    library = hf.library()
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
    theirs = disturbed(library.GPTNeoXForCausalLM(library.GPTNeoXConfig(vocab_size=100, **sizes)))
    model = hf.from_hf(theirs)
    assert (model.config.parallel, model.config.rotary_share, model.config.tied) == (True, 0.25, False)
    assert torch.allclose(model(IDS), theirs(IDS).logits, atol=1e-4)


@pytest.mark.parametrize(("kind", "key"), [("gpt2", "layer_norm_epsilon"), ("gpt_neox", "layer_norm_eps")])
def test_a_model_is_exported_with_the_epsilon_that_it_came_with(kind, key):
    library = hf.library()
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
    config = library.AutoConfig.for_model(kind, vocab_size=100, **sizes, **{key: 0.1})
    theirs = disturbed(library.AutoModelForCausalLM.from_config(config))
    assert torch.allclose(hf.to_hf(hf.from_hf(theirs), 0)(IDS).logits, theirs(IDS).logits, atol=1e-4)


def test_pickled_weights_are_not_read(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="no safetensors"):
        hf.load(tmp_path)


def test_the_papers_model_has_the_size_of_gpt2_small():
    shape = load("paper").model.with_vocabulary(50_257)
    assert parameter_count(shape) == (50_304 + 1024) * 768 + 12 * (12 * 768**2 + 2 * 768) + 768


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs"), [(80, 200), (200, 80)])
def test_onednn_products_give_the_plain_values_and_gradients(monkeypatch, inputs, outputs):
    torch.manual_seed(0)
    layer, x, results = torch.nn.Linear(inputs, outputs), torch.randn(3, 50, inputs, requires_grad=True), []
    for fast in (False, True):
        monkeypatch.setattr(products, "ONEDNN", fast)
        y = products.onednn_linear(layer, x)
        results.append([y, *torch.autograd.grad(y.sin().sum(), [x, layer.weight, layer.bias])])
    for plain, fast in zip(*results, strict=True):
        assert torch.allclose(plain, fast, atol=1e-4)


SHAPES = [{"positions": "learned"}, {"positions": "rotary", "convolution": 3, "activation": "relu2"}]


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_examples_in_one_row_give_the_values_and_gradients_of_each_alone(shape, fast):
    config = ModelConfig(width=32, context=160, tied=True, **shape).with_vocabulary(100)
    plain, model = (disturbed(initialised(config, 0)).train().requires_grad_(True) for _ in range(2))
    model, ids = FusedBackend(model).network if fast else model, IDS.repeat(1, 4)
    lengths = [1, 2, 100, 57, 160, 65, 95]
    together = model.hidden(ids, torch.cat(list(map(torch.arange, lengths))).view_as(ids)).flatten(0, 1)
    alone = torch.cat([plain.hidden(example[None])[0] for example in ids.flatten().split(lengths)])
    assert torch.allclose(together, alone, atol=1e-3)
    found = torch.autograd.grad(together.sin().sum(), model.parameters())
    expected = torch.autograd.grad(alone.sin().sum(), plain.parameters())
    for gradient, reference in zip(found, expected, strict=True):
        assert (gradient - reference).norm() < 1e-3 * reference.norm()


@pytest.mark.parametrize("shape", SHAPES)
def test_decoding_with_a_cache_gives_what_reading_the_whole_does(shape):
    model, cache = (
        FusedBackend(disturbed(initialised(ModelConfig(width=32, **shape).with_vocabulary(100), 0))).network,
        Cache(40),
    )
    parts = [model.hidden(ids, cache=cache) for ids in IDS.split([1, 5, *[1] * 34], 1)]
    assert torch.allclose(torch.cat(parts, 1), model.hidden(IDS), atol=1e-4)


def test_alibi_weighs_attention_as_blooms_does():
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    model = initialised(ModelConfig(heads=8, positions="alibi").with_vocabulary(50), 0)
    torch.nn.init.zeros_(model.layers[0].attention.qkv.weight)
    name = "blocks.0.attn.hook_pattern"
    last_query = activations(model, torch.arange(12)[None], [name])[name][0, :, -1]
    assert torch.allclose(last_query, build_alibi_tensor(torch.ones(1, 12), 8, torch.float32)[:, 0].softmax(-1))


def test_the_convolution_is_pytorchs_causal_depthwise_one():
    model = disturbed(initialised(ModelConfig(width=32, convolution=3).with_vocabulary(100), 0))
    layer, x = model.blocks[0].mlp_convolution, torch.randn(2, 9, 32)
    expected = torch.conv1d(torch.nn.functional.pad(x.mT, (2, 0)), layer.taps.flip(0).T[:, None], groups=32).mT
    assert torch.allclose(layer(x, model._layout(9, None, None)), x + expected, atol=1e-5)


def test_named_activations_are_those_of_transformers_and_can_be_changed():
    model = disturbed(initialised(ModelConfig(width=32, positions="rotary").with_vocabulary(100), 0))
    theirs = hf.to_hf(model, 0)
    theirs.config._attn_implementation = "eager"
    expected = theirs(IDS, output_hidden_states=True, output_attentions=True)
    found = activations(model, IDS, ["blocks.0.hook_resid_post", "blocks.1.attn.hook_pattern"])
    assert torch.allclose(found["blocks.0.hook_resid_post"], expected.hidden_states[1], atol=1e-4)
    assert torch.allclose(found["blocks.1.attn.hook_pattern"], expected.attentions[1], atol=1e-4)

    with hooked(model, {"blocks.1.attn.hook_z": torch.zeros_like}):
        silenced = model(IDS)
    model.blocks[1].attention.out.weight.zero_()
    assert torch.allclose(silenced, model(IDS))
    with pytest.raises(InputError, match=r'Did you mean "blocks\.0\.hook_resid_post"'):
        activations(model, IDS, ["blocks.0.hook_resid_pots"])
