"""rectiflow and its peers in alternation: python benchmarks/speed.py [ROW ...] [--repeats N]

Ours runs through the command line, with Lightning, logging and the weight average on. It uses a GPU
if there is one. The loss rows read MNIST and cifar10-jpeg from $RECTIFLOW_DATA.
Leave the machine otherwise idle.
"""

import argparse
import os
import sys
from functools import cache, partial
from pathlib import Path
from statistics import median

from harness import cifar10_unet, new_path, noise_images, on_images, rectiflow, side, train
from tabulate import tabulate

TUTORIAL = [
    "network.width=64",
    "network.depth=3",
    "network.activation=selu",
    "optimizer=adamw",
    "trainer.clip=null",
    "posterior_targets=false",
    "optimizer.lr=1e-3",
]
MIXTURES = [(8, 5.0, 0.5), (8, 5.0, 1.0), (5, 3.0, 0.3)]
# Asked of another process, since a child's peak memory starts from its parent's.
GPU, BF16 = map(side("hardware").get, ("gpu", "bf16"))


def step(peer, steps, batch, ot=False):
    steps *= 5 if GPU else 1
    theirs = side(peer, steps, batch, *([ot] if peer == "torchcfm_points" else []))
    work = [f"steps={steps}", f"batch_size={batch}", f"coupling={'ot' if ot else 'independent'}"]
    return theirs, train(*TUTORIAL, *work)


def field_error(mixture):
    """Our shipped recipe, shortened to the first length on a ladder that is as good."""
    theirs = side("torchcfm_points", 20_000, 256, False, mixture)
    data = [f"data.{key}={v}" for key, v in zip(("modes", "radius", "std"), mixture, strict=True)]
    for steps in (50, 70, 100, 150, 250, 350, 500, 1000):
        ours = train(*data, f"steps={steps}", keep=["field_error"])
        if ours["field_error"] <= theirs["error"]:
            return theirs, ours | {"note": f"error {theirs['error']:.3f} in {steps} steps"}
    raise AssertionError("The peer's error was never reached.")


def image_loss(name, seconds):
    """The same ladder, for the held-out loss. The peer's long run is made only once."""
    root = os.environ["RECTIFLOW_DATA"]
    theirs = once("torchcfm_images", name, root, seconds)
    data = ["data=mnist"] if name == "mnist" else ["data=folder", f"data.path={Path(root, name)}"]
    for steps in (50, 100, 150, 200, 300, 450, 700, 1000, 1500, 2500, 4000):
        ours = train(*data, f"steps={steps}", "time=uniform")  # The times that the loss is over.
        if side("our_image_loss", ours["run"], name, root)["loss"] <= theirs["loss"]:
            return theirs, ours | {"note": f"loss {theirs['loss']:.3f} in {steps} steps"}
    raise AssertionError("The peer's loss was never reached.")


once = cache(side)


@cache
def trained(kind):
    return (cifar10_unet("steps=1", "batch_size=2") if kind == "unet" else train())["run"]


def unet(task, bfloat16):
    steps, batch = {"train": (20, 16), "sample": (8, 32)}[task]
    if GPU:
        steps, batch = {"train": (300, 128), "sample": (200, 128)}[task]
    theirs = side("torchcfm_unet", task, steps, batch, bfloat16)
    if task == "sample":
        ours = side("our_samples", trained("unet"), steps, batch)
    elif GPU:  # Compiled, as a long run would be. The first run fills the compiler's cache.
        work = [f"batch_size={batch}", "trainer.compile=true"]
        _, start, ours = (cifar10_unet(*work, f"steps={n}") for n in (1, 1, steps + 1))
        ours["seconds"] -= start["seconds"]
    else:
        ours = cifar10_unet(f"steps={steps}", f"batch_size={batch}")
    peak = once("matrix_products")
    rate = peak["unet"] * (3 if task == "train" else 1) * steps * batch / ours["seconds"]
    return theirs, ours | {
        "note": f"{rate / peak['rate']:.0%} of {peak['rate'] / 1e9:,.0f} GFLOP/s"
    }


