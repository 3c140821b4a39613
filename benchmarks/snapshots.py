"""W1 at each left-out time, on all cells: python benchmarks/snapshots.py SWEEP_FOLDER

It scores the runs of `rectiflow train sweep=embryoid` by the protocol of Tong et al., arXiv
2302.00482: the previous snapshot is carried with 100 Euler steps, and W1 is exact.
"""

import sys
from itertools import pairwise, starmap
from pathlib import Path
from time import perf_counter

import ot
import pandas as pd
import torch
from omegaconf import OmegaConf

import rectiflow
from rectiflow.flows import Euler


def w1(moved, truth):
    return ot.emd2([], [], ot.dist(moved, truth, "euclidean"), numItermax=10**8)


def peer(file, left_out, steps=10_000):
    """torchcfm's single-cell example: OT between neighbouring times, in batches of 256 each."""
    from torchcfm import ExactOptimalTransportConditionalFlowMatcher
    from torchcfm.models import MLP

    table = pd.read_csv(file)
    cells = {
        t: torch.tensor(x.drop(columns="time").values).float() for t, x in table.groupby("time")
    }
    truth, network = cells.pop(left_out), MLP(table.shape[1] - 1, time_varying=True)
    matcher, optimizer = (
        ExactOptimalTransportConditionalFlowMatcher(0.1),
        torch.optim.Adam(network.parameters(), 1e-4),
    )

    def piece(a, b):
        ends = (cells[t][torch.randint(len(cells[t]), (256,))] for t in (a, b))
        t, x, u = matcher.sample_location_and_conditional_flow(*ends)
        return torch.cat([x, a + (b - a) * t[:, None]], 1), u / (b - a)

    began = perf_counter()
    for _ in range(steps):
        x, u = map(torch.cat, zip(*starmap(piece, pairwise(cells)), strict=True))
        optimizer.zero_grad()
        (network(x) - u).square().mean().backward()
        optimizer.step()
    seconds, x = perf_counter() - began, cells[left_out - 1]
    for t in torch.arange(100) / 100 + left_out - 1:
        x = x + network(torch.cat([x, t.expand(len(x), 1)], 1)).detach() / 100
    return {"seconds": seconds, "W1": w1(x.numpy(), truth.numpy())}


def score(run):
    config, flow = OmegaConf.load(Path(run, "config.yaml")), rectiflow.load(run)
    table, time = pd.read_csv(config.data.path), config.data.leave_out
    start = max(t for t in flow.data.times if t < time)
    before, truth = (table.loc[table[config.data.time] == t, flow.columns] for t in (start, time))
    moved = flow.transport(before, sampler=Euler(100), start=start, end=time).cpu().numpy()
    return {"seed": config.seed, "left out": time, "W1": w1(moved, truth.to_numpy())}


if __name__ == "__main__":
    scores = pd.DataFrame(score(file.parent) for file in Path(sys.argv[1]).glob("*/results.json"))
    print(scores.pivot_table("W1", "seed", "left out", margins=True, margins_name="mean").round(3))
