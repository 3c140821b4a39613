"""rectiflow and its peers in alternation: python benchmarks/speed.py [ROW ...] [--repeats N]

Ours runs through the command line, with Lightning, logging and the weight average on. It uses a GPU
if there is one. Real data is read from $RECTIFLOW_DATA. SDV pins its own pandas, so $PEERS_PYTHON
may name the Python of another environment that has rectiflow, sdv and sbi.
Leave the machine otherwise idle.
"""

import argparse
import os
import sys
import time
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
ROOT, PEERS = os.environ.get("RECTIFLOW_DATA"), os.environ.get("PEERS_PYTHON", sys.executable)
ENOUGH = 50  # Seconds, after which a row is not repeated.
MIXTURES = [(8, 5.0, 0.5), (8, 5.0, 1.0), (5, 3.0, 0.3)]
# Asked of another process, since a child's peak memory starts from its parent's.
GPU, BF16 = map(side("hardware").get, ("gpu", "bf16"))


def step(peer, steps, batch, ot=False):
    steps *= 5 if GPU else 1
    theirs = side(peer, steps, batch, *([ot] if peer == "torchcfm_points" else []))
    work = [f"steps={steps}", f"batch_size={batch}", f"coupling={'ot' if ot else 'independent'}"]
    return theirs, train(*TUTORIAL, *work)


def ladder(theirs, job, rungs, score, lower, higher=()):
    """Our shipped recipe, shortened to the first length at which it is as good in every score."""
    for steps in rungs:
        ours = job(f"steps={steps}")
        found = score(ours)
        if all(found[k] <= theirs[k] for k in lower) and all(found[k] >= theirs[k] for k in higher):
            reached = ", ".join(f"{k} {theirs[k]:.3g}" for k in (*lower, *higher))
            return theirs, ours | {"note": f"{reached} in {steps} steps"}
    raise AssertionError("The peer's quality was never reached.")


def field_error(mixture):
    theirs = side("torchcfm_points", 20_000, 256, False, mixture)
    data = [f"data.{key}={v}" for key, v in zip(("modes", "radius", "std"), mixture, strict=True)]
    job, rungs = partial(train, *data, keep=["field_error"]), (70, 100, 150, 250, 350, 500, 1000)
    return ladder(theirs, job, rungs, lambda ours: {"error": ours["field_error"]}, ["error"])


def image_loss(name, seconds):
    """Ours trains on the uniform times that the loss is over. The peer's long run is made once."""
    theirs = once("torchcfm_images", name, ROOT, seconds)
    data = ["data=mnist"] if name == "mnist" else ["data=folder", f"data.path={Path(ROOT, name)}"]
    job, rungs = (
        partial(train, *data, "time=uniform"),
        (50, 100, 150, 200, 250, 300, 400, 550, 750, 1000, 2000),
    )
    return ladder(
        theirs, job, rungs, lambda ours: side("our_image_loss", ours["run"], name, ROOT), ["loss"]
    )


def adult():
    theirs, files = once("tables.peer", "TVAE", python=PEERS), f"{ROOT}/tables/adult"
    job = partial(train, "data=table", f"data.path={files}.data", f"data.test={files}.test")
    lower, rungs = ["shape_error", "trend_error", "detector_auc"], (50, 100, 200, 400, 800, 2000)
    return ladder(
        theirs, job, rungs, lambda ours: side("tables.scores_of", ours["run"]), lower, ["utility"]
    )


def posterior(task, columns, rungs, observations=2):
    theirs = once("posteriors.peer", task, observations, python=PEERS)
    given = ",".join(f"x{j + 1}" for j in range(columns))
    file = f"{ROOT}/posteriors/{task}/simulations.csv"
    job = partial(train, "data=table", f"data.path={file}", f"data.condition=[{given}]")
    return ladder(
        theirs,
        job,
        rungs,
        lambda ours: side("posteriors.scores_of", ours["run"], task, observations),
        ["C2ST"],
    )


