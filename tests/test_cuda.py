"""These need a GPU: make test-cuda."""

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import LIGHT, OWN, TINY, TINY_IMAGES, image_folder, metrics, weights
from torch.utils.data import DataLoader, TensorDataset

import rectiflow
from rectiflow.networks import MLP

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = ["trainer.accelerator=cuda", "reflow.rounds=2", "hydra.run.dir=run"]


def test_points_train_on_a_gpu_and_load_on_a_cpu(cli):
    cli("train", *LIGHT, *CUDA, "steps=500", "reflow.steps=200")
    assert metrics("run", 0)["field_error"] < 0.02
    on_gpu, on_cpu = (rectiflow.load("run", device=d).sample(100) for d in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu.cpu(), on_cpu, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "part",
    [
        "coupling=ot",
        "coupling=sinkhorn",
        "coupling=semidiscrete",
        "objective=meanflow",
        "source=moons",
    ],
)
def test_parts_run_on_a_gpu(cli, part):
    cli("train", *TINY, *CUDA, part, "conditional=true", "reflow.real_share=0.5")
    assert metrics("run")["w2_many"] < 2.5


@pytest.mark.parametrize("part", ["coupling=ot", "conditional=true"])
def test_a_cuda_graph_trains_as_plain_steps_do(cli, part):
    cli("train", *TINY, *CUDA, part, "trainer.cuda_graph=true")
    cli("train", *TINY, *CUDA, part, "hydra.run.dir=plain")
    torch.testing.assert_close(weights("run"), weights("plain"), atol=1e-3, rtol=0)


@pytest.mark.parametrize("network", ["unet", "dit"])
def test_images_train_compiled_in_bfloat16(cli, network):
    fast = [
        "trainer.precision=bfloat16",
        "trainer.compile=true",
        f"network={network}",
        "conditional=true",
    ]
    cli("train", *TINY_IMAGES, *image_folder("set"), *CUDA, *fast)
    cli("evaluate", "run", "out=again")
    assert 5 < metrics("again", 0)["bits_per_dimension"] < 10


def test_a_stopped_run_resumes_exactly(cli):
    stop = "+callbacks.trouble={_target_:trouble.Trouble,action:SIGTERM}"
    cli("train", *TINY, *OWN, *CUDA, stop, expect=143)
    cli("resume", "run", "trust=true")
    cli("train", *TINY, *CUDA, "hydra.run.dir=whole")
    assert torch.equal(weights("run", "round_2"), weights("whole", "round_2"))


@pytest.mark.parametrize("kinds", [["size"], ["size", "lat", "lon"], ["size", "gaps", "kind"]])
def test_tables_give_the_same_rows_on_a_gpu_and_a_cpu(kinds):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(30, 9, (500, 3)), columns=["gaps", "lat", "lon"])
    frame["size"], frame["kind"] = np.exp(2 * rng.normal(size=500)), rng.choice(["a", "b"], 500)
    frame.loc[:50, "gaps"] = np.nan
    settings = [*LIGHT, "steps=100", "callbacks.table.samples=256"]
    settings += ["data.sphere=[lat,lon]"] * ("lat" in kinds)
    flow = rectiflow.train(frame[kinds], *settings, out="run").to("cuda")
    on_cpu = rectiflow.load("run", device="cpu")
    pd.testing.assert_frame_equal(flow.sample_table(20), on_cpu.sample_table(20), rtol=0.01)
    if "kind" not in kinds:
        likelihoods = flow.log_prob(frame[:20]).cpu(), on_cpu.log_prob(frame[:20])
        torch.testing.assert_close(*likelihoods, atol=0.02, rtol=0)


@pytest.mark.parametrize("job", ["data.condition=[a]", "data.condition=any", "data.time=day"])
def test_given_columns_and_snapshots_agree_on_a_gpu_and_a_cpu(job):
    frame = pd.DataFrame({"a": torch.randn(600), "b": torch.randn(600), "day": [0, 1, 3] * 200})
    later = [] if "time" in job else ["reflow.rounds=2", "callbacks.posterior.samples=16"]
    run = rectiflow.train(frame, *TINY, *later, "batch_size=64", CUDA[0], job).run
    given = None if "time" in job else {"a": 0.5}
    x = (rectiflow.load(run, device=d).sample(9, given=given).cpu() for d in ("cuda", "cpu"))
    torch.testing.assert_close(*x, atol=1e-2, rtol=0)


def test_matching_and_arrays_on_a_gpu(cli):
    np.save("x.npy", np.random.default_rng(0).normal(9, 1, (60, 2, 4, 6, 6)))
    matching = ["distill.k=1", "distill.objective=matching"]
    cli("train", *TINY_IMAGES, "data=array", "data.path=x.npy", *matching, CUDA[0], CUDA[2])
    assert abs(rectiflow.load("run", device="cuda").sample(9).mean() - 9) < 0.5


def test_inpainting_on_a_gpu(cli):
    cli("train", *TINY_IMAGES, *image_folder("set"), *CUDA, "data.condition=mask")
    assert 0 < metrics("run")["spread"] < 1


def test_a_dataset_with_workers_trains_on_a_gpu():
    points = TensorDataset(3 + torch.randn(4096, 2))
    flow = rectiflow.train(points, *LIGHT, "steps=100", "data.workers=2", out="run")
    assert abs(flow.sample(2000).mean() - 3) < 0.2


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "16-mixed"}, {"precision": "bf16-mixed"}]
    + [{"strategy": name} for name in ("ddp", "fsdp")],
    ids=str,
)
def test_a_stock_trainer_on_a_gpu(options):
    label = torch.arange(2048) % 2
    rows = TensorDataset(4 * label[:, None] + 0.3 * torch.randn(2048, 2), label)
    module = rectiflow.FlowMatching(MLP([2], classes=2, width=32))
    probes = [rectiflow.Straightness(64, steps=4), rectiflow.Wasserstein(128, steps=[1])]
    settings = {"max_steps": 256, "devices": 1, "gradient_clip_val": 1.0, "callbacks": probes}
    trainer = lightning.Trainer(accelerator="cuda", logger=False, **settings, **options)
    trainer.fit(module, DataLoader(rows, 128, shuffle=True), DataLoader(rows, 1024))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    assert abs(module.flow().sample(500, label=1).mean() - 4) < 0.3
    assert trainer.callback_metrics["w2_many"] < 1.5


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one GPU")
def test_two_gpus_match_one(cli):
    cli("train", *TINY, *CUDA, "trainer.devices=2")
    cli("train", *TINY, *CUDA, "hydra.run.dir=one")
    torch.testing.assert_close(
        weights("run", "round_2"), weights("one", "round_2"), atol=1e-3, rtol=0
    )
