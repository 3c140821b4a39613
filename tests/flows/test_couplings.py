from itertools import permutations

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

from rectiflow import flows
from rectiflow.data.pairs import CoupledPairs
from rectiflow.data.points import Points
from rectiflow.flows.assignment import entropic_plan
from rectiflow.flows.randomness import stream


def cost(x0, x1):
    return (x0 - x1).double().square().sum().item()


@pytest.mark.parametrize("n", [1, 2, 6])
def test_ot_is_as_cheap_as_brute_force(n):
    x0, x1 = torch.randn(2, n, 3)
    best = min(cost(x0, x1[[*order]]) for order in permutations(range(n)))
    assert cost(x0, x1[flows.OptimalTransport()(x0, x1)]) == pytest.approx(best)


@pytest.mark.parametrize("n", [100, 500])
@pytest.mark.parametrize(
    "shape",
    [lambda x: 1e3 * x + 1e4, lambda x: 1e-4 * x, torch.round, torch.zeros_like, lambda x: x**9],
)
def test_ot_is_a_permutation_with_the_optimal_cost(n, shape):
    x0, x1 = torch.randn(n, 2), shape(torch.randn(n, 2))
    index = flows.OptimalTransport()(x0, x1)
    best = linear_sum_assignment(torch.cdist(x0.double(), x1.double()).square())[1]
    assert sorted(index.tolist()) == [*range(n)]
    assert cost(x0, x1[index]) == pytest.approx(cost(x0, x1[best]), rel=1e-6)


def test_a_larger_pool_finds_cheaper_pairs():
    x0, x1 = torch.randn(2, 512, 2)
    small, large = (cost(x0, x1[flows.OptimalTransport(pool)(x0, x1)]) for pool in (32, 512))
    assert large < 0.5 * small


@pytest.mark.parametrize(
    "coupling", [flows.OptimalTransport(128), flows.Sinkhorn(0.1, 128), flows.Semidiscrete()]
)
def test_labels_follow_and_each_class_keeps_standard_normal_noise(coupling):
    label = torch.arange(600) % 2
    data = Points(torch.randn(600, 2) + 20 * label[:, None] - 10, label)
    if isinstance(coupling, flows.Semidiscrete):
        coupling.fit(data.values, label, lambda n: torch.randn(n, 2))
    pairs = CoupledPairs(flows.Normal([2]), data, coupling, flows.Labels(2))
    x0, x1, condition, _ = pairs.draw(6400, stream(0))
    y = condition["label"]
    assert ((x1[:, 0] > 0) == y).all()
    for c in (0, 1):
        assert x0[y == c].mean(0).abs().max() < 0.07 and abs(x0[y == c].std() - 1) < 0.04
        assert torch.corrcoef(torch.stack([x0[y == c, 0], x1[y == c, 0]]))[0, 1] > 0.8


def test_independent_pairs_meet_new_noise_and_flips_take_both_ends():
    data = Points(torch.arange(4.0).view(1, 1, 1, 4))
    fresh = CoupledPairs(flows.Normal([1, 1, 4]), data, flows.Independent()).draw(50, stream(0))
    assert len(fresh.x0.unique(dim=0)) == 50
    x0, x1, *_ = CoupledPairs(data, data, flows.Paired(), flip=True).draw(50, stream(0))
    assert torch.equal(x0, x1) and len(x1.unique(dim=0)) == 2


@pytest.mark.parametrize("epsilon", [0.5, 2, 8])
def test_entropic_coupling_between_gaussians_has_the_closed_form_covariance(epsilon):
    a, b, quantiles = 1.0, 2.0, torch.special.ndtri((torch.arange(1000) + 0.5) / 1000)[:, None]
    x0, x1 = a * quantiles, b * quantiles
    expected = (a**2 * b**2 + epsilon**2 / 16) ** 0.5 - epsilon / 4
    assert (x0.T @ entropic_plan(x0, x1, epsilon) @ x1).item() / 1000 == pytest.approx(
        expected, rel=0.01
    )
    drawn = [(x0 * x1[flows.Sinkhorn(epsilon)(x0, x1)]).mean() for _ in range(5)]
    assert sum(drawn).item() / 5 == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("epsilon", [1e-2, 1e-4, 1e-7])
def test_sinkhorn_stays_finite_and_approaches_exact_ot(epsilon):
    x0, x1 = torch.randn(64, 2), 5 * torch.randn(64, 2) + 10
    plan, exact = entropic_plan(x0, x1, epsilon), flows.OptimalTransport()(x0, x1)
    assert plan.isfinite().all() and (plan.sum(0) - 1).abs().mean() < 0.05
    assert (plan * torch.cdist(x0, x1).square()).sum().item() == pytest.approx(
        cost(x0, x1[exact]), rel=5e-3
    )


def test_semidiscrete_ot_in_one_dimension_is_the_quantile_map():
    data = torch.cat([torch.randn(100, 1) - 4, torch.rand(100, 1) * 3])
    coupling = flows.Semidiscrete(neighbours=2, iterations=600)
    assert coupling.fit(data, None, lambda n: torch.randn(n, 1)) < 0.05
    x0 = torch.randn(100_000, 1)
    index = coupling(x0)
    rank = data[:, 0].argsort().argsort()[index] + 0.5
    assert (rank / 200 - torch.special.ndtr(x0[:, 0])).abs().mean() < 0.02
    assert_close(index.bincount() / 500, torch.ones(200), atol=0.6, rtol=0)


def test_semidiscrete_ot_refuses_an_uneven_fit():
    with pytest.raises(ValueError, match="unevenly"):
        flows.Semidiscrete(iterations=5).fit(
            torch.randn(500, 2) ** 3, None, lambda n: torch.randn(n, 2)
        )
