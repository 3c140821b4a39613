"""The theory, checked on the exact marginal field with no training."""

import math

import pytest
import torch
from helpers import MIXTURE, PATHS, SCHEDULERS, name_of
from torch.testing import assert_close

from rectiflow import flows
from rectiflow.flows.fields import ModelField
from rectiflow.flows.objectives import mean_flow_identity, posterior_target
from rectiflow.networks import MLP

STANDARD = flows.GaussianMixture(torch.zeros(1, 1).double(), 1.0)


def gradient(y, x):
    return torch.autograd.grad(y.sum(), x, retain_graph=True)[0]


@pytest.mark.parametrize("path", PATHS, ids=name_of)
def test_continuity_equation_and_score(path):
    x = (1.5 * torch.randn(200, 2).double()).requires_grad_()
    t = (0.05 + 0.9 * torch.rand(200).double()).requires_grad_()
    log_p, u = MIXTURE.log_density(path, x, t), MIXTURE.marginal_field(path)(x, t)
    flux = log_p.exp()[:, None] * u
    divergence = sum(gradient(flux[:, i], x)[:, i] for i in range(2))
    assert_close(gradient(log_p.exp(), t), -divergence, atol=1e-10, rtol=1e-7)
    assert_close(flows.score(path, x, t, u), gradient(log_p, x))


@pytest.mark.parametrize("path", PATHS[::5], ids=name_of)
def test_cfm_loss_is_the_fm_loss_plus_a_constant(path):
    n = 400_000
    t = 0.05 + 0.9 * torch.rand(n).double()
    x, target = path(torch.randn(n, 2).double(), MIXTURE.sample(n)[0], t)
    exact = MIXTURE.marginal_field(path)(x, t)
    gaps, losses = [], []
    for scale in (0.2, 4):
        network = MLP([2], width=8, depth=1).double()
        for p in network.parameters():
            p.data *= scale**0.5
        v = network(x, t)
        cfm, fm = (v - target).square().mean(), (v - exact).square().mean()
        cfm_gradient, fm_gradient = (
            torch.cat(
                [
                    g.flatten()
                    for g in torch.autograd.grad(loss, [*network.parameters()], retain_graph=True)
                ]
            )
            for loss in (cfm, fm)
        )
        assert (cfm_gradient - fm_gradient).norm() < 0.02 * fm_gradient.norm()
        gaps.append((cfm - fm).item())
        losses.append(fm.item())
    assert abs(losses[0] - losses[1]) > 1
    assert gaps == pytest.approx([(target - exact).square().mean().item()] * 2, rel=0.03)


def test_anchor_values_between_standard_normals():
    path, quantiles = flows.Interpolant(), (torch.arange(20_000).double() + 0.5) / 20_000
    field, x0 = STANDARD.marginal_field(path), torch.special.ndtri(quantiles)[:, None]
    geometry = flows.straightness(field, x0, 100)
    assert geometry.straightness.mean().item() == pytest.approx(2 - math.pi / 2, rel=1e-3)
    assert geometry.transport_cost.mean() < 1e-8
    t = torch.rand(500_000).double()
    x, target = path(*torch.randn(2, 500_000, 1).double(), t)
    assert (field(x, t) - target).square().mean().item() == pytest.approx(math.pi / 2, rel=0.01)


def test_a_straight_flow_has_no_straightness_and_its_cost_as_energy():
    x0 = torch.randn(10, 2, 3).double()
    geometry = flows.straightness(lambda x, t: x / (1 + t[:, None, None]), x0)
    assert geometry.straightness.abs().max() < 1e-10
    assert_close(geometry.path_energy, x0.square().sum((1, 2)))


