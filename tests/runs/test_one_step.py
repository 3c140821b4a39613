from pathlib import Path

import pytest
import torch
from helpers import NO_PICTURES, OWN, TINY, TINY_IMAGES, image_folder, metrics, results, weights
from torch.testing import assert_close

import rectiflow
from rectiflow import flows
from rectiflow.data.points import moments
from rectiflow.networks import MLP
from rectiflow.training import allowance, keeping

MATCHING = ["distill.k=1", "distill.objective=matching"]


def gaussian_flow(mean):
    """Preconditioning alone is the exact field of a Gaussian, so the network is silent."""
    model, data = flows.VelocityModel(MLP([2], width=8)), flows.DataSpec([2], [2], mean=mean)
    torch.nn.init.zeros_(model.network.rest[-1].weight)
    torch.nn.init.zeros_(model.network.rest[-1].bias)
    model.precondition(data, None)
    return flows.Flow(model, data, flows.Normal([2]), flows.Euler(1), flows.Traits())


def test_the_students_gradient_is_that_of_the_kl_divergence():
    teacher, student = gaussian_flow([1.0, -2.0]), gaussian_flow([0.0, 0.0])
    objective, shift = flows.Matching(adversarial=0), torch.zeros(2, requires_grad=True)
    objective.learn_from(teacher, student)
    objective.critic.precondition(student.data, None)
    x, t = torch.randn(64, 2), torch.full((64,), 0.5)
    batch = flows.Batch(x, t, x, {"noise": torch.randn(64, 2)})
    objective(lambda x, t: shift.expand_as(x), batch).backward()
    # At t = ½ the estimates of x1 differ by half the means' gap, in units of 1/√2.
    assert_close(shift.grad, -torch.tensor([1.0, -2.0]) / 2 * 2**0.5 / 2)
    assert all(p.grad is None for p in teacher.model.parameters())


def test_matching_keeps_every_mode_and_its_classes(cli):
    steps = ["steps=300", "distill.steps=300", "batch_size=256", "conditional=true"]
    cli("train", *TINY, *MATCHING, *steps, "data.std=0.3", "hydra.run.dir=run")
    flow = rectiflow.load("run")
    assert not Path("run/distilled/pairs.npy").exists() and flow.sampler.steps == 1
    for label in range(8):
        ours, theirs = (f.sample(500, label=label) for f in (flow, rectiflow.load("run", round=1)))
        assert (ours.mean(0) - theirs.mean(0)).norm() < 0.25 and 0.2 < ours.std(0).mean() < 0.45
    flow.save("saved")
    assert_close(rectiflow.load("saved").sample(9), flow.sample(9))
    assert "independent" in cli("train", *TINY, *MATCHING, "coupling=ot", expect=2).err


def test_matching_and_autoguidance_resume_exactly(cli, monkeypatch):
    monkeypatch.setattr(keeping, "LEARNT", 1)
    job = [*TINY_IMAGES, *image_folder("set"), *MATCHING, *NO_PICTURES, "callbacks.fid=null"]
    job += ["network.channels=[8,8]", "steps=12", "distill.steps=17", "conditional=true"]
    cli("train", *job, "hydra.run.dir=whole")
    stop = "+callbacks.trouble={_target_:trouble.Trouble,action:SIGTERM,step:14}"
    cli("train", *job, *OWN, stop, "hydra.run.dir=run", expect=143)
    cli("resume", "run", "trust=true")
    assert torch.equal(weights("run", "distilled"), weights("whole", "distilled"))


def test_autoguidance_extrapolates_from_the_early_weights(cli):
    cli(
        "train",
        *TINY,
        "autoguidance=2",
        "steps=600",
        "batch_size=64",
        "sampler.steps=5",
        "hydra.run.dir=run",
    )
    flow, x, t = rectiflow.load("run"), torch.randn(9, 2), torch.rand(9)
    last, early = (flow.model(x, t, autoguidance=w) for w in (1, 0))
    assert (last - early).abs().mean() > 0.05
    assert_close(flow.field()(x, t), 2 * last - early)
    assert_close(flow.field(guidance=1)(x, t), last)
    protocol = results("run")["rounds"][0]["protocols"]["w2_many"]
    assert (protocol["nfe"], protocol["autoguidance"]) == (20, 2)
    flow.save("saved")
    assert_close(rectiflow.load("saved").sample(9), flow.sample(9))
    Path("run/round_1/early.safetensors").unlink()
    assert "600 steps" in cli("sample", "run", "autoguidance=3", expect=2).err


def test_the_jobs_of_a_sweep_are_guided_and_scored_alike(cli, monkeypatch):
    monkeypatch.setattr(keeping, "LEARNT", 1)
    monkeypatch.setattr(allowance, "SECONDS", 5e-4)
    job = [text for text in TINY if "w2.samples" not in text]
    job += ["callbacks.w2.samples=up to 256", "callbacks.w2.steps=[]", "batch_size=16"]
    cli("train", "-m", *job, "autoguidance=2", "sampler.steps=20,1", "hydra.sweep.dir=s")
    slow, quick = (results(f"s/{i}")["rounds"][0]["protocols"]["w2_many"] for i in (0, 1))
    assert slow["samples"] == quick["samples"] < 256 and quick["autoguidance"] == 2


def test_a_wide_tables_spread_counts_its_principal_axes():
    x = torch.randn(2000, 2) @ torch.randn(2, 32) + 0.01 * torch.randn(2000, 32)
    model = flows.VelocityModel(MLP([32]))
    model.precondition(flows.DataSpec([32], [32], **moments(x, principal=True)), None)
    assert model.spread[1] < 0.02
    assert_close(model.data_spread, (x - x.mean(0)).std(), rtol=0.01, atol=0)


@pytest.mark.parametrize("typed", [False, True])
def test_a_short_run_scores_briefly_and_evaluate_in_full(cli, monkeypatch, typed):
    monkeypatch.setattr(allowance, "SECONDS", 0.02)
    job = [text for text in TINY_IMAGES if "fid.samples" not in text]
    job += ["callbacks.fid.samples=" + ("256" if typed else "up to 256"), "callbacks.loss=null"]
    job += [*image_folder("set"), "network.channels=[8,8]", "callbacks.straightness=null"]
    cli("train", *job, "hydra.run.dir=run")
    cli("evaluate", "run", "likelihood=null", "out=full")
    run, full = (
        results(name)["rounds"][0]["protocols"]["fd_classifier_many"]["samples"]
        for name in ("run", "full")
    )
    assert full == 256 and (run == 256 if typed else 32 <= run < 256)
    assert metrics("run")["fd_classifier_many"] > 0
