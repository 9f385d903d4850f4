import pytest
import torch

from folscope.errors import InputError
from folscope.model import hf, products, small_attention
from folscope.model.architecture import ModelConfig
from folscope.model.gpt import initialised, parameter_count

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
    model = disturbed(
        initialised(ModelConfig(width=32, positions=positions, bias=bias, tied=tied).with_vocabulary(100), 0)
    )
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


@pytest.mark.parametrize("time", [129, 192, 200])
def test_training_attention_at_a_small_size_gives_pytorchs_values_and_gradients(monkeypatch, time):
    model = initialised(ModelConfig(width=48, heads=3, context=256, positions="rotary").with_vocabulary(100), 0)
    model, results, calls = disturbed(model).requires_grad_(True), [], []
    monkeypatch.setattr(
        small_attention,
        "_rotate",
        lambda *args, rotate=small_attention._rotate, **out: calls.append(rotate(*args, **out)),
    )
    for training in (False, True):
        logits = model.train(training)(IDS.repeat(1, 5)[:, :time])
        results.append([logits, *torch.autograd.grad(logits.sin().sum(), model.parameters())])
        assert bool(calls) == training
    for plain, fast in zip(*results, strict=True):
        assert (plain - fast).norm() < 1e-4 * plain.norm()


def test_pickled_weights_are_not_read(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="no safetensors"):
        hf.load(tmp_path)


def test_the_papers_model_has_the_size_of_gpt2_small():
    shape = ModelConfig(layers=12, heads=12, width=768, context=1024).with_vocabulary(50_257)
    assert parameter_count(shape) == (50_304 + 1024) * 768 + 12 * (12 * 768**2 + 2 * 768) + 768


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs"), [(80, 200), (200, 80)])
def test_onednn_products_give_the_plain_values_and_gradients(monkeypatch, inputs, outputs):
    torch.manual_seed(0)
    layer, x, results = products.Linear(inputs, outputs), torch.randn(3, 50, inputs, requires_grad=True), []
    for fast in (False, True):
        monkeypatch.setattr(products, "ONEDNN", fast)
        y = layer(x)
        results.append([y, *torch.autograd.grad(y.sin().sum(), [x, layer.weight, layer.bias])])
    for plain, fast in zip(*results, strict=True):
        assert torch.allclose(plain, fast, atol=1e-4)
