"""One process's time to make a step's batch, as the world grows: python benchmarks/ranks.py

The other processes are not started: drawing a batch needs nothing from them.
"""

import time
from collections import deque

import torch
from tabulate import tabulate

from rectiflow import flows, networks
from rectiflow.data.pairs import CoupledPairs
from rectiflow.data.points import Points
from rectiflow.training.batches import Batches, tile_shape

# name: (the data, rows for each process, the coupling's pool or None, steps)
IMAGES = torch.randint(256, (20_000, 3, 32, 32), dtype=torch.uint8)
CASES = {
    "2D": (torch.randn(200_000, 2), 256, None, 3200),
    "2D, OT in pools of 256": (torch.randn(200_000, 2), 256, 256, 320),
    "32 × 32 images": (IMAGES, 32, None, 300),
    "32 × 32 images, OT in pools of 256": (IMAGES, 32, 256, 64),
    "32 × 32 images, OT over the global batch": (IMAGES, 32, "all", 8),
}


def milliseconds(values, rows, pool, steps, size):
    shape, batch_size = [*values.shape[1:]], rows * size
    coupling = flows.Independent()
    if pool:
        coupling = flows.OptimalTransport(batch_size if pool == "all" else pool)
    pairs = CoupledPairs(flows.Normal(shape), Points(values), coupling)
    model, objective = flows.VelocityModel(networks.MLP(shape)), flows.CFM()

    def place(drawn, generator):
        return objective.draw(model, drawn, flows.Uniform(), generator)

    tile = tile_shape(batch_size, shape, pairs.pool)
    batches, times = Batches(pairs, place, (0,), batch_size, tile, steps, size // 2, size), []
    for _ in range(3):
        began = time.perf_counter()
        deque(batches, 0)
        times.append(time.perf_counter() - began)
    return 1000 * min(times) / steps


if __name__ == "__main__":
    torch.set_num_threads(1)
    table = []
    for name, case in CASES.items():
        one, many = (milliseconds(*case, size) for size in (1, 64))
        table.append([name, case[1], one, many, many / one])
    header = ["data", "rows a process", "1 process, ms", "64, ms", "ratio"]
    print(tabulate(table, header, "github", floatfmt=".3g"))
