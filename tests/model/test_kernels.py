import copy
import random
import shutil

import pytest
import torch

from folscope.model import kernels, threads
from folscope.model.architecture import ModelConfig
from folscope.model.fast import accelerated
from folscope.model.fast_decoding import Decoder
from folscope.model.gpt import initialised
from folscope.model.hooks import hooked

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
SHAPES = [
    {"width": 96, "heads": 4, "convolution": 3, "activation": "relu2"},
    {"width": 64, "heads": 2, "positions": "learned", "tied": True},
    {"width": 64, "heads": 4, "positions": "alibi"},
    {"width": 40, "heads": 5, "convolution": 5},
]


def models(shape):
    """The plain one in float64, and the fast one, with weights large enough for sharp attention."""
    model, generator = initialised(ModelConfig(**shape).with_vocabulary(50), 0), torch.Generator().manual_seed(1)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    return copy.deepcopy(model).double(), accelerated(model)


def batch(seed):
    """Rows of any length, cut into examples at random, with some of their tokens wanted in any order."""
    draw = random.Random(seed)
    rows, time, share = draw.randint(1, 3), draw.choice([1, 15, 16, 17, 50, 128]), draw.choice([0, 0.05, 0.6])
    places = [0]
    while len(places) < rows * time:
        places.append(0 if len(places) % time == 0 or draw.random() < share else places[-1] + 1)
    ids = torch.tensor(draw.choices(range(50), k=rows * time)).view(rows, time)
    wanted = torch.tensor(draw.choices(range(rows * time), k=draw.randint(1, 40)))
    return ids, wanted, torch.tensor(places).view(rows, time) if share else None


def assert_agree(plain, fast, seeds):
    for seed in seeds:
        results = []
        for model in (plain, fast):
            hidden = model.hidden_at(*batch(seed))
            inner = [weight for name, weight in model.named_parameters() if name != "output.weight"]
            results.append([hidden, *torch.autograd.grad(hidden.sin().sum(), inner)])
        for expected, found in zip(*results, strict=True):
            assert (expected - found).norm() < 2e-4 * expected.norm() + 1e-5, seed


@needs_compiler
@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernels_give_the_plain_models_values_and_gradients(shape, monkeypatch):
    plain, fast = models(shape)
    monkeypatch.setattr(fast, "hidden", None)  # so it cannot fall back on PyTorch
    assert_agree(plain, fast, range(25))


def test_a_model_that_has_run_its_kernels_can_be_copied():
    _, fast = models(SHAPES[0])
    before = fast.hidden_at(*batch(0))
    assert torch.equal(copy.deepcopy(fast).hidden_at(*batch(0)), before)


def test_a_machine_without_a_compiler_says_so_and_runs(monkeypatch, capsys):
    monkeypatch.setenv("CC", "no-such-compiler")
    kernels._built.cache_clear()
    assert_agree(*models(SHAPES[0]), range(3))
    assert capsys.readouterr().err.count("no-such-compiler") == 1


def test_hooks_are_not_passed_over():
    plain, fast = models(SHAPES[0])
    unhooked = fast.hidden_at(*batch(0))
    negation = {"blocks.0.attn.hook_z": torch.neg}
    with hooked(plain, negation), hooked(fast, negation):
        assert_agree(plain, fast, range(1))
        assert not torch.allclose(fast.hidden_at(*batch(0)), unhooked)


@needs_compiler
@pytest.mark.parametrize("name", ["attention.qkv", "up"])
def test_a_weight_that_is_not_a_number_shows_in_the_result(name):
    _, fast = models(SHAPES[0])
    fast.blocks[0].get_submodule(name).weight.data[0, 0] = torch.nan
    assert fast.hidden_at(*batch(0)).isnan().all()


def test_threads_keep_the_order_and_the_mode_and_give_pytorch_its_own_back():
    config, before = ModelConfig().with_vocabulary(50), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with threads.side_by_side(config, torch.device("cpu")), torch.no_grad():
            found = list(threads.each(lambda n: (n, torch.is_grad_enabled(), torch.get_num_threads()), range(9)))
        assert found == [(n, False, 1) for n in range(9)]
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@needs_compiler
@pytest.mark.parametrize("shape", SHAPES)
@torch.no_grad()
def test_decoding_with_the_kernels_gives_the_plain_models_values(shape):
    plain, fast = models(shape)
    draw = random.Random(0)
    texts = [draw.choices(range(50), k=length) for length in (1, 2, 8, 23)]
    decoder = Decoder(fast, len(texts), 37)
    going = [0, 1, 2, 3]
    found = decoder.read_prompts(torch.tensor(sum(texts, [])), torch.tensor(list(map(len, texts))))  # noqa: RUF017
    for turn in range(14):
        expected = torch.stack([plain.hidden(torch.tensor([texts[number]]))[0, -1] for number in going])
        assert (expected - found).norm() < 2e-4 * expected.norm()
        going = going if turn < 5 else [0, 3]
        for number in going:
            texts[number].append(draw.randrange(50))
        rows = [[texts[number][-1], number, len(texts[number]) - 1] for number in going]
        found = decoder.read_next(*torch.tensor(rows).T.contiguous())
