import hashlib
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import NO_PICTURES, TINY_IMAGES, image_folder, metrics, results
from PIL import Image

import rectiflow
from rectiflow.data import folder
from rectiflow.data.folder import Folder
from rectiflow.data.images import decode
from rectiflow.errors import Refused

GREY = np.repeat(np.arange(0, 256, 32, dtype=np.uint8)[None], 8, 0)


def test_every_mode_and_rotation_decodes_to_the_same_pixels():
    image, exif = Image.fromarray(GREY), Image.Exif()
    exif[0x0112] = 6
    for mode in ("L", "P", "RGB", "RGBA", "LA"):
        image.convert(mode).save(f"{mode}.png")
    Image.fromarray(GREY.astype(np.uint16) * 257).save("deep.png")
    image.rotate(90).save("turned.png", exif=exif)
    image.save("lossless.webp", lossless=True)
    image.convert("CMYK").save("print.jpg", quality=100)
    Image.fromarray(np.pad(GREY, [(0, 0), (3, 3)])).save("wide.png")
    for file in Path().iterdir():
        assert abs(decode(file, 3, 8, 8).astype(int) - GREY).max() <= (file.suffix == ".jpg"), file
    Image.new("RGBA", (20, 30), (9, 9, 9, 0)).save("clear.png")
    assert (decode("clear.png", 1, 8, 8) == 255).all()


def test_splits_classes_and_stray_files():
    image_folder("set/Train", 5)
    image_folder("set/test", 2, seed=1)
    Path("set/Train/dark/0.png").rename("set/Train/dark/0.PNG")
    for stray in (
        "README.txt",
        "Train/.DS_Store",
        "Train/dark/._1.png",
        "Train/dark/Thumbs.db",
        "__MACOSX/a.png",
    ):
        Path("set", stray).parent.mkdir(exist_ok=True)
        Path("set", stray).write_text("not an image")
    data = Folder("set", 8).load()
    assert (len(data.train), len(data.held_out), data.classes) == (10, 4, ["dark", "light"])
    whole = Folder("set/Train", 8).load()
    assert (len(whole.train), len(whole.held_out)) == (8, 2)
    for points in (data.train, data.held_out, whole.train, whole.held_out):
        assert torch.equal((points.values.flatten(1).amin(1) > 128).long(), points.labels)
    assert Folder("set/Train/dark", 8).load().classes == []
    Path("set/Train").rename("set/rest")
    with pytest.raises(Refused, match="no train folder"):
        Folder("set", 8).load()


def test_the_cache_is_reused_until_a_file_changes(monkeypatch):
    image_folder("set", 5)
    first = Folder("set", 8).load()
    with monkeypatch.context() as patch:
        patch.setattr(folder, "decode", None)
        assert Folder("set", 8).load().train.fingerprint == first.train.fingerprint
    Image.new("RGB", (8, 8), "white").save("set/dark/3.png")
    data = Folder("set", 8).load()
    assert (torch.cat([data.train.values, data.held_out.values]) == 255).flatten(1).all(
        1
    ).sum() == 1
    Path("set/light/2.png").write_bytes(Path("set/light/2.png").read_bytes()[:100])
    with pytest.raises(Refused, match=r"light/2\.png"):
        Folder("set", 8).load()


def test_cifar10_is_read_from_its_own_layout(monkeypatch):
    from torchvision.datasets import CIFAR10 as Archive

    from rectiflow.data.named import CIFAR10

    def store(name, content):
        Path(Archive.base_folder).mkdir(exist_ok=True)
        Path(Archive.base_folder, name).write_bytes(pickle.dumps(content))
        return [name, hashlib.md5(pickle.dumps(content)).hexdigest()]

    pixels = np.random.default_rng(0).integers(0, 256, (6, 3072), dtype=np.uint8)
    monkeypatch.setattr(
        Archive, "train_list", [store("data_batch_1", {"data": pixels, "labels": [0, 1] * 3})]
    )
    monkeypatch.setattr(
        Archive, "test_list", [store("test_batch", {"data": pixels[:2], "labels": [1, 0]})]
    )
    monkeypatch.setitem(
        Archive.meta, "md5", store("batches.meta", {"label_names": ["cat", "dog"]})[1]
    )
    data = CIFAR10(".").load()
    assert np.array_equal(data.train.values.flatten(1), pixels) and data.shape == [3, 32, 32]
    assert data.classes == ["cat", "dog"] and data.held_out.labels.tolist() == [1, 0]