def pairs():
    theirs = side("flow_matching_pairs", trained("mlp"), 100_000)
    return theirs, side("our_pairs", trained("mlp"), 100_000, theirs["error"])


@cache
def scored_once(n):
    weights = str(new_path(".pth"))
    side("seeded_inception", weights)
    counts = [f"callbacks.fid.samples={n}", f"evaluation.reference={n}", "callbacks.fid.steps=[]"]
    brief = ["steps=20", "sampler.steps=2", f"features.weights={weights}"]
    return on_images(*counts, *brief, keep=["fid"])["run"], weights


def repeated_fid(n=384):
    run, weights = scored_once(n)
    theirs = side("torchmetrics_fid", run, noise_images(), weights, n)
    return theirs, rectiflow("evaluate", run, "likelihood=null")


def sweep():
    grid = [(path, seed) for path in ("interpolant", "gaussian", "bridge") for seed in range(4)]
    alone = [
        rectiflow("train", f"path={p}", f"seed={s}", f"hydra.run.dir={new_path()}") for p, s in grid
    ]
    swept = ["-m", "path=interpolant,gaussian,bridge", "seed=0,1,2,3", "hydra/launcher=joblib"]
    together = rectiflow("train", *swept, f"hydra.sweep.dir={new_path()}")
    return {
        "wall": sum(r["wall"] for r in alone),
        "memory": max(r["memory"] for r in alone),
    }, together


def ddp():
    """One thread for each process, and the same global batch, so the ideal ratio is 2."""
    work = ["steps=60", "batch_size=128", "trainer.accelerator=cpu"]
    return [
        on_images(*work, f"trainer.devices={n}", env={"OMP_NUM_THREADS": str(n)}) for n in (1, 2)
    ]


# Without bfloat16 instructions, torchcfm as shipped already has our precision.
UNET_TARGETS = {"": 3 if GPU else 2.5, "-bf16": 1.25} if BF16 else {"": 1.25}
# name: (the pair of measurements, and for each clock that is read, the target ratio)
ROWS = {
    "step/lightning": (partial(step, "lightning_points", 3000, 256), {"seconds": 1}),
    "step/torchcfm": (partial(step, "torchcfm_points", 3000, 256), {"seconds": 1}),
    "step/ot-256": (partial(step, "torchcfm_points", 600, 256, True), {"seconds": 2.5}),
    "step/ot-1024": (partial(step, "torchcfm_points", 50, 1024, True), {"seconds": 2.5}),
    "ot/3072": (lambda: (side("exact_ot", False), side("exact_ot", True)), {"seconds": 2.5}),
    **{
        f"unet/{task}{suffix}": (partial(unet, task, bool(suffix)), {"seconds": target})
        for suffix, target in UNET_TARGETS.items()
        for task in ("train", "sample")
    },
    "pairs": (pairs, {"seconds": 3}),
    "fid": (repeated_fid, {"wall": 2}),
    "sweep": (sweep, {"wall": 2.5}),
    "ddp": (ddp, {"seconds": 1.7}),
    **{
        f"field/{'-'.join(map(str, m))}": (partial(field_error, m), {"seconds": 20, "wall": 4})
        for m in MIXTURES
    },
    "loss/mnist": (partial(image_loss, "mnist", 900), {"seconds": 30}),
    "loss/cifar10-jpeg": (partial(image_loss, "cifar10-jpeg", 240), {"seconds": 5}),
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
    parser.add_argument(
        "rows", nargs="*", help=f"rows, or their part before the slash: {', '.join(ROWS)}"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments, table = parser.parse_args(), []
    for name, (measure, targets) in ROWS.items():
        if any(name == row or name.startswith(f"{row}/") for row in arguments.rows or ROWS):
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
