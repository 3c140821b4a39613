"""Running one measurement in a process of its own. Linux only."""

import json
import os
import re
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np

SCRATCH = TemporaryDirectory()
PROBES = ("loss", "field_error", "straightness", "w2", "fid", "table", "pictures")
PROBES += ("posterior", "snapshots", "spectrum")


def new_path(suffix=""):
    return Path(SCRATCH.name, f"{time.time_ns()}{suffix}")


def process(*command, env=None, private=False, python=sys.executable):
    """What a command printed, its wall-clock seconds and its peak resident megabytes.

    `private` counts only anonymous memory, which leaves out memory-mapped files.
    """
    env = os.environ | {"XDG_CACHE_HOME": SCRATCH.name} | (env or {})
    with TemporaryFile("w+") as log:
        began, peak = time.perf_counter(), 0
        command = [python, *map(str, command)]
        child = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        state = Path(f"/proc/{child.pid}/status")
        while private and (found := re.search(r"RssAnon:\s+(\d+)", state.read_text())):
            peak = max(peak, int(found[1]))
            time.sleep(0.01)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - began
        log.seek(0)
        assert status == 0, log.read()
        return {"printed": log.read(), "wall": wall, "memory": (peak or usage.ru_maxrss) / 1024}


def rectiflow(*arguments, **options):
    return process("-m", "rectiflow", *arguments, **options)


def side(name, *arguments, **options):
    """Call a function of sides.py."""
    result = process(
        Path(__file__).with_name("sides.py"), name, *map(json.dumps, arguments), **options
    )
    return result | json.loads(result["printed"].splitlines()[-1])


def train(*overrides, keep=(), **options):
    """`rectiflow train` with only the callbacks in `keep`, and its last round's results."""
    run, silent = new_path(), [f"callbacks.{name}=null" for name in PROBES if name not in keep]
    overrides = ["evaluation.during=0", *silent, *overrides, f"hydra.run.dir={run}"]
    result = rectiflow("train", *overrides, **options)
    entry = json.loads((run / "results.json").read_text())["rounds"][-1]
    return result | entry | entry["metrics"] | {"run": str(run)}


@cache
def noise_images():
    file = new_path(".npy")
    np.save(file, np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), dtype=np.uint8))
    return str(file)


def on_images(*overrides, **options):
    parts = ["network=unet", "optimizer=adamw"]  # The peer has Adam too.
    return train("data=table", f"data.path={noise_images()}", *parts, *overrides, **options)


def cifar10_unet(*overrides):
    """torchcfm's CIFAR-10 network size."""
    size = ["channels=[128,256,256,256]", "blocks=2", "attention=[1]", "patch=1", "dropout=0.1"]
    return on_images(*(f"network.{key}" for key in size), "optimizer.lr=2e-4", *overrides)
