"""Time and private memory as the work grows tenfold: python benchmarks/growth.py [WORD]

Times are of the whole command, so a ratio of at most 10 is linear. A word chooses rows.
"""

import sys
from functools import cache, partial

import numpy as np
import pandas as pd
from harness import new_path, rectiflow, train
from PIL import Image
from tabulate import tabulate

measure = partial(train, private=True)


@cache
def images(n):
    rng, folder = np.random.default_rng(0), new_path()
    for i in range(n):
        (folder / str(i % 2)).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / str(i % 2) / f"{i}.jpg")
    return ["data=folder", f"data.path={folder}", "network.channels=[8]", "network.patch=4"]


def table(n, columns=50):
    block = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, columns))).add_prefix("c")
    block["c0"] = np.where(block["c0"] > 0, "high", "low")
    header, rows = block.to_csv(index=False, float_format="%.6f").split("\n", 1)
    (file := new_path(".csv")).write_text(header + "\n" + rows * (n // 10_000))
    return measure("data=table", f"data.path={file}", "steps=100")


def frechet(n):
    brief = ["features=classifier", "features.steps=10", "callbacks.fid.steps=[]", "steps=1"]
    counts = [f"callbacks.fid.samples={n}", f"evaluation.reference={n}"]
    return measure(*images(n), *brief, *counts, "sampler.steps=1", keep=["fid"])


def pairs(n):
    brief = ["steps=1", "reflow.rounds=2", "reflow.steps=100", "reflow.sampler.steps=1"]
    return measure(*images(5000), *brief, f"reflow.pairs={n}")


def samples(n):
    run, out = train(*images(5000), "steps=1")["run"], new_path(".npy")
    return rectiflow("sample", run, f"n={n}", "sampler.steps=1", f"out={out}", private=True)


def arrays(n, length=64):
    np.save(file := new_path(".npy"), np.random.default_rng(0).normal(size=(n, 2, length)))
    return measure("data=array", f"data.path={file}", "steps=50")


def rows_of(n, job):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(n, 8))).add_prefix("c")
    frame.assign(day=np.arange(n) % 4).to_parquet(file := new_path(".parquet"))
    return measure("data=table", f"data.path={file}", job, "steps=100")


JOBS = {
    "series of shape (2, 64)": (20_000, arrays),
    "length of 1,000 series": (64, partial(arrays, 1000)),
    "steps of matching": (
        50,
        lambda n: measure(
            "steps=50", "distill.k=1", "distill.objective=matching", f"distill.steps={n}"
        ),
    ),
    "rows with given columns": (100_000, partial(rows_of, job="data.condition=[c0,c1,c2,c3]")),
    "rows in snapshots": (100_000, partial(rows_of, job="data.time=day")),
    "2D steps": (2000, lambda n: measure(f"steps={n}")),
    "samples of images": (5000, samples),
    "reflow pairs of images": (5000, pairs),
    "images in the training folder": (5000, lambda n: measure(*images(n), "steps=300")),
    "images and samples in a Fréchet distance": (5000, frechet),
    "rows of a CSV of 50 columns": (100_000, table),
    "columns of a CSV of 10,000 rows": (50, partial(table, 10_000)),
}

if __name__ == "__main__":
    rows = []
    for title, (n, job) in JOBS.items():
        if not all(word in title for word in sys.argv[1:]):
            continue
        small, large = job(n), job(10 * n)
        seconds, memory = ([small[key], large[key]] for key in ("wall", "memory"))
        rows.append(
            [title, f"{n:,}", "{:.1f} → {:.1f}".format(*seconds), "{:.0f} → {:.0f}".format(*memory)]
        )
    print(tabulate(rows, ["what grows", "n", "seconds, n → 10 n", "MB, n → 10 n"], "github"))
