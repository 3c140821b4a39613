"""Posteriors from 10,000 simulations: python benchmarks/posteriors.py [TASK ...] [KEY=VALUE ...]

It reads posteriors/ from $RECTIFLOW_DATA. C2ST follows Lueckmann et al., arXiv 2101.04653: the
five-fold accuracy of an MLP that tells 10,000 samples from the reference's, for ten observations.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import new_path, rectiflow
from joblib import Parallel, delayed
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from tabulate import tabulate

from rectiflow import load

ROOT = Path(os.environ["RECTIFLOW_DATA"], "posteriors")


def c2st(reference, samples):
    x = (np.concatenate([reference, samples]) - reference.mean(0)) / reference.std(0)
    width = 10 * x.shape[1]
    network = MLPClassifier((width, width), max_iter=10_000, random_state=1)
    folds, y = KFold(5, shuffle=True, random_state=1), np.arange(len(x)) >= len(reference)
    return cross_val_score(network, x.astype(np.float32), y, cv=folds).mean()


def ours(task, seed, observations, overrides):
    run, data = new_path(), ["data=table", f"data.path={ROOT / task / 'simulations.csv'}"]
    given = f"data.condition=[{','.join(observations)}]"
    rectiflow("train", *data, given, f"seed={seed}", f"hydra.run.dir={run}", *overrides)
    entry = json.loads((run / "results.json").read_text())["rounds"][-1]
    flow, began = load(run), time.perf_counter()
    samples = flow.sample(10_000 * len(observations), seed, given=observations)
    times = {"training, s": entry["seconds"], "sampling, s": time.perf_counter() - began}
    return samples.cpu().numpy(), times | {"conditional_nll": entry["metrics"]["conditional_nll"]}


def sbi(task, seed, observations, overrides):
    import torch
    from sbi.inference import FMPE
    from sbi.utils import BoxUniform

    torch.manual_seed(seed)
    table = pd.read_csv(ROOT / task / "simulations.csv").astype("float32")
    x, theta = (
        torch.tensor(part.values) for part in (table[[*observations]], table.filter(like="theta"))
    )
    bound, began = theta.abs().amax(0).round(), time.perf_counter()
    method = FMPE(BoxUniform(-bound, bound), show_progress_bars=False)
    method.append_simulations(theta, x).train()
    posterior, trained = method.build_posterior(), time.perf_counter()
    rows = torch.tensor(observations.values).float()
    samples = [posterior.sample((10_000,), row, show_progress_bars=False) for row in rows]
    times = {"training, s": trained - began, "sampling, s": time.perf_counter() - trained}
    return torch.cat(samples).numpy(), times


def observed(task, count):
    return pd.read_csv(ROOT / task / "observations.csv")[:count]


def mean_c2st(task, count, samples):
    reference = np.load(ROOT / task / "reference.npy")[:count]
    pairs = zip(reference, samples.reshape(reference.shape), strict=True)
    jobs = Parallel(int(os.environ.get("OMP_NUM_THREADS", -1)))
    return {"C2ST": np.mean(jobs(delayed(c2st)(*pair) for pair in pairs))}


def peer(task, count):
    samples, times = sbi(task, 0, observed(task, count), [])
    return {"seconds": times["training, s"]} | mean_c2st(task, count, samples)


def scores_of(run, task, count):
    samples = load(run).sample(10_000 * count, given=observed(task, count))
    return mean_c2st(task, count, samples.cpu().numpy())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="two_moons, slcp; or KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--observations", type=int, default=10)
    parser.add_argument("--sbi", action="store_true", help="measure sbi's FMPE, with its defaults")
    arguments = parser.parse_intermixed_args()
    overrides, side = (
        [text for text in arguments.rows if "=" in text],
        sbi if arguments.sbi else ours,
    )
    for task in [text for text in arguments.rows if "=" not in text] or ("two_moons", "slcp"):
        observations, trials = observed(task, arguments.observations), []
        for seed in range(arguments.seeds):
            samples, found = side(task, seed, observations, overrides)
            trials.append(found | mean_c2st(task, len(observations), samples))
        print(
            task, *overrides, "\n" + tabulate(trials, "keys", "github", floatfmt=".4g"), flush=True
        )


if __name__ == "__main__":
    main()
