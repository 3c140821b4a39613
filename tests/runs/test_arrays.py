from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import NO_PICTURES, TINY_IMAGES, image_folder, metrics, results
from PIL import Image
from torch.testing import assert_close

import rectiflow
from rectiflow import flows
from rectiflow.data.folder import Folder
from rectiflow.errors import Refused
from rectiflow.metrics.spectra import power_spectrum, spectrum_error
from rectiflow.networks.layers import Patches

QUICK = [
    *TINY_IMAGES,
    "callbacks.fid=null",
    "network.channels=[8,8]",
    "callbacks.spectrum.samples=32",
]
QUICK += ["hydra.run.dir=run"]
RNG = np.random.default_rng(0)


def sines(n):
    """Volts: 5 cycles of 3 V about 12, and 11 cycles of 2 mV, each with a tenth of noise."""
    phase = RNG.uniform(0, 2 * np.pi, (n, 2, 1)) + np.outer([5, 11], np.arange(64)) * np.pi / 32
    return [[12], [0]] + np.array([[3], [2e-3]]) * (np.sin(phase) + RNG.normal(0, 0.1, phase.shape))


def test_patches_are_pixel_unshuffle_in_any_number_of_axes():
    x = torch.randn(2, 3, 6, 8)
    assert torch.equal(Patches((3, 6, 8), 2).fold(x), F.pixel_unshuffle(x, 2))
    for shape in [(2, 7), (3, 5, 8), (2, 3, 4, 5)]:
        patches, x = Patches(shape, 3), torch.randn(2, *shape)
        assert torch.equal(patches.unfold(patches.fold(x)), x)


def test_the_spectrum_of_a_wave_and_of_white_noise():
    wave = torch.sin(torch.arange(32) * torch.pi / 4).expand(3, 1, 32, 32)
    power, frequencies = power_spectrum(wave)
    assert frequencies[power.argmax()] == 1 / 8
    power, _ = power_spectrum(3 * torch.randn(4000, 2, 4, 5, 6))
    assert_close(power, torch.full_like(power, 9), atol=0.7, rtol=0)
    assert spectrum_error(10 * power, power) == pytest.approx(10)


@pytest.mark.slow
def test_sine_waves_keep_their_spectrum_and_range():
    x = sines(500)
    flow = rectiflow.train(x, "callbacks.w2=null", "callbacks.straightness=null")
    made = flow.sample(500).numpy()
    for values in (np.std, np.mean, np.min, np.max):
        gap = abs(values(made, (0, 2)) - values(x, (0, 2))) / x.std((0, 2))
        assert gap.max() < 0.2, values
    peaks = abs(np.fft.rfft(made - x.mean((0, 2))[:, None])).argmax(2)
    assert (peaks == [5, 11]).mean() > 0.99 and len(np.unique(made)) > 60_000
    assert metrics(flow.run)["spectrum_error"] < 1


@pytest.mark.parametrize("shape", [(2, 15), (5, 6, 9), (1, 4, 5, 6)], ids=str)
def test_series_fields_and_volumes_come_back_in_their_units(cli, shape):
    np.save("x.npy", 300 + 20 * RNG.normal(size=(60, *shape)))
    cli(
        "train",
        "data=array",
        "data.path=x.npy",
        *QUICK,
        "callbacks.w2=null",
        "callbacks.pictures.steps=[]",
    )
    cli("sample", "run", "n=50")
    made = np.load("run/samples.npy")
    assert made.shape == (50, *shape) and abs(made.mean() - 300) < 3 and 12 < made.std() < 25
    assert {"samples_many", "spectrum"} <= {*results("run")["rounds"][0]["pictures"]}


def test_series_are_not_taken_for_images(cli):
    np.save("x.npy", RNG.uniform(0, 200, (500, 2, 16)))
    assert "data=array" in cli("train", "data=table", "data.path=x.npy", expect=2).err
    np.savez("x.npz", np.load("x.npy"))
    flow = rectiflow.train("x.npz", *QUICK[:-1], *NO_PICTURES)
    assert flow.sample(3).shape == (3, 2, 16) and flow.sample(3).max() > 100


