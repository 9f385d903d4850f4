import kills
import pytest
import torch
from running import SMALL_LAPTOP, folscope, sets

from folscope import open_run
from folscope.model import hf
from folscope.model.architecture import ModelConfig
from folscope.model.backends.backend import Backend
from folscope.model.models import initialised
from folscope.training.hyperparameters import TrainConfig
from folscope.training.muon import Muon, _by_kernel, orthogonalised
from folscope.training.optimizers import optimizers_for

SHAPES = [(48, 16), (48, 16), (16, 16), (16, 64)]


def moved_by(make_optimizer):
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(shape, generator=generator).requires_grad_() for shape in SHAPES]
    before, optimizer = [weight.detach().clone() for weight in weights], make_optimizer(weights)
    for _ in range(5):
        for weight in weights:
            weight.grad = torch.randn(weight.shape, generator=generator)
        optimizer.step()
    return [weight.detach() - start for weight, start in zip(weights, before, strict=True)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_our_muon_moves_weights_as_pytorchs_does_within_bf16_rounding(dtype):
    ours = moved_by(lambda weights: Muon(weights, 0.02, 0.1, dtype, Backend(None)))
    theirs = moved_by(lambda weights: torch.optim.Muon(weights, 0.02, weight_decay=0.1))
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < 0.04 * other.norm()


@pytest.mark.parametrize("iterated", [orthogonalised, _by_kernel])
@pytest.mark.parametrize("shape", [(3, 104, 24), (3, 24, 112), (2, 24, 24)])
def test_the_iterations_apply_their_polynomial_to_each_singular_value(shape, iterated):
    generator = torch.Generator().manual_seed(0)
    u, _, vh = torch.linalg.svd(torch.randn(shape, generator=generator, dtype=torch.float64), full_matrices=False)
    values = torch.logspace(0, -4, 24, dtype=torch.float64)
    found = iterated((u * values @ vh).float())
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    assert torch.allclose(found.double(), u * values @ vh, atol=2e-3)


def test_a_zero_gradient_moves_nothing():
    assert not orthogonalised(torch.zeros(2, 16, 8)).any()


def test_muon_takes_the_inner_matrices_at_its_own_rate():
    model = initialised(ModelConfig(positions="learned", tied=False, embedding_scale=1).with_vocabulary(500), 0)
    muon, adamw = optimizers_for(Backend(model), TrainConfig(optimizer="muon", rate=0.002, muon_rate=0.01))
    counts = [sum(len(group["params"]) for group in one.optimizer.param_groups) for one in (muon, adamw)]
    assert (counts, muon.rate_factor, adamw.rate_factor) == ([2 * 4, 3 + 2 * 2 + 1], 5, 1)
    assert (model.tokens.weight.std().item(), model.unembedding.std().item()) == pytest.approx((1, 0.02), rel=0.03)


def test_every_new_ingredient_resumes_exactly(small_laptop, tmp_path):
    arguments = ["run", "laptop", *SMALL_LAPTOP, "--no-report", "--corpus", small_laptop / "corpus", "--out", tmp_path]
    folscope(*arguments, *sets(train__stop_at=10))
    folscope(*arguments)
    assert kills.differences(tmp_path, small_laptop) == []
    assert open_run(tmp_path).completions().equals(open_run(small_laptop).completions())


def test_every_new_ingredient_exports(small_laptop, tmp_path):
    folscope("export", small_laptop, "--out", tmp_path)
    ids = torch.arange(190)[None]
    assert torch.allclose(hf.load(tmp_path)[0](ids).logits, open_run(small_laptop).model()(ids), atol=1e-4)
