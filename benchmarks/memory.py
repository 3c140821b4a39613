"""Does private memory stay level when the work grows tenfold? python benchmarks/memory.py

Private memory is the anonymous resident set, so it leaves out memory-mapped files. Linux only.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image
from tabulate import tabulate

PROBES = ("loss", "field_error", "straightness", "w2", "fid", "pictures")


def measure(folder: Path, *overrides: str, keep: str = "") -> tuple[float, float]:
    """Peak private megabytes, and the seconds until training starts."""
    run = folder / f"run{time.time_ns()}"
    silent = [f"callbacks.{name}=null" for name in PROBES if name != keep]
    command = [sys.executable, "-m", "rectiflow", "train", "evaluation.during=0", *silent]
    began, started, peak = time.perf_counter(), None, 0
    process = subprocess.Popen(
        [*command, *overrides, f"hydra.run.dir={run}"],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"XDG_CACHE_HOME": str(folder)},
    )
    while process.poll() is None:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
        if started is None and (run / "metrics.csv").exists():
            started = time.perf_counter() - began
        time.sleep(0.01)
    assert process.returncode == 0 and started
    return peak / 1024, started


def images(folder: Path, n: int) -> list[str]:
    rng, place = np.random.default_rng(0), folder / f"images{n}"
    for i in range(0 if place.exists() else n):
        (place / str(i % 2)).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(place / str(i % 2) / f"{i}.jpg")
    return ["data=folder", f"data.path={place}", "network.channels=[8]", "network.patch=4"]


def table(folder: Path, n: int) -> list[str]:
    block = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, 50))).add_prefix("c")
    header, rows = block.to_csv(index=False, float_format="%.6f").split("\n", 1)
    (folder / "table.csv").write_text(header + "\n" + rows * (n // 10_000))
    return ["data=table", f"data.path={folder / 'table.csv'}"]


def main() -> None:
    fid = ["features=classifier", "features.steps=10", "callbacks.fid.steps=[]", "sampler.steps=1"]
    with TemporaryDirectory() as name:
        folder = Path(name)
        jobs = {
            ("training, images", 5000): lambda n: measure(folder, *images(folder, n), "steps=300"),
            ("Fréchet distance, images and samples", 5000): lambda n: measure(
                folder,
                *images(folder, n),
                *fid,
                "steps=1",
                f"callbacks.fid.samples={n}",
                f"evaluation.reference={n}",
                keep="fid",
            ),
            ("reflow, pairs of images", 5000): lambda n: measure(
                folder,
                *images(folder, 5000),
                "steps=1",
                "reflow.rounds=2",
                "reflow.steps=100",
                "reflow.sampler=euler",
                "reflow.sampler.steps=1",
                f"reflow.pairs={n}",
            ),
            ("CSV of 50 columns, rows", 100_000): lambda n: measure(
                folder, *table(folder, n), "steps=100"
            ),
        }
        rows = []
        for (title, n), job in jobs.items():
            (small, _), (large, started) = job(n), job(10 * n)
            rows.append([title, f"{n:,}", round(small), round(large), large / small, started])
    header = ["work", "n", "MB at n", "MB at 10 n", "ratio", "seconds to start at 10 n"]
    print(tabulate(rows, header, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