def snapshots(left_out=2):
    theirs = once("snapshots.peer", file := f"{ROOT}/cells/embryoid.csv", left_out)
    job = partial(
        train, "data=table", f"data.path={file}", "data.time=time", f"data.leave_out={left_out}"
    )
    rungs = (50, 100, 200, 400, 800, 2000)
    return ladder(theirs, job, rungs, lambda ours: side("snapshots.score", ours["run"]), ["W1"])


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


def at_equal_error(task, n):
    theirs = side(f"flow_matching_{task}", trained("mlp"), n)
    return theirs, side(f"our_{task}", trained("mlp"), n, theirs["error"])


def one_sample(*data):
    """The peer is the bare network."""
    brief = ["steps=2", "distill.k=1", "distill.steps=2", "distill.pairs=64"]
    run = train(*data, *brief)["run"]
    return side("one_sample", run, True), side("one_sample", run, False)


def space(tokens):
    return side("spaces.peer", tokens), side("spaces.ours", tokens)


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
UNET_TARGETS = {"": 3, "-bf16": 1.8} if BF16 else {"": 1.25}
# name: (the pair of measurements, and for each clock that is read, the target ratio)
ROWS = {
    "step/lightning": (partial(step, "lightning_points", 3000, 256), {"seconds": 1}),
    "step/torchcfm": (partial(step, "torchcfm_points", 3000, 256), {"seconds": 1}),
    "step/ot-256": (partial(step, "torchcfm_points", 600, 256, True), {"seconds": 3}),
    "step/ot-1024": (partial(step, "torchcfm_points", 50, 1024, True), {"seconds": 8}),
    "ot/3072": (lambda: (side("exact_ot", False), side("exact_ot", True)), {"seconds": 2.5}),
    **{
        f"unet/{task}{suffix}": (partial(unet, task, bool(suffix)), {"seconds": target})
        for suffix, target in UNET_TARGETS.items()
        for task in ("train", "sample")
    },
    "pairs": (partial(at_equal_error, "pairs", 100_000), {"seconds": 3}),
    "log_prob": (partial(at_equal_error, "likelihood", 20_480), {"seconds": 3}),
    "space/tokens": (partial(space, True), {"training": 2, "sampling": 2}),
    "space/sphere": (partial(space, False), {"training": 2, "sampling": 2}),
    "one/mnist": (partial(one_sample, "data=mnist"), {"seconds": 0.67}),
    "one/2d": (one_sample, {"seconds": 0.67}),
    "fid": (repeated_fid, {"wall": 2}),
    "sweep": (sweep, {"wall": 2.5}),
    "ddp": (ddp, {"seconds": 1.8}),
    **{
        f"field/{'-'.join(map(str, m))}": (partial(field_error, m), {"seconds": 20, "wall": 6})
        for m in MIXTURES
    },
    "loss/mnist": (partial(image_loss, "mnist", 900), {"seconds": 50}),
    "loss/cifar10-jpeg": (partial(image_loss, "cifar10-jpeg", 240), {"seconds": 5}),
    "quality/adult": (adult, {"seconds": 10}),
    "quality/two_moons": (
        partial(posterior, "two_moons", 2, (100, 200, 400, 800)),
        {"seconds": 10},
    ),
    "quality/slcp": (partial(posterior, "slcp", 8, (1000, 1400, 2000, 5000)), {"seconds": 10}),
    "quality/snapshots": (snapshots, {"seconds": 10}),
}


def summarise(name, trials, clock, target):
    ratios = sorted(theirs[clock] / ours[clock] for theirs, ours in trials)
    times, memory = (
        [median(t[i][key] for t in trials) for i in (0, 1)] for key in (clock, "memory")
    )
    return [
        name + {"seconds": "", "wall": " (whole process)"}.get(clock, f" ({clock})"),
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
            trials, began = [], time.monotonic()
            while len(trials) < arguments.repeats and time.monotonic() < began + ENOUGH:
                trials.append(measure())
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
