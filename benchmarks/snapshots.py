"""W1 at each left-out time, on all cells: python benchmarks/snapshots.py SWEEP_FOLDER

It scores the runs of `rectiflow train sweep=embryoid` by the protocol of Tong et al., arXiv
2302.00482: the previous snapshot is carried with 100 Euler steps, and W1 is exact.
"""

import sys
from pathlib import Path

import ot
import pandas as pd
from omegaconf import OmegaConf

import rectiflow
from rectiflow.flows import Euler


def score(run):
    config, flow = OmegaConf.load(run / "config.yaml"), rectiflow.load(run)
    table, time = pd.read_csv(config.data.path), config.data.leave_out
    start = max(t for t in flow.data.times if t < time)
    before, truth = (table.loc[table[config.data.time] == t, flow.columns] for t in (start, time))
    moved = flow.transport(before, sampler=Euler(100), start=start, end=time).cpu().numpy()
    w1 = ot.emd2([], [], ot.dist(moved, truth.to_numpy(), "euclidean"), numItermax=10**8)
    return {"seed": config.seed, "left out": time, "W1": w1}


if __name__ == "__main__":
    scores = pd.DataFrame(score(file.parent) for file in Path(sys.argv[1]).glob("*/results.json"))
    print(scores.pivot_table("W1", "seed", "left out", margins=True, margins_name="mean").round(3))