@pytest.mark.parametrize(
    ("sampler", "order", "stages"),
    [(flows.Euler, 1, 1), (flows.Midpoint, 2, 2), (flows.Heun, 2, 2), (flows.RK4, 4, 4)],
)
@pytest.mark.parametrize("warp", [1, 2])
def test_order_of_convergence_and_counted_evaluations(sampler, order, stages, warp):
    exact, x0 = MIXTURE.marginal_field(flows.Interpolant()), torch.randn(32, 2).double()
    truth, field = flows.Dopri5(1e-13, 10**5)(exact, x0), ModelField(exact)
    coarse, fine = ((sampler(n, warp)(field, x0) - truth).norm() for n in (49, 98))
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.2)
    assert field.nfe == stages * (49 + 98)


@pytest.mark.parametrize("backwards", [False, True])
def test_adams_beats_runge_kutta_at_equal_cost_and_converges_at_third_order(backwards):
    exact, x = MIXTURE.marginal_field(flows.Interpolant()), torch.randn(32, 2).double()
    truth, field = flows.Dopri5(1e-13, 10**5)(exact, x, backwards=backwards), ModelField(exact)

    def error(sampler):
        return (sampler(field, x, backwards=backwards) - truth).norm()

    assert math.log2(error(flows.Adams(48, 1.2)) / error(flows.Adams(96, 1.2))) > 2.7
    assert field.nfe == 48 + 96
    assert error(flows.Adams(20)) < min(error(flows.Midpoint(10)), error(flows.RK4(5)))
    assert_close(flows.Adams(1)(exact, x), flows.Euler(1)(exact, x))
    assert flows.Adams(50, warp=100)(exact, x).isfinite().all()


def assert_is_the_mixture(x):
    distances = torch.cdist(x, MIXTURE.means)
    component = distances.argmin(1)
    assert_close(component.bincount() / len(x), torch.full((3,), 1 / 3), atol=0.03, rtol=0)
    for k, mean in enumerate(MIXTURE.means):
        assert_close(x[component == k].mean(0), mean, atol=0.06, rtol=0)
        assert x[component == k].std(0).tolist() == pytest.approx([0.5, 0.5], abs=0.04)


@pytest.mark.parametrize("scheduler", SCHEDULERS, ids=name_of)
@pytest.mark.parametrize(
    "name", ["Euler", "Midpoint", "Heun", "RK4", "Adams", "Dopri5", "SDE", "bridge"]
)
def test_every_scheduler_and_sampler_reaches_the_mixture(scheduler, name):
    path = (flows.Bridge if name == "bridge" else flows.Interpolant)(scheduler)
    special = {
        "SDE": flows.SDE(path, 200),
        "bridge": flows.SDE(path, 200),
        "Euler": flows.Euler(200),
    }
    sampler = special.get(name) or getattr(flows, name)()
    assert_is_the_mixture(sampler(MIXTURE.marginal_field(path), torch.randn(3000, 2).double()))


@pytest.mark.parametrize("old", SCHEDULERS, ids=name_of)
@pytest.mark.parametrize("new", SCHEDULERS, ids=name_of)
def test_change_of_scheduler_gives_the_new_marginal_field(old, new):
    old, new = flows.GaussianPath(old), flows.GaussianPath(new)
    changed = flows.change_scheduler(MIXTURE.marginal_field(old), old, new)
    x, t = torch.randn(100, 2).double(), 0.15 + 0.8 * torch.rand(100).double()
    assert_close(changed(x, t), MIXTURE.marginal_field(new)(x, t), atol=1e-4, rtol=1e-4)
    assert changed(x[:2], torch.tensor([0.0, 1.0]).double()).isfinite().all()


@pytest.mark.parametrize("scheduler", SCHEDULERS[:2], ids=name_of)
def test_log_likelihood_is_the_true_density_and_inversion_returns(scheduler):
    path, x = flows.Interpolant(scheduler), MIXTURE.sample(200)[0]
    field, solver = MIXTURE.marginal_field(path), flows.Dopri5()
    truth = MIXTURE.log_density(path, x, torch.ones(200))
    assert_close(flows.log_likelihood(field, x, solver), truth, atol=1e-3, rtol=0)
    assert_close(solver(field, solver(field, x, backwards=True)), x, atol=1e-3, rtol=0)


