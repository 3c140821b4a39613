"""rectiflow and its peers in alternation: python benchmarks/speed.py [ROW ...] [--repeats N]

Ours runs through the command line, with Lightning, logging and the weight average on. It uses a GPU
if there is one. Leave the machine otherwise idle.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
from tabulate import tabulate

SCRATCH = TemporaryDirectory()
PROBES = ("loss", "field_error", "straightness", "w2", "fid", "pictures")
TUTORIAL = [
    "network.width=64",
    "network.activation=selu",
    "posterior_targets=false",
    "optimizer.lr=1e-3",
]
MIXTURES = [(8, 5.0, 0.5), (8, 5.0, 1.0), (5, 3.0, 0.3)]


def process(*command, env=None):
    """What a command printed, its wall-clock seconds and its peak resident megabytes."""
    with TemporaryFile("w+") as log:
        began = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, command)],
            stdout=log,
            stderr=log,
            env=os.environ | (env or {}),
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - began
        log.seek(0)
        assert status == 0, log.read()
        return {"printed": log.read(), "wall": wall, "memory": usage.ru_maxrss / 1024}


def side(name, *arguments):
    result = process(Path(__file__).with_name("sides.py"), name, *map(json.dumps, arguments))
    return result | json.loads(result["printed"].splitlines()[-1])


def new_folder():
    return Path(SCRATCH.name, str(time.time_ns()))


def train(*overrides, keep=(), env=None):
    run, silent = new_folder(), [f"callbacks.{name}=null" for name in PROBES if name not in keep]
    command = ["-m", "rectiflow", "train", "evaluation.during=0", *silent, *overrides]
    result = process(*command, f"hydra.run.dir={run}", env=env)
    (entry,) = json.loads((run / "results.json").read_text())["rounds"]
    return result | entry["metrics"] | {"seconds": entry["seconds"], "run": str(run)}


def step(peer, steps, batch, ot=False):
    theirs = side(peer, steps, batch, *([ot] if peer == "torchcfm_points" else []))
    coupling = "ot" if ot else "independent"
    return theirs, train(*TUTORIAL, f"steps={steps}", f"batch_size={batch}", f"coupling={coupling}")


def field_error(mixture):
    """Our shipped recipe, shortened to the first length on a ladder that is as good."""
    theirs = side("torchcfm_points", 20_000, 256, False, mixture)
    data = [f"data.{key}={v}" for key, v in zip(("modes", "radius", "std"), mixture, strict=True)]
    for steps in (250, 350, 500, 700, 1000, 1500, 2500, 5000):
        ours = train(*data, f"steps={steps}", keep=["field_error"])
        if ours["field_error"] <= theirs["error"]:
            return theirs, ours | {"note": f"error {theirs['error']:.3f} in {steps} steps"}
    raise AssertionError("The peer's error was never reached.")


@cache
def images():
    file = new_folder().with_suffix(".npy")
    np.save(file, np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), dtype=np.uint8))
    return ["data=table", f"data.path={file}", "network=unet"]


def unet_training(steps):
    return train(
        *images(),
        "network.channels=[128,256,256,256]",
        "network.blocks=2",
        "network.attention=[1]",
        "network.patch=1",
        "network.dropout=0.1",
        "optimizer.lr=2e-4",
        "batch_size=16",
        f"steps={steps}",
    )


@cache
def trained(kind):
    return (unet_training(1) if kind == "unet" else train())["run"]


def unet(task, bfloat16):
    if task == "train":
        return side("torchcfm_unet", task, 10, 16, bfloat16), unet_training(10)
    return side("torchcfm_unet", task, 8, 32, bfloat16), side("our_samples", trained("unet"), 8, 32)


def pairs():
    theirs = side("pairs", trained("mlp"), 100_000)
    return theirs, side("pairs", trained("mlp"), 100_000, theirs["error"])


def sweep():
    command = ["-m", "rectiflow", "train"]
    grid = [(path, seed) for path in ("interpolant", "gaussian", "bridge") for seed in range(4)]
    alone = [
        process(*command, f"path={p}", f"seed={s}", f"hydra.run.dir={new_folder()}")
        for p, s in grid
    ]
    swept = ["-m", "path=interpolant,gaussian,bridge", "seed=0,1,2,3", "hydra/launcher=joblib"]
    together = process(*command, *swept, f"hydra.sweep.dir={new_folder()}")
    return {"wall": sum(r["wall"] for r in alone), "memory": alone[0]["memory"]}, together


def ddp():
    """One thread for each process, and the same global batch, so the ideal ratio is 2."""
    work = [*images(), "steps=60", "batch_size=128", "trainer.accelerator=cpu"]
    return [train(*work, f"trainer.devices={n}", env={"OMP_NUM_THREADS": str(n)}) for n in (1, 2)]


# name: (the pair of measurements, and for each clock that is read, the target ratio)
ROWS = {
    "step/lightning": (partial(step, "lightning_points", 3000, 256), {"seconds": 3}),
    "step/torchcfm": (partial(step, "torchcfm_points", 3000, 256), {"seconds": 1}),
    "step/ot-256": (partial(step, "torchcfm_points", 600, 256, True), {"seconds": 2.5}),
    "step/ot-1024": (partial(step, "torchcfm_points", 50, 1024, True), {"seconds": 2.5}),
    "ot/3072": (lambda: (side("exact_ot", False), side("exact_ot", True)), {"seconds": 2.5}),
    **{
        f"field/{'-'.join(map(str, m))}": (partial(field_error, m), {"seconds": 20, "wall": 4})
        for m in MIXTURES
    },
    "unet/train": (partial(unet, "train", False), {"seconds": 2.5}),
    "unet/sample": (partial(unet, "sample", False), {"seconds": 2.5}),
    "unet/train-bf16": (partial(unet, "train", True), {"seconds": 1.25}),
    "unet/sample-bf16": (partial(unet, "sample", True), {"seconds": 1.25}),
    "pairs": (pairs, {"seconds": 3}),
    "sweep": (sweep, {"wall": 2.5}),
    "ddp": (ddp, {"seconds": 1.7}),
}


def summarise(name, trials, clock, target):
    ratios = sorted(theirs[clock] / ours[clock] for theirs, ours in trials)
    times, memory = (
        [median(t[i][key] for t in trials) for i in (0, 1)] for key in (clock, "memory")
    )
    return [
        name + (" (whole process)" if clock == "wall" else ""),
        *(f"{seconds:.3g}" for seconds in times),
        f"{median(ratios):.2f} ({ratios[0]:.2f}–{ratios[-1]:.2f})",
        f"{target:g}" + (" missed" if median(ratios) < target else ""),
        "{:.0f} / {:.0f}".format(*memory),
        trials[0][1].get("note", ""),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"beginnings of: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments, table = parser.parse_args(), []
    for name, (measure, targets) in ROWS.items():
        if name.startswith(tuple(arguments.rows or [""])):
            trials = [measure() for _ in range(arguments.repeats)]
            for clock, target in targets.items():
                table.append(summarise(name, trials, clock, target))
                print(*table[-1], file=sys.stderr)
    header = [
        "row",
        "peer, s",
        "ours, s",
        "ratio (range)",
        "target",
        "peak MB, peer / ours",
        "note",
    ]
    print(tabulate(table, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
