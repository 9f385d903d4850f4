"""Measures of the loss landscape and of representations, where their values are known."""

from itertools import pairwise

import inside
import numpy as np
import pytest
import torch
from scipy.stats import ortho_group

from folscope import SGLD
from folscope.probes.hessian import hessian_of, top_eigenpair
from folscope.probes.linear import held_out_score
from folscope.probes.representations import effective_rank, linear_cka


def aoyagi(widths, rank):
    """A deep linear network's learning coefficient (Aoyagi 2024), for widths that all lie in the theorem's set."""
    spare, layers = np.array(widths) - rank, len(widths) - 1
    assert (layers * spare <= spare.sum()).all()
    a = spare.sum() - (-(-spare.sum() // layers) - 1) * layers
    products = (spare.sum() ** 2 - (spare**2).sum()) / 2
    regular = (rank * (widths[0] + widths[-1]) - rank**2) / 2
    return regular + a * (layers - a) / (4 * layers) - (layers - 1) / (4 * layers) * spare.sum() ** 2 + products / 2


@pytest.mark.parametrize(("widths", "rank"), [((8, 8, 8), 2), ((12, 12, 12, 12), 3)])
def test_the_learning_coefficient_of_a_deep_linear_network_is_near_the_known_one(widths, rank):
    weights = [torch.zeros(outputs, inputs) for inputs, outputs in pairwise(widths)]
    for weight in weights:
        weight[:rank, :rank] = torch.eye(rank)
    truth = torch.linalg.multi_dot(weights[::-1])
    before = [weight.requires_grad_().detach().clone() for weight in weights]

    def loss(_):
        """The population's, for inputs and noise that are standard normal."""
        return (torch.linalg.multi_dot(weights[::-1]) - truth).square().sum() / 2

    estimate, *_, calibrated = SGLD(5e-5, nbeta=1000, localisation=1, steps=2400).records(weights, loss)
    assert calibrated.value and estimate.value == pytest.approx(aoyagi(widths, rank), rel=0.2)
    too_low, *_, calibrated = SGLD(5e-5, nbeta=1000, localisation=1, steps=100).records(weights, loss)
    assert not calibrated.value and too_low.value < 0.8 * aoyagi(widths, rank)
    assert all(map(torch.equal, weights, before))


def test_the_top_eigenvalue_is_the_most_positive_and_not_the_largest_in_size():
    weight = torch.ones(50, requires_grad=True)
    value, _ = top_eigenpair(hessian_of((torch.linspace(-9, 2, 50) * weight**2).sum() / 2, [weight]))
    assert value == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("curvature", [1, 0.1, 0.01])
def test_an_estimate_that_the_localisation_holds_down_is_not_calibrated(curvature):
    estimate, *_, calibrated = inside.quadratic(SGLD(), curvature)
    assert not calibrated.value and estimate.stderr > estimate.value


def test_calibrated_estimates_of_a_quadratics_coefficient_are_near_it_and_mostly_within_two_errors():
    sampler, covered = SGLD(1e-3, nbeta=100, localisation=1, steps=200), 0
    for width in range(1000, 1010):
        estimate, *_, calibrated = inside.quadratic(sampler, curvature=1, width=width)
        assert calibrated.value and estimate.value == pytest.approx(width / 2, rel=0.1)
        covered += abs(estimate.value - width / 2) < 2 * estimate.stderr
    assert covered >= 7


@pytest.mark.parametrize(
    ("rows", "top", "tail", "is_reliable"),
    [(2048, 10, 0, True), (32, 2, 0, False), (128, 10, 1.5, False)],
    ids=["ample", "biased", "heavy-tailed"],
)
def test_the_top_eigenvalues_error_covers_the_populations(rows, top, tail, is_reliable):
    for seed in range(5):
        estimate, _, reliable = inside.sharpness(seed, rows, top, tail)
        assert abs(estimate.value - top) < 2 * estimate.stderr and reliable.value == is_reliable


def test_effective_rank_is_the_perplexity_of_the_singular_values():
    rotation = ortho_group.rvs(5, random_state=0)
    assert effective_rank(np.diag([3.0, 3, 3, 0, 0]) @ rotation) == pytest.approx(3)
    assert effective_rank(np.diag([2.0, 1, 1, 0, 0]) @ rotation) == pytest.approx(2**1.5)


def test_cka_is_the_cosine_of_the_centred_gram_matrices():
    x, y = np.random.default_rng(0).standard_normal((2, 30, 4))
    centring = np.eye(30) - 1 / 30
    first, second = (centring @ one @ one.T @ centring for one in (x, y))
    expected = np.trace(first @ second) / np.sqrt(np.trace(first @ first) * np.trace(second @ second))
    assert linear_cka(centring @ x, centring @ y) == pytest.approx(expected)


def test_a_probes_score_is_balanced_accuracy_with_an_error_that_counts_forms():
    classes = np.repeat([0, 1, 0, 1], [90, 10, 90, 10])
    features = classes[:, None] * 10.0
    features[-4:] = 0  # so the rare class has a recall of 0.6
    is_fitted, forms = np.arange(200) < 100, np.arange(200)
    score = held_out_score(features, classes, is_fitted, forms)
    assert score == pytest.approx((0.8, np.sqrt(0.6 * 0.4 / 10) / 2))
    assert held_out_score(*(one.repeat(3, 0) for one in (features, classes, is_fitted, forms))) == pytest.approx(score)
