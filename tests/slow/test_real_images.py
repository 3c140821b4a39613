"""Real data, pretrained models and the peers' FID."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import image_folder, metrics, results, seeded_inception
from torchvision.transforms.functional import gaussian_blur

import rectiflow
from rectiflow import flows
from rectiflow.config.catalogue import choices
from rectiflow.data.folder import Folder
from rectiflow.data.points import Dataset, to_bytes
from rectiflow.metrics.features import DINOv2, Inception
from rectiflow.metrics.reference import Reference, summarise

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cifar(real_data):
    return Folder(real_data / "cifar10-jpeg").load()


@pytest.fixture(scope="module")
def inception(tmp_path_factory):
    return seeded_inception(tmp_path_factory.mktemp("weights") / "inception.pth")


def prepared(features, data, count):
    reference = Reference(features, data, count, torch.device("cpu"))
    reference.prepare(count, lambda _, work, items: map(work, items), lambda value: [value])
    return reference


def test_fid_equals_torch_fidelitys(cifar, inception):
    import torch_fidelity

    class Images(torch.utils.data.TensorDataset):
        def __getitem__(self, i):
            return self.tensors[0][i]

    real, samples = cifar.train[:64], 1.2 * cifar.held_out.take(torch.arange(9000, 9064))
    features = Inception(inception)
    reference = prepared(features, Dataset(real, real[:2]), 64)
    theirs = torch_fidelity.calculate_metrics(
        input1=Images(to_bytes(samples)),
        input2=Images(real.values),
        fid=True,
        cuda=False,
        cache=False,
        verbose=False,
        batch_size=16,
        feature_extractor_weights_path=inception,
        save_cpu_ram=True,
    )["frechet_inception_distance"]
    for features.batch_size in (16, 5):
        with torch.autocast("cpu", enabled=features.batch_size == 5):
            ours = reference.scores(summarise([reference.embed(samples)]))["fid"]
        print("FID", ours, "torch-fidelity", theirs)
        assert ours == pytest.approx(theirs, rel=1e-3)


def test_dinov2_distance_rises_with_blur_and_noise(cifar):
    n = 384
    reference = prepared(DINOv2(size=70), cifar, n)
    test = cifar.held_out.take(cifar.held_out.spread_over(n))

    def distance(images):
        return reference.scores(summarise([reference.embed(images)]))["fd_dinov2_small"]

    floor, clean = distance(cifar.train.take(cifar.train.spread_over(2 * n)[n:])), distance(test)
    blurred = [distance(gaussian_blur(test, 9, sigma)) for sigma in (0.6, 1, 2)]
    noisy = [distance(test + sigma * torch.randn_like(test)) for sigma in (0.1, 0.2, 0.4)]
    print("floor", floor, "test", clean, "blur", blurred, "noise", noisy)
    assert clean == pytest.approx(floor, rel=0.1)
    for series in (blurred, noisy):
        assert [clean, *series] == sorted([clean, *series]) and series[-1] > 1.5 * clean


def test_the_pretrained_teacher_under_euler_is_ddim(cli):
    from diffusers import DDIMScheduler, UNet2DModel

    name = "google/ddpm-cifar10-32"
    silent = [f"callbacks.{probe}=null" for probe in ("loss", "straightness", "fid", "pictures")]
    cli(
        "train",
        *image_folder("set", size=32),
        "network=diffusers",
        *silent,
        "trainer.precision=float32",
        "hydra.run.dir=run",
    )
    unet, ddim = (
        UNet2DModel.from_pretrained(name),
        DDIMScheduler.from_pretrained(name, clip_sample=False, timestep_spacing="trailing"),
    )
    ddim.set_timesteps(10)
    y = torch.randn(2, 3, 32, 32)
    a, b = (
        ddim.alphas_cumprod[ddim.timesteps].sqrt(),
        (1 - ddim.alphas_cumprod[ddim.timesteps]).sqrt(),
    )
    times, x, field = (
        [*(a / (a + b)).tolist(), 1.0],
        y / (a[0] + b[0]),
        rectiflow.load("run").field(),
    )
    with torch.no_grad():
        for k, t, end in zip(ddim.timesteps, times, times[1:], strict=False):
            y = ddim.step(unet(y, k).sample, k, y).prev_sample
            x = flows.Euler().step(field, x, t, end - t, None)
    print("largest difference from DDIM", (x - y).abs().max())
    assert (x - y).abs().max() < 1e-4


@pytest.mark.parametrize("name", [name for name in choices("experiment") if "cifar10" in name])
def test_every_cifar10_recipe_takes_real_steps_and_is_evaluated(cli, name, real_data, inception):
    Path("few").mkdir()
    for file in sorted((real_data / "cifar10-jpeg/train/cat").iterdir())[:8]:
        shutil.copy(file, "few")
    few = [
        "data=folder",
        "data.path=few",
        "batch_size=2",
        "evaluation.during=0",
        "sampler=euler",
        "sampler.steps=1",
    ]
    few += [
        "reflow.steps=2",
        "reflow.pairs=2",
        "reflow.sampler.steps=1",
        "distill.steps=2",
        "distill.pairs=2",
    ]
    few += [
        "callbacks.loss.samples=2",
        "callbacks.fid.samples=2",
        "callbacks.fid.steps=[]",
        "callbacks.pictures.samples=0",
        "callbacks.straightness.samples=0",
    ]
    standard = name == "cifar10_torchcfm"
    few += (
        ["features=inception", f"features.weights={inception}"]
        if standard
        else ["features.size=28"]
    )
    cli(
        "train",
        f"experiment={name}",
        *few,
        *([] if "teacher" in name else ["steps=2"]),
        "hydra.run.dir=run",
    )
    assert metrics("run", 0)["fid_many" if standard else "fd_dinov2_small_many"] > 0
    assert results("run")["rounds"][-1]["steps"] == 2
    shutil.rmtree("run")  # Its checkpoints are large.


def test_mnist_learns_the_digit_it_is_asked_for(cli, real_data):
    brief = [
        "steps=500",
        "time=uniform",
        "evaluation.during=0",
        "callbacks.fid.samples=256",
        "callbacks.fid.steps=[]",
        "sampler.steps=4",
    ]
    brief += [
        "callbacks.loss.samples=1024",
        "callbacks.straightness.samples=0",
        "callbacks.pictures.samples=0",
    ]
    cli(
        "train",
        "experiment=mnist_conditional",
        f"data.root={real_data}",
        *brief,
        "hydra.run.dir=run",
    )
    assert metrics("run")["loss"] < 0.23 and metrics("run")["label_accuracy_many"] > 0.9
