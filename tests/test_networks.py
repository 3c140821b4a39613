from functools import partial

import pytest
import torch
from helpers import name_of
from torch.testing import assert_close

from rectiflow import flows
from rectiflow.flows import kernels
from rectiflow.networks import MLP, DiT, UNet
from rectiflow.networks.layers import Attention, Dropout
from rectiflow.networks.mlp import SELU
from rectiflow.networks.winograd import Convolution
from rectiflow.training.module import clip_norm
from rectiflow.training.optimizers import Muon, orthogonalise, step_fused_adamw

SMALL = {
    MLP: {"width": 16},
    UNet: {"channels": [8, 16], "attention": [1]},
    DiT: {"width": 16, "depth": 1},
}


def awake(kind, shape, **options):
    """A network whose zeroed layers have moved, as after some training."""
    network = kind(shape, **SMALL[kind], **options)
    for p in network.parameters():
        p.data += 0.1 * torch.randn_like(p)
    return network


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 13)])
def test_output_depends_on_every_input_and_on_no_other_row(kind, shape):
    network = awake(kind, shape, classes=3, spans=True)
    inputs = [torch.randn(2, *shape), torch.rand(2), torch.tensor([-1, 2]), torch.rand(2)]
    output = network(*inputs)
    assert output.shape == inputs[0].shape
    assert_close(network(*(x[1:] for x in inputs)), output[1:], atol=1e-4, rtol=1e-4)
    for i in range(4):
        changed = [x.flip(0) if j == i else x for j, x in enumerate(inputs)]
        assert (network(*changed) - output).abs().max() > 1e-4


def test_unet_can_take_torchcfms_cifar10_size():
    with torch.device("meta"):
        network = UNet((3, 32, 32), channels=[128, 256, 256, 256], blocks=2, attention=[1], patch=1)
    assert sum(p.numel() for p in network.parameters()) // 10**5 == 357


@pytest.mark.parametrize("kind", SMALL)
def test_the_loss_compiles_without_graph_breaks(kind):
    model = flows.VelocityModel(
        awake(kind, (3, 8, 8), classes=2), flows.Bridge(), flows.VelocityPrediction()
    )
    x = torch.randn(2, 3, 8, 8)
    batch = flows.Batch(x, torch.rand(2), -x, {"label": torch.tensor([0, -1])})

    loss = partial(flows.CFM(), partial(model, bfloat16=True))

    assert_close(torch.compile(loss, fullgraph=True, backend="eager")(batch), loss(batch))


@pytest.mark.parametrize("kind", SMALL)
def test_bfloat16_leaves_time_and_the_velocity_in_float32(kind):
    model = flows.VelocityModel(
        awake(kind, (1, 8, 8)), flows.Interpolant(), flows.VelocityPrediction()
    )
    x, t = torch.randn(1, 1, 8, 8), torch.tensor([0.9])
    assert t.bfloat16() == (t + 1e-4).bfloat16()
    near, same = model(x, t + 1e-4, bfloat16=True), model(x, t, bfloat16=True)
    assert same.dtype == torch.float32 and not torch.equal(near, same)
    assert (same - model(x, t)).norm() < 0.05 * same.norm()


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize("bfloat16", [False, True])
def test_meanflow_reaches_every_parameter(kind, bfloat16):
    model = flows.VelocityModel(
        awake(kind, (1, 8, 8), spans=True), flows.Interpolant(), flows.VelocityPrediction()
    )
    objective, x = flows.MeanFlow(distinct=1), torch.randn(4, 1, 8, 8)
    t, condition = objective.draw_times(flows.Uniform(), 4)
    assert (t + condition["span"] <= 1).all()
    objective(
        lambda *a, **k: model(*a, bfloat16=bfloat16, **k), flows.Batch(x, t, -x, condition)
    ).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())


def test_muon_matches_torchs_on_a_matrix_and_adamw_on_a_vector():
    singular = torch.linalg.svdvals(orthogonalise(torch.randn(2, 64, 20), torch.float32))
    assert singular.min() > 0.6 and singular.max() < 1.25
    ours, theirs = (
        [torch.zeros(32, 48, requires_grad=True), torch.zeros(9, requires_grad=True)]
        for _ in range(2)
    )
    settings = {"lr": 0.1, "weight_decay": 0.1}
    optimizers = [
        Muon(ours, **settings),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[1:], **settings),
    ]
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - theirs[0]).norm() < 0.03 * theirs[0].norm()  # torch's works in bfloat16.
    assert_close(ours[1], theirs[1])


