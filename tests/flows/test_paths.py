import math

import pytest
import torch
from helpers import PATHS, SCHEDULERS, name_of
from torch.testing import assert_close

from rectiflow import flows
from rectiflow.flows.randomness import stream
from rectiflow.networks import MLP

PREDICTIONS = [flows.VelocityPrediction(), flows.DataPrediction(), flows.NoisePrediction()]
INSIDE = torch.linspace(0.02, 0.98, 25).double()


@pytest.mark.parametrize("scheduler", SCHEDULERS, ids=name_of)
def test_scheduler_is_monotone_between_the_ends_and_knows_its_derivatives(scheduler):
    ends = scheduler(torch.tensor([0.0, 1.0]).double())
    start = math.exp(-10.05 / 2) if isinstance(scheduler, flows.VariancePreserving) else 0
    assert ends.alpha.tolist() == pytest.approx([start, 1])
    assert ends.beta.tolist() == pytest.approx([math.sqrt(1 - start**2), 0])
    s, before, after = (scheduler(INSIDE + h) for h in (0, -1e-6, 1e-6))
    assert (s.d_alpha > 0).all() and (s.d_beta < 0).all()
    assert_close(s.d_alpha, (after.alpha - before.alpha) / 2e-6)
    assert_close(s.d_beta, (after.beta - before.beta) / 2e-6)


@pytest.mark.parametrize("path", PATHS, ids=name_of)
def test_target_is_the_time_derivative_of_the_point(path):
    x0, x1 = torch.randn(2, 25, 3).double()
    (_, target), (before, _), (after, _) = (
        path(x0, x1, INSIDE + h, stream(0)) for h in (0, -1e-6, 1e-6)
    )
    assert_close(target, (after - before) / 2e-6)


@pytest.mark.parametrize("scheduler", SCHEDULERS, ids=name_of)
@pytest.mark.parametrize("sigma_min", [0, 0.1])
def test_both_forms_of_the_gaussian_target_agree(scheduler, sigma_min):
    path, (x0, x1) = flows.GaussianPath(scheduler, sigma_min), torch.randn(2, 25, 3).double()
    x, target = path(x0, x1, INSIDE)
    assert_close(target, flows.conditional_field(path, x, x1, INSIDE))


@pytest.mark.parametrize("shape", [(1, 3), (3, 3), (4, 1, 4, 4)])
@pytest.mark.parametrize("prediction", PREDICTIONS, ids=name_of)
def test_a_batch_equals_its_rows(shape, prediction):
    path, t, (x0, x1) = (
        flows.GaussianPath(flows.Cosine()),
        torch.rand(shape[0]),
        torch.randn(2, *shape),
    )
    model = flows.VelocityModel(MLP(shape[1:]), path, prediction)
    for i in range(shape[0]):
        row = slice(i, i + 1)
        assert_close(path(x0[row], x1[row], t[row])[0], path(x0, x1, t)[0][row])
        assert_close(model(x0[row], t[row]), model(x0, t)[row])


@pytest.mark.parametrize("path", PATHS, ids=name_of)
@pytest.mark.parametrize("prediction", PREDICTIONS, ids=name_of)
def test_loss_gradient_and_samples_are_finite_at_the_ends(path, prediction):
    model, t = flows.VelocityModel(MLP([2], width=8), path, prediction), torch.tensor([0.0, 1.0])
    x, target = path(torch.randn(2, 2), torch.randn(2, 2), t)
    loss = flows.CFM()(model, flows.Batch(x, t, target, {}))
    loss.backward()
    assert loss.isfinite() and all(p.grad.isfinite().all() for p in model.parameters())
    for sampler in (flows.Heun(4), flows.SDE(path, 4)):
        assert sampler(model, x).isfinite().all()


@pytest.mark.parametrize("scheduler", SCHEDULERS[:2], ids=name_of)
def test_end_point_predictions_mean_what_they_say(scheduler):
    path, t, (x0, x1) = (
        flows.Interpolant(scheduler),
        0.2 + 0.6 * torch.rand(9),
        torch.randn(2, 9, 2),
    )
    x, target = path(x0, x1, t)
    for prediction, truth in [(flows.DataPrediction(), x1), (flows.NoisePrediction(), x0)]:
        assert_close(flows.VelocityModel(lambda x, t, y=truth: y, path, prediction)(x, t), target)


def test_time_distributions_have_their_densities():
    u = (torch.arange(200_000) + 0.5) / 200_000
    t = (torch.arange(20) + 0.5) / 20
    densities = {
        flows.Uniform(): torch.ones(20),
        flows.UShaped(4): ((4 * t).exp() + (4 * (1 - t)).exp()) * 2 / math.expm1(4),
        flows.LogitNormal(0.3, 0.8): torch.distributions.Normal(0.3, 0.8).log_prob(t.logit()).exp()
        / (t * (1 - t)),
    }
    for times, density in densities.items():
        assert_close(times.quantile(u).histc(20, 0, 1) * 20 / len(u), density, atol=0.04, rtol=0)
    assert flows.Grid(4)(500).unique().tolist() == [0, 0.25, 0.5, 0.75]


def test_schedulers_and_paths_match_flow_matching():
    peer = pytest.importorskip("flow_matching.path")
    from flow_matching.path import scheduler as s

    x0, x1 = torch.randn(2, 25, 3).double()
    theirs = [
        s.CondOTScheduler(),
        s.CosineScheduler(),
        s.VPScheduler(),
        s.PolynomialConvexScheduler(2),
    ]
    for ours, scheduler in zip(SCHEDULERS, theirs, strict=True):
        expected = peer.AffineProbPath(scheduler).sample(x0, x1, INSIDE)
        assert_close(flows.Interpolant(ours)(x0, x1, INSIDE), (expected.x_t, expected.dx_t))


def test_paths_match_torchcfm():
    peer = pytest.importorskip("torchcfm.conditional_flow_matching")
    x0, x1 = torch.randn(2, 25, 3).double()
    noise = torch.randn(25, 3, generator=stream(0), dtype=torch.float64)
    for path, matcher, epsilon in [
        (flows.Interpolant(sigma=0.1), peer.ConditionalFlowMatcher(0.1), noise),
        (
            flows.Interpolant(flows.Cosine(), 0.1),
            peer.VariancePreservingConditionalFlowMatcher(0.1),
            noise,
        ),
        (flows.GaussianPath(sigma_min=0.1), peer.TargetConditionalFlowMatcher(0.1), x0),
        (flows.Bridge(sigma=0.7), peer.SchrodingerBridgeConditionalFlowMatcher(0.7), noise),
    ]:
        x = matcher.sample_xt(x0, x1, INSIDE, epsilon)
        expected = x, matcher.compute_conditional_flow(x0, x1, INSIDE, x)
        assert_close(path(x0, x1, INSIDE, stream(0)), expected, atol=1e-5, rtol=1e-5)
