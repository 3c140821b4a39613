"""MNIST given part of an image: python benchmarks/restoration.py PICTURE.png [KEY=VALUE ...]

It trains an unconditional model, one for inpainting and one for 4× super-resolution, and scores
their answers for test images. It reads MNIST from $RECTIFLOW_DATA.
"""

import sys

import torch
import torch.nn.functional as F
from harness import new_path, train
from PIL import Image
from tabulate import tabulate
from torchvision.utils import save_image

from rectiflow import load
from rectiflow.data.named import MNIST
from rectiflow.data.points import to_bytes
from rectiflow.metrics.classifier import Classifier
from rectiflow.metrics.reference import Reference, summarise

SAMPLES, SHOWN = 1024, 20


def folder(images):
    (path := new_path()).mkdir()
    for i, image in enumerate(to_bytes(images)):
        Image.fromarray(image[0].numpy()).save(path / f"{i}.png")
    return path


def main(picture, *overrides):
    data = MNIST().load()
    (features := Classifier(data)).prepare()
    reference = Reference(features, data, 10_000, torch.device("cpu"))
    reference.prepare(SAMPLES, lambda _, work, items: map(work, items), lambda value: [value])
    digits, x = data.train.read(torch.arange(60_000)), data.held_out.read(torch.arange(SAMPLES))
    paired = [f"data.path={folder(digits)}", f"data.condition={folder(F.avg_pool2d(digits, 4))}"]
    lower = x.clone()
    lower[:, :, :14] = torch.nan
    jobs = {
        "nothing": (["data=mnist"], None),
        "the lower half": (["data=mnist", "data.condition=mask"], lower),
        "7 × 7": (["data=folder", "data.size=28", "data.channels=1", *paired], F.avg_pool2d(x, 4)),
    }
    table, lines = [], [x[:SHOWN]]
    for name, (job, given) in jobs.items():
        flow = load(train(*job, *overrides)["run"])
        y = flow.sample(SAMPLES, given=given).cpu()
        table.append({"given": name} | reference.scores(summarise([reference.embed(y)])))
        if given is not None:
            again = flow.sample(SHOWN, seed=1, given=given[:SHOWN]).cpu()
            error = (F.adaptive_avg_pool2d(y, given.shape[2:]) - given).square().nanmean().sqrt()
            table[-1] |= {"error on it": error / 2, "spread": (again - y[:SHOWN]).std() / 8**0.5}
            lines += [F.interpolate(given[:SHOWN].nan_to_num(), 28), y[:SHOWN], again]
    save_image((torch.cat(lines) + 1) / 2, picture, nrow=SHOWN)
    print(tabulate(table, "keys", "github", floatfmt=".3g"))


if __name__ == "__main__":
    main(*sys.argv[1:])