@pytest.mark.parametrize(
    ("kind", "channels", "top", "suffix"),
    [
        ("uint8", 4, 255, "png"),
        ("uint16", 1, 4095, "png"),
        ("uint16", 3, 65535, "png"),
        ("uint16", 4, 4095, "tif"),
        ("float32", 1, 1, "tif"),
    ],
)
def test_images_keep_their_shape_channels_and_every_bit(cli, kind, channels, top, suffix):
    images = RNG.uniform(0, top, (12, 6, 10, channels)).astype(kind)
    Path("set").mkdir()
    for i, image in enumerate(images):
        more = {"photometric": "rgb", "extrasample": 2} if (channels, suffix) == (4, "tif") else {}
        imagecodecs.imwrite(f"set/{i:02d}.{suffix}", image.squeeze(), **more)
    folder = Folder("set", [6, 10])
    train = folder.load().train
    read = (train.read(torch.arange(len(train))).movedim(1, -1) + 1) / 2 * top
    assert abs(read.numpy() - images[[int(n[:2]) for n in folder.names[:10]]]).max() < 1e-6 * top

    cli("train", "data=folder", "data.path=set", "data.size=[6,10]", *QUICK, *NO_PICTURES)
    cli("sample", "run", "n=2", "out=made")
    written = np.atleast_3d(imagecodecs.imread(min(Path("made").iterdir())))
    expected = (rectiflow.load("run").sample(1)[0].movedim(0, -1).numpy() + 1) / 2 * top
    assert written.dtype == kind and abs(written - expected).max() < min(0.6, 2e-3 * top + 1e-5)


def test_an_opaque_fourth_channel_is_no_data():
    Path("set").mkdir()
    for i in range(5):
        Image.new("RGBA", (8, 8), (i, 9, 9, 255)).save(f"set/{i}.png")
    assert Folder("set", 8).load().shape == [3, 8, 8]


def autoencoder(seed):
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(seed)
    blocks = ["DownEncoderBlock2D"] * 2, ["UpDecoderBlock2D"] * 2
    vae = diffusers.AutoencoderKL(3, 3, *blocks, (8, 8), norm_num_groups=4, scaling_factor=3.0)
    vae.save_pretrained("vae")
    flows.latents.pretrained.cache_clear()
    return vae.eval().requires_grad_(False)


@pytest.mark.slow
def test_latents_are_encoded_once_and_samples_are_decoded(cli, monkeypatch):
    vae, latent = autoencoder(0), ["codec=autoencoder", "codec.name=vae", "data.flip=true"]
    data = image_folder("set")
    assert "multiple of 2" in cli("train", *data, *latent, *QUICK, "data.size=7", expect=2).err
    source = ["source=folder", "source.path=set", "source.size=8"]
    assert "flip=false" in cli("train", *data, *latent, *QUICK, *source, expect=2).err
    cli("train", *data, *latent, *TINY_IMAGES, "reflow.rounds=2", "hydra.run.dir=run")
    assert np.load("run/round_2/pairs.npy")["x1"].shape[1:] == (4, 4, 4)
    assert metrics("run")["fd_classifier_many"] > 0
    flow, x = rectiflow.load("run"), torch.rand(2, 3, 8, 8)
    assert_close(z := flow.data.encode(x), 3 * vae.encode(x).latent_dist.mean)
    assert_close(flow.data.decode(z), vae.decode(z / 3).sample.clamp(-1, 1))
    flow.save("saved")
    assert str(Path.cwd()) not in Path("saved/flow.json").read_text()
    assert_close(rectiflow.load("saved").sample(3), flow.sample(3))

    monkeypatch.setattr(flows.Autoencoder, "encode", None)
    cli("evaluate", "run", "round=1")
    autoencoder(1)
    with pytest.raises(Refused, match="not the autoencoder"):
        flow.sample(1)


def test_an_array_of_images_brings_the_image_parts(cli):
    np.savez("x.npz", RNG.integers(0, 256, (9, 8, 8, 3), dtype=np.uint8))
    job = ["train", "data=table", "data.path=x.npz", "features=classifier", "--cfg", "job"]
    assert all(part in cli(*job).out for part in ("UNet", "Classifier", "autoguidance: ${"))
    assert "UNet" not in cli(*job, "network=mlp").out