def test_selu_and_clipping_are_torchs():
    x = (3 * torch.randn(100)).requires_grad_()
    ours, theirs = SELU()(x), torch.selu(x)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))
    for limit in (0.5, 500):
        x.grad, gradient = x.detach().clone(), x.detach().clone()
        torch.nn.utils.clip_grad_norm_(x, limit)
        clip_norm([*gradient.split(30)], limit)
        assert_close(gradient, x.grad)


def test_the_light_adamw_step_is_torchs():
    ours, theirs = ([torch.ones(5, 3, requires_grad=True) for _ in range(2)] for _ in range(2))
    light, full = (torch.optim.AdamW(p, 0.1, weight_decay=0.1, fused=True) for p in (ours, theirs))
    for step in range(5):
        for a, b in [*zip(ours, theirs, strict=True)][: 1 + (step > 1)]:  # One joins late.
            a.grad = b.grad = torch.randn_like(a)
        step_fused_adamw(light)
        full.step()
    assert_close(ours, theirs, atol=0, rtol=0)


@pytest.mark.parametrize("activation", ["silu", "selu"])
def test_an_mlps_own_kernels_give_torchs_values_and_derivatives(activation, monkeypatch):
    network, t = MLP([2], activation=activation), torch.rand(512)
    x = torch.randn(512, 2, requires_grad=True)

    def everything():
        y, inputs = network(x, t), [x, *network.parameters()]
        first = torch.autograd.grad(y.square().mean(), inputs, create_graph=True)
        second = torch.autograd.grad(first[0].sum(), inputs)
        with torch.no_grad():
            return y, first, second, torch.func.jvp(lambda x: network(x, t), (x,), (x,))

    monkeypatch.setattr(kernels, "onednn_is_faster", torch.backends.mkl.is_available)
    ours = everything()
    monkeypatch.setattr(kernels, "is_plain", lambda x: False)
    assert_close(ours, everything(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("objective", [flows.CFM(), flows.MeanFlow()], ids=name_of)
@pytest.mark.parametrize("path", [flows.Interpolant(), flows.Bridge(flows.Cosine())], ids=name_of)
def test_a_prepared_batch_has_the_same_loss(objective, path):
    network = MLP([2], classes=2, spans=True)
    model, (x, v) = (
        flows.VelocityModel(network, path, flows.VelocityPrediction()),
        torch.randn(2, 9, 2),
    )
    t, condition = objective.draw_times(flows.Uniform(), 9)
    batch = flows.Batch(x, t, v, condition | {"label": torch.arange(9) % 2})
    prepared = batch._replace(condition=batch.condition | objective.prepare(model.frame, batch))
    assert_close(objective(model, prepared), objective(model, batch))


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(p):
    x = torch.ones(31, 7, 33, 33).contiguous(memory_format=torch.channels_last)
    y = Dropout(p)(x)
    assert y.stride() == x.stride() and y.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert_close(y.mean((0, 2, 3)), torch.ones(7), atol=0.03, rtol=0)
    assert (y[:, 1:] * y[:, :-1]).mean() == pytest.approx(1, abs=0.02)
    assert Dropout(p).eval()(x).equal(x)


def test_attention_in_bfloat16_is_the_fused_one():
    attention, x = Attention(128, start_at_zero=False), 3 * torch.randn(2, 49, 128)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = attention(x)
    assert (rounded - attention(x)).norm() < 0.02 * rounded.norm()


@pytest.mark.parametrize("shape", [(2, 5, 32, 32), (70, 5, 12, 20), (1, 5, 100, 96)])
def test_winograds_convolution_is_torchs_to_the_second_derivative(shape):
    layer, x = Convolution(5, 7), torch.randn(shape, requires_grad=True)
    inputs, probe = [x, layer.weight, layer.bias], torch.randn(shape[0], 7, *shape[2:])

    def outcome(winograd):
        layer.suits = winograd
        y = layer(x)
        assert ("Winograd" in y.grad_fn.name()) == winograd
        first = torch.autograd.grad(y.sin(), inputs, probe, create_graph=True)
        return [y, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)]

    for ours, torchs in zip(outcome(True), outcome(False), strict=True):
        assert (ours - torchs).norm() < 2e-5 * torchs.norm()
