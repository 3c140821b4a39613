from functools import partial

import pytest
import torch
from torch.testing import assert_close

from rectiflow import flows
from rectiflow.networks import MLP, DiT, UNet
from rectiflow.networks.columns import ColumnEncoder
from rectiflow.networks.layers import Attention, Dropout
from rectiflow.training.optimizers import Muon, orthogonalise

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


def test_equal_given_rows_are_encoded_as_they_would_be_apart():
    encoder, rows = ColumnEncoder(5, 2), torch.randn(4, 5)
    rows[3] = rows[0].flip(0)
    order = torch.tensor([3, 0, 0, 2, 3, 1])
    assert_close(encoder(rows[order]), torch.cat([encoder(rows[i, None]) for i in order]))
