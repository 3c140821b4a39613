"""Seconds for each command, on a small and a large input: python benchmarks/commands.py"""

import shutil

from harness import cifar10_unet, new_path, process, rectiflow, side
from tabulate import tabulate


def seconds(*arguments):
    return rectiflow(*arguments)["wall"]


def load(run):
    return process("-c", "import rectiflow, sys; rectiflow.load(sys.argv[1])", run)["wall"]


def copies(run, n):
    folder = new_path()
    for i in range(n):
        shutil.copytree(run, folder / str(i))
    return folder


if __name__ == "__main__":
    small, unet = new_path(), cifar10_unet("steps=1", "batch_size=2")
    first, large = seconds("train", f"hydra.run.dir={small}"), unet["run"]
    points = [seconds("sample", small, f"n={n}", f"out={new_path('.csv')}") for n in (1000, 10**5)]
    images = seconds("sample", large, "n=16", "sampler.steps=2")
    compared = [seconds("compare", copies(small, n)) for n in (2, 100)]
    scored = (
        seconds("evaluate", small),
        seconds("evaluate", large, "likelihood.samples=2", "sampler.steps=1"),
    )
    rows = [
        ["--help", seconds("--help"), None, ""],
        ["train", first, unet["wall"], "the default run; one U-Net step"],
        ["sample", *points, "1,000 and 100,000 points, to CSV"],
        ["sample", None, images, "16 images at 4 evaluations"],
        ["evaluate", *scored, "the default run; the likelihood of 2 images"],
        ["compare", *compared, "2 and 100 runs"],
        ["resume", seconds("resume", small), seconds("resume", large), "a finished run"],
        ["rectiflow.load", load(small), load(large), "with the import of torch"],
    ]
    print(tabulate(rows, ["command", "small, s", "large, s", "inputs"], "github", floatfmt=".2f"))
    timed = side("evaluation_seconds", [f"hydra.run.dir={new_path()}"])
    print(f"\nEvaluation and plots take {timed['seconds'] / timed['wall']:.0%} of the default run.")
