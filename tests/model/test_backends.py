import copy
import json
import os
import random
import shutil
import subprocess
import sys

import pytest
import tiny_task
import torch

from folscope import InputError
from folscope.model import gpt
from folscope.model.architecture import ModelConfig
from folscope.model.backends import kernels, threads
from folscope.model.backends.backend import Backend
from folscope.model.backends.c_backend import CBackend
from folscope.model.backends.choice import fastest_backend
from folscope.model.hooks import hooked
from folscope.model.models import initialised
from folscope.progress import say_once

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
SHAPES = [
    {"width": 96, "heads": 4, "convolution": 3, "activation": "relu2"},
    {"width": 64, "heads": 2, "positions": "learned", "tied": True},
    {"width": 64, "heads": 4, "positions": "alibi"},
    {"width": 40, "heads": 5, "convolution": 5},
    {"layers": 3, "mixers": ["lstm", "stick", "cursor"], "heads": 2, "convolution": 3},
    {"layers": 4, "mixers": ["cursor", "attention", "alibi-cursor", "lstm"], "width": 32},
]


def models(shape):
    """The plain one in float64, and the fast one, with weights large enough for sharp attention."""
    model, generator = initialised(ModelConfig(**shape).with_vocabulary(50), 0), torch.Generator().manual_seed(1)
    for weight in model.parameters():
        weight.data += (0.1 if "mixers" in shape else 0.2) * torch.randn(weight.shape, generator=generator)
    return Backend(copy.deepcopy(model).double()), fastest_backend(model)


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
        for backend in (plain, fast):
            logits = backend.logits(*batch(seed))
            results.append([logits, *torch.autograd.grad(logits.sin().sum(), backend.model.parameters())])
        for expected, found in zip(*results, strict=True):
            assert (expected - found).norm() < 2e-4 * expected.norm() + 1e-5, seed


@needs_compiler
@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernels_give_the_plain_models_values_and_gradients(shape, monkeypatch):
    plain, fast = models(shape)
    monkeypatch.setattr(CBackend, "network", None)  # so it cannot fall back on PyTorch
    assert_agree(plain, fast, range(25))


def test_a_machine_without_a_compiler_says_so_and_runs(monkeypatch, capsys):
    monkeypatch.setenv("CC", "no-such-compiler")
    kernels._built.cache_clear()
    assert_agree(*models(SHAPES[0]), range(3))
    assert capsys.readouterr().err.count("no-such-compiler") == 1


def test_hooks_are_not_passed_over():
    plain, fast = models(SHAPES[0])
    unhooked = fast.logits(*batch(0))
    negation = {"blocks.0.attn.hook_z": torch.neg}
    with hooked(plain.model, negation), hooked(fast.model, negation):
        assert_agree(plain, fast, range(1))
        assert not torch.allclose(fast.logits(*batch(0)), unhooked)


@pytest.mark.parametrize("name", ["attention.qkv", "up"])
def test_a_weight_that_is_not_a_number_shows_in_the_result(name):
    _, fast = models(SHAPES[0])
    fast.model.blocks[0].get_submodule(name).weight.data[0, 0] = torch.nan
    assert fast.logits(*batch(0)).isnan().all()


def test_a_nan_stays_in_its_row():
    _, fast = models(SHAPES[0])
    fast.model.tokens.weight.data[7] = torch.nan
    logits = fast.logits(torch.tensor([[1, 2, 7], [3, 4, 5]]), torch.tensor([2, 3, 5]))
    assert logits.isnan().any(1).tolist() == [True, False, False]


def test_dropout_is_applied_in_training():
    backend = fastest_backend(initialised(ModelConfig(dropout=0.5).with_vocabulary(50), 0).train())
    backend.model.drop.p = 0.0  # so that only the blocks' own can show
    assert not torch.equal(backend.logits(*batch(0)), backend.logits(*batch(0)))


def windowed(self, q, k, v, layout, attend=gpt.Attention.attend):
    return attend(self, q, k, v, layout._replace(visible=layout.visible.triu(k.shape[2] - q.shape[2] - 100)))


EDITS = {
    "activation": (gpt.SquaredReLU, "forward", lambda self, x: x.tanh()),
    "window": (gpt.Attention, "attend", windowed),
    "capped logits": (gpt.GPT, "forward", lambda *given, old=gpt.GPT.forward: 30 * torch.tanh(old(*given) / 30)),
    "uncached": (gpt.ShortConvolution, "forward", lambda self, x, layout: x + self.taps[0] * x.cumsum(1).tanh()),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_model_takes_effect_and_is_told(edit, monkeypatch, capsys):
    monkeypatch.setattr(*EDITS[edit])
    say_once.cache_clear()
    plain, fast = models(SHAPES[0])
    assert fast.name == "torch" and "the C kernels" in capsys.readouterr().err
    assert_agree(plain, fast, range(8))
    found, expected = (next(one.next_logits([[1], [2, 3, 4]], {0, 1}, 5))[1] for one in (fast, plain))
    assert torch.allclose(found.double(), expected, atol=1e-3)
    with pytest.raises(InputError, match="computes something other than the C kernels"):
        fastest_backend(fast.model, "c")


@needs_compiler
def test_a_run_trains_the_edited_model_and_records_its_backend(tmp_path, monkeypatch):
    stock = tiny_task.run(tmp_path / "stock")
    monkeypatch.setattr(*EDITS["activation"])
    edited = tiny_task.run(tmp_path / "edited", corpus=stock.path / "corpus")
    assert abs(stock.curve("train/loss").last - edited.curve("train/loss").last) > 1e-3
    recorded = [
        json.loads((run.path / "run.json").read_bytes())["provenance"][-1]["backend"] for run in (stock, edited)
    ]
    assert recorded == ["c", "torch"]


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux", reason="only there does XDG_CACHE_HOME move the cache")
def test_a_damaged_kernel_in_the_cache_is_built_again(tmp_path):
    script = """
import os
from folscope.model.backends import kernels
def build():
    kernels._built.cache_clear()
    return kernels.built("muon.c", A=1, B=1, C=1, ITERATIONS=1, SMALLEST_NORM=1)
loaded, kernels.Kernels, kernels.ctypes.CDLL = (kernels.Kernels, kernels.ctypes.CDLL), str, str
for size in (4000, 0):
    os.truncate(build(), size)
kernels.Kernels, kernels.ctypes.CDLL = loaded
assert build()("memory_for", 8, 8) > 0
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)


def test_threads_keep_the_order_and_the_mode_and_give_pytorch_its_own_back():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with threads.thread_pool(), torch.no_grad():
            found = list(
                threads.parallel_map(lambda n: (n, torch.is_grad_enabled(), torch.get_num_threads()), range(9))
            )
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
    writing = {0, 1, 2, 3}
    for turn, (numbers, found) in enumerate(fast.next_logits(texts, writing, 37)):
        expected = torch.stack([plain.model(torch.tensor([texts[number]]))[0, -1] for number in numbers])
        assert (expected - found).norm() < 2e-4 * expected.norm()
        writing -= {5: {1, 2}, 13: {0, 3}}.get(turn, set())
        for number in writing:
            texts[number].append(draw.randrange(50))
    assert turn == 13 and fast.name == "c"