@pytest.mark.parametrize("network", ["unet", "dit"])
def test_images_train_reflow_sample_and_evaluate(cli, network):
    cli(
        "train",
        *TINY_IMAGES,
        *image_folder("set"),
        f"network={network}",
        "conditional=true",
        "reflow.rounds=2",
        "hydra.run.dir=run",
    )
    for score in ("fd", "kid", "precision", "recall", "nearest"):
        assert {f"{score}_classifier_{k}" for k in (1, "many", "floor")} <= set(metrics("run"))
    assert not any(name.startswith("fid") for name in metrics("run"))
    assert results("run")["rounds"][0]["protocols"]["fd_classifier_floor"]["samples"] == 4
    assert abs(np.load("run/round_2/pairs.npy")["x1"]).max() > 1  # Pairs are not clipped.
    samples = rectiflow.load("run").sample(5, label="dark", guidance=2)
    assert samples.shape == (5, 3, 8, 8) and samples.abs().max() <= 1
    cli("sample", "run", "n=9", "out=grid.png")
    assert Image.open("grid.png").size == (24, 24)
    cli("evaluate", "run", "round=1", "out=again")
    assert 5 < metrics("again")["bits_per_dimension"] < 10


def test_one_image_folder_is_carried_to_another(cli):
    image_folder("set")
    folders = [
        "data=folder",
        "data.path=set/light",
        "source=folder",
        "source.path=set/dark",
        "data.size=8",
        "source.size=8",
    ]
    cli("train", *TINY_IMAGES, *folders, "callbacks.fid.samples=0", "hydra.run.dir=run")
    assert not results("run")["rounds"][0]["pictures"]  # They would be likenesses of the source.
    cli("sample", "run", "input=set/dark", "out=lit")
    assert {f.name for f in Path("lit").iterdir()} == {f"{i}.png" for i in range(20)}
    assert np.asarray(Image.open("lit/3.png")).mean() == pytest.approx(207, abs=10)
    assert "not empty" in cli("sample", "run", "input=set/dark", "out=lit", expect=2).err


def test_missing_inception_weights_fail_before_training_and_name_the_options(cli):
    pytest.importorskip("torch_fidelity")
    outcome = cli(
        "train",
        *image_folder("set"),
        "features=inception",
        "features.weights=none.pth",
        "hydra.run.dir=run",
        expect=2,
    )
    assert "features=dinov2" in outcome.err and not Path("run").exists()


def test_a_local_diffusers_model_is_round_1_and_the_run_outlives_it(cli):
    import shutil

    diffusers = pytest.importorskip("diffusers")
    blocks = {
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "block_out_channels": [32],
    }
    unet, scheduler = (
        diffusers.UNet2DModel(8, layers_per_block=1, **blocks),
        diffusers.DDPMScheduler(),
    )
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained("teacher")
    teacher = [
        *TINY_IMAGES,
        *image_folder("set"),
        "network=diffusers",
        "network.name=teacher",
        "steps=0",
    ]
    assert "scheduler=linear" in cli("train", *teacher, "scheduler=cosine", expect=2).err
    cli("train", *teacher, "reflow.rounds=2", "callbacks.fid.samples=0", "hydra.run.dir=run")
    matching = ["distill.k=1", "distill.objective=matching", "callbacks.fid=null", *NO_PICTURES]
    cli("train", *teacher, *matching, "hydra.run.dir=matched")
    shutil.rmtree("teacher")
    assert rectiflow.load("matched").sample(2).isfinite().all()
    x, a = torch.randn(2, 3, 8, 8), scheduler.alphas_cumprod[400].sqrt()
    b = (1 - a**2).sqrt()
    expected = (x - unet(x * (a + b), 400).sample) * (a + b) / a
    velocity = rectiflow.load("run", round=1).velocity(x, (a / (a + b)).expand(2))
    torch.testing.assert_close(velocity, expected, atol=1e-3, rtol=0)
    first = rectiflow.load("run", round=1)
    early = [first.velocity(x, torch.full((2,), t)) for t in (0.0, first.model.network.first_time)]
    torch.testing.assert_close(*early, atol=1e-2, rtol=0)
    assert rectiflow.load("run").sample(2).isfinite().all()