def test_hutchinson_estimate_is_unbiased():
    mixture, path = (
        flows.GaussianMixture(0.3 * torch.randn(2, 20).double(), 0.8),
        flows.Interpolant(),
    )
    x = mixture.sample(1)[0].expand(2000, -1)
    estimates = flows.log_likelihood(mixture.marginal_field(path), x, flows.RK4(12))
    truth = mixture.log_density(path, x[:1], torch.ones(1))
    assert estimates.std() > 1e-3
    assert (estimates.mean() - truth).abs() < 4 * estimates.std() / 2000**0.5


def test_mean_flow_identity_holds_for_the_exact_average_velocity():
    field = MIXTURE.marginal_field(flows.Interpolant())

    def average(x, t, span):
        y, h = x, span[:, None] / 40
        for i in range(40):
            s, half = t + i * h[:, 0], h[:, 0] / 2
            k1 = field(y, s)
            k2 = field(y + h / 2 * k1, s + half)
            k3 = field(y + h / 2 * k2, s + half)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + field(y + h * k3, s + 2 * half))
        return (y - x) / span[:, None]

    x, (t, span) = torch.randn(30, 2).double(), 0.02 + 0.45 * torch.rand(2, 30).double()
    u, target = mean_flow_identity(average, flows.Batch(x, t, field(x, t), {"span": span}))
    assert_close(u, target, atol=1e-5, rtol=0)
    assert (u - field(x, t)).abs().max() > 0.1


@pytest.mark.parametrize("path", PATHS[::5], ids=name_of)
@pytest.mark.parametrize("labelled", [False, True])
def test_posterior_targets_keep_the_mean_and_lose_variance(path, labelled):
    n = 256 * 400
    (x1, label), t = MIXTURE.sample(n), 0.05 + 0.9 * torch.rand(n).double()
    x, target = path(torch.randn(n, 2).double(), x1, t)
    asked = torch.where(torch.rand(n) < 0.3, -1, label) if labelled else None
    exact = MIXTURE.marginal_field(path, asked)(x, t)
    batch = flows.Batch(x, t, target, {"label": asked})
    error = posterior_target(path, batch, x1, label if labelled else None, 256) - exact
    assert error.square().mean() < 0.25 * (target - exact).square().mean()
    # An unbiased target's error is uncorrelated with every function of x and t.
    for probe in (torch.ones_like(x), x, exact, x.sin() * t[:, None]):
        products = (error * probe).view(400, -1).mean(1)
        assert products.mean().abs() < 4.5 * products.std() / 20


def test_dopri5_stays_inside_the_interval_and_serves_the_hardest_sample():
    seen = []
    for backwards in (False, True):
        flows.Dopri5()(
            lambda x, t: seen.append(t) or torch.ones_like(x),
            torch.zeros(3, 2),
            backwards=backwards,
        )
    assert torch.cat(seen).min() == 0 and torch.cat(seen).max() == 1 and len(seen) < 60

    rate = torch.zeros(2000, 1).double()
    rate[0] = 40
    end = flows.Dopri5(1e-6)(lambda x, t: rate * (rate * t[:, None]).cos(), torch.zeros_like(rate))
    assert end[0].item() == pytest.approx(math.sin(40), abs=1e-4)


@pytest.mark.parametrize(
    ("field", "message"),
    [(lambda x, t: x * torch.nan, "not finite"), (lambda x, t: -1e6 * x, "stiff")],
)
def test_dopri5_gives_up_clearly(field, message):
    with pytest.raises(RuntimeError, match=message):
        flows.Dopri5(max_nfe=200)(field, torch.ones(2, 2).double())


def test_guidance_extrapolates_and_counts_its_second_pass():
    field = ModelField(
        flows.Guided(lambda x, t, label: x * 0 + label[:, None], {"label": torch.tensor([-1])}, 2),
        {"label": torch.tensor([3])},
    )
    assert field(torch.zeros(1, 1), torch.zeros(1)).item() == -1 + 2 * (3 + 1)
    assert field.nfe == 2
