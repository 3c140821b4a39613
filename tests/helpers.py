import csv
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from rectiflow import flows

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "rectiflow"]
OWN = ["--config-dir", str(ROOT / "tests/own")]

SCHEDULERS = [flows.Linear(), flows.Cosine(), flows.VariancePreserving(), flows.Polynomial()]
PATHS = [
    make(scheduler)
    for scheduler in SCHEDULERS
    for make in (
        flows.Interpolant,
        lambda s: flows.Interpolant(s, sigma=0.1),
        lambda s: flows.GaussianPath(s, sigma_min=0.05),
        flows.Bridge,
    )
]
MIXTURE = flows.GaussianMixture(torch.tensor([[2.0, 0], [-1, 2], [0, -2]]).double(), 0.5)

BRIEF = ["steps=100", "reflow.steps=100", "reflow.pairs=3000", "evaluation.during=0"]
LIGHT = [
    *(f"callbacks.{name}.samples=128" for name in ("w2", "loss", "field_error", "straightness")),
    *(f"callbacks.{name}.quick=64" for name in ("w2", "loss", "field_error", "straightness")),
    "callbacks.straightness.steps=4",
    "likelihood.samples=32",
    "callbacks.table.samples=0",
]
NO_PICTURES = ["callbacks.pictures.samples=0", "callbacks.pictures.quick=0"]
TINY = [*BRIEF, *LIGHT, *NO_PICTURES, "network.width=32", "trainer.accelerator=cpu"]
TINY_IMAGES = [
    *LIGHT,
    "steps=6",
    "reflow.steps=4",
    "reflow.pairs=40",
    "reflow.sampler.steps=2",
    "sampler.steps=2",
    "batch_size=8",
    "evaluation.during=0",
    "callbacks.fid.samples=200",
    "callbacks.fid.steps=[1]",
    "features=classifier",
    "features.steps=20",
    "trainer.precision=float32",
    "trainer.accelerator=cpu",
]


def name_of(value):
    scheduler = getattr(value, "scheduler", None)
    return type(value).__name__ + (f"-{type(scheduler).__name__}" if scheduler else "")


def results(run):
    return json.loads(Path(run, "results.json").read_text())


def metrics(run, round=-1):
    return results(run)["rounds"][round]["metrics"]


def weights(run, stage="round_1"):
    tensors = load_file(Path(run, stage, "weights.safetensors"))
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def rows(file):
    with open(file, encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))


def start(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def wait_for(condition, seconds=180):
    deadline = time.time() + seconds
    while not condition():
        assert time.time() < deadline, "timed out"
        time.sleep(0.003)


def image_folder(folder, per_class=20, size=8, seed=0):
    """Dark images in the class "dark", and light ones in "light"."""
    rng = np.random.default_rng(seed)
    for name, low in [("dark", 0), ("light", 160)]:
        Path(folder, name).mkdir(parents=True)
        for i in range(per_class):
            pixels = rng.integers(low, low + 96, (size, size, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(Path(folder, name, f"{i}.png"))
    return ["data=folder", f"data.path={folder}", f"data.size={size}"]


def seeded_inception(file):
    """Inception with random weights that keep the signal alive, saved like the standard ones."""
    from unittest import mock

    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3 as Net

    with mock.patch.object(Net, "load_state_dict"), mock.patch("torch.load"):
        network = Net("inception", ["2048"], "unused")
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), file)
    return str(file)


def offline_runs(folder):
    """Each offline W&B run under the folder, as a list of its records."""
    found = []
    for file in sorted(Path(folder).glob("**/offline-run-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        found.append([json.loads(line) for line in printed.splitlines()])
    return found


def records(run, kind):
    return [record[kind] for record in run if kind in record]
