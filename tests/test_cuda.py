"""These need a GPU: make test-cuda."""

import pytest
import torch
from helpers import LIGHT, TINY, TINY_IMAGES, image_folder, metrics, weights

import rectiflow

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = ["trainer.accelerator=cuda", "reflow.rounds=2", "hydra.run.dir=run"]


def test_points_train_on_a_gpu_and_load_on_a_cpu(cli):
    cli("train", *LIGHT, *CUDA, "steps=1000", "reflow.steps=1000")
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


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one GPU")
def test_two_gpus_match_one(cli):
    cli("train", *TINY, *CUDA, "trainer.devices=2")
    cli("train", *TINY, *CUDA, "hydra.run.dir=one")
    torch.testing.assert_close(
        weights("run", "round_2"), weights("one", "round_2"), atol=1e-3, rtol=0
    )
