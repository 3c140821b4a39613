"""Spheres, tori, tokens and their product, against closed forms and Meta's flow_matching."""

import math

import pytest
import torch
from flow_matching.path import GeodesicProbPath, MixtureDiscreteProbPath
from flow_matching.path.scheduler import PolynomialConvexScheduler
from flow_matching.solver import MixtureDiscreteEulerSolver, RiemannianODESolver
from flow_matching.utils import manifolds
from torch.testing import assert_close

from rectiflow import flows
from rectiflow.flows.randomness import stream

SQUARE = flows.Interpolant(flows.Polynomial(2))
MANIFOLDS = [(flows.Sphere(), manifolds.Sphere()), (flows.Torus(), manifolds.FlatTorus())]
# Two tokens of three values, which are never equal.
JOINT = torch.tensor([[0, 0.3, 0.1], [0.05, 0, 0.2], [0.25, 0.1, 0]])


def field_of(function, space, path=SQUARE):
    return flows.ModelField(function, space=space, path=path)


@pytest.mark.parametrize(("space", "peer"), MANIFOLDS)
def test_geodesics_and_their_velocities_are_metas(space, peer):
    x0, x1 = (space.noise((200, 3), stream(i)).double() for i in (0, 1))
    t = torch.rand(200).double()
    x, v = space.between(SQUARE, x0, x1, t, None)
    theirs = GeodesicProbPath(PolynomialConvexScheduler(2), peer).sample(x0, x1, t)
    assert_close(x, space.project(theirs.x_t), atol=1e-5, rtol=0)
    assert_close(v, theirs.dx_t, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("space", "peer"), MANIFOLDS)
def test_solvers_stay_on_the_manifold_and_end_where_metas_does(space, peer):
    def velocity(x, t):
        return peer.proju(peer.projx(x), x.roll(1, 1).cos() + t.reshape(-1, 1))

    x0 = space.noise((50, 3), stream())
    theirs = RiemannianODESolver(peer, velocity).sample(x0, 0.01, method="rk4")
    for sampler in (flows.Euler(2000), flows.Midpoint(), flows.Adams(), flows.Dopri5()):
        x1 = sampler(field_of(lambda x, t: velocity(x, t), space), x0)
        assert_close(x1, space.project(x1))
        assert_close(x1.sin(), theirs.sin(), atol=5e-3, rtol=0)


def test_one_euler_step_follows_the_great_circle():
    sphere = flows.Sphere()
    x0, x1 = (sphere.noise((50, 3), stream(i)) for i in (0, 1))
    v = sphere.between(flows.Interpolant(), x0, x1, torch.zeros(50), None)[1]
    assert_close(flows.Euler(1)(field_of(lambda x, t: v, sphere), x0), x1, atol=1e-4, rtol=0)


def test_the_likelihood_on_the_sphere_is_that_of_a_mobius_map():
    """The flow along the gradient of the height has a Poisson kernel as its density."""
    sphere, up = flows.Sphere(), torch.tensor([0, 0, 1.0]).double()

    def rise(x, t):
        return sphere.read(x, None)[1](up.expand_as(x))

    x = sphere.project(sphere.noise((100, 3), stream()).double())
    exact = -2 * (math.cosh(1) - math.sinh(1) * x[:, 2]).log() - math.log(4 * math.pi)
    assert_close(flows.log_likelihood(field_of(rise, sphere), x, flows.Dopri5(1e-10)), exact)


def test_the_density_on_a_product_integrates_to_one():
    space = flows.Product([flows.Euclidean(), flows.Torus()], [1, 1])
    network = torch.nn.Linear(3, 3)
    model = flows.VelocityModel(lambda x, t: network(x).tanh(), space=space)
    grid = torch.cartesian_prod(torch.linspace(-7, 7, 71), torch.arange(40) * math.tau / 40)
    density = flows.log_likelihood(field_of(model, space), grid, flows.RK4(10)).exp()
    assert density.sum().item() * 0.2 * math.tau / 40 == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("source", ["mask", "uniform"])
def test_a_token_is_the_datas_as_often_as_in_metas_path(source):
    space, t = flows.Categorical(50, source), torch.tensor([0.3, 0.8])
    x0, x1 = space.noise((2, 40_000), stream()), torch.full((2, 40_000), 7.0)
    x, target = space.between(SQUARE, x0, x1, t, stream(1))
    theirs = MixtureDiscreteProbPath(PolynomialConvexScheduler(2)).sample(x0.long(), x1.long(), t)
    assert_close(*((y == 7).float().mean(1) for y in (x, theirs.x_t)), atol=0.01, rtol=0)
    assert ((target == 7) == ((x != 7) | (source == "uniform"))).all()


def posterior(x, t, source):
    """The exact chances of each token's value in JOINT, given both tokens at time t."""
    share, seen = t.reshape(-1, 1, 1) ** 2, (x[..., None] == torch.arange(3)).float()
    weights = seen + (x < 0)[..., None] if source == "mask" else share * seen + (1 - share) / 3
    joint = JOINT * weights[:, 0, :, None] * weights[:, 1, None, :] + 1e-12
    return torch.stack([joint.sum(2), joint.sum(1)], 1) / joint.sum((1, 2))[:, None, None]


def frequencies(x):
    return (3 * x[:, 0] + x[:, 1]).long().bincount(minlength=9).view(3, 3) / len(x)


@pytest.mark.parametrize("steps", [2, 7])
def test_masked_sampling_is_exact_with_a_step_for_each_token(steps):
    space = flows.Categorical(3)
    field = field_of(lambda x, t: posterior(x, t, "mask").log(), space)
    found = frequencies(flows.Euler(steps)(field, space.noise((40_000, 2), stream()), stream(1)))
    assert found.trace() == 0
    assert_close(found, JOINT, atol=0.008, rtol=0)


def test_sampling_from_uniform_tokens_agrees_with_metas_solver():
    space = flows.Categorical(3, "uniform")
    x0 = space.noise((20_000, 2), stream())
    field = field_of(lambda x, t: posterior(x, t, "uniform").log(), space)
    path = MixtureDiscreteProbPath(PolynomialConvexScheduler(2))
    peer = MixtureDiscreteEulerSolver(lambda x, t: posterior(x, t, "uniform"), path, 3)
    ours = frequencies(flows.Euler(100)(field, x0, stream(1)))
    assert_close(ours, JOINT, atol=0.015, rtol=0)
    assert_close(ours, frequencies(peer.sample(x0.long(), 0.01)), atol=0.015, rtol=0)


def test_a_product_moves_numbers_as_alone_and_unmasks_its_tokens_one_at_a_time():
    tokens = flows.Categorical(3, one_hot=True)
    space = flows.Product([flows.Euclidean(), tokens, tokens], [1, 1, 1])

    def output(x, t):
        return torch.cat([x[:, :1], posterior(x[:, 1:], t, "mask").log().flatten(1)], 1)

    x0 = space.noise((40_000, 3), stream())
    x1 = flows.RK4(4)(field_of(output, space), x0, stream(1))
    assert_close(x1[:, 0], math.e * x0[:, 0], atol=1e-3, rtol=0)
    assert frequencies(x1[:, 1:]).trace() == 0
    assert_close(frequencies(x1[:, 1:]), JOINT, atol=0.008, rtol=0)
