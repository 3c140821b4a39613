"""One step against the floor in 2D: python benchmarks/one_step.py [DATA ...] [KEY=VALUE ...]

One W2 on 4,000 points varies by a third with how many fall in each mode, so this takes the mean of
several draws, for the model and for real data alike.
"""

import sys
from statistics import fmean

from harness import train
from tabulate import tabulate

import rectiflow
from rectiflow.flows import Euler
from rectiflow.metrics.wasserstein import wasserstein
from rectiflow.runs.folder import Run

POINTS, DRAWS = 4000, 8


def score(name, overrides):
    result = train("experiment=one_step", f"task=normal_{name}", *overrides)
    run, flow = Run.open(result["run"]), rectiflow.load(result["run"])
    real = run.build(run.settings.data).load().train.values.split(POINTS)
    ours = fmean(
        wasserstein(flow.sample(POINTS, i, sampler=Euler(1)), real[i]) for i in range(DRAWS)
    )
    floor = fmean(wasserstein(real[DRAWS + i], real[i]) for i in range(DRAWS))
    return {"data": name, "s": result["seconds"], "W2": ours, "floor": floor, "ratio": ours / floor}


if __name__ == "__main__":
    overrides = [text for text in sys.argv[1:] if "=" in text]
    names = [text for text in sys.argv[1:] if "=" not in text] or ("moons", "scurve", "8gaussians")
    print(tabulate([score(name, overrides) for name in names], "keys", "github", floatfmt=".3g"))
