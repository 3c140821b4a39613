"""Training batches, drawn for a block of steps at a time.

A block is a function of (seed, round, block number) over the global batch, and each process takes
its slice. So resume is exact, and the number of processes changes nothing but rounding. Drawing
many small steps at once also spreads the cost of the path, the coupling and Lightning's loop.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from rectiflow.data.pairs import PairSource
from rectiflow.data.points import send
from rectiflow.flows import CFM, Batch, Times, VelocityModel
from rectiflow.flows.objectives import posterior_target
from rectiflow.flows.randomness import seed_of, stream, uniform
from rectiflow.training.world import World


class Share(NamedTuple):
    """A part of one step's batch, and the weight that makes the parts add up to the mean."""

    batch: Batch
    weight: float


class Block(NamedTuple):
    steps: list[list[Share]]
    dropout_seed: int


def block_steps(batch_size: int, shape: list[int], pool: int | None) -> int:
    """Small enough for a prompt stop, and a whole number of the coupling's pools."""
    steps = max(1, min(50, 2**17 // (batch_size * math.prod(shape))))
    per_pool = -(-(pool or 1) // batch_size)
    return max(steps // per_pool, 1) * per_pool


@dataclass
class Batches:
    name: tuple[object, ...]
    pairs: PairSource
    model: VelocityModel
    times: Times
    objective: CFM
    world: World
    drawn_on: torch.device
    batch_size: int
    steps: int
    block_steps: int
    accumulate: int = 1
    label_dropout: float = 0.0
    posterior_targets: bool = False
    first_step: int = 0

    def __len__(self) -> int:
        return len(range(self.first_step, self.steps, self.block_steps))

    def __iter__(self) -> Iterator[Block]:
        for step in range(self.first_step, self.steps, self.block_steps):
            steps = self.own_shares(self.draw(step), min(self.block_steps, self.steps - step))
            yield Block(steps, seed_of(*self.name, step, "dropout", self.world.rank))

    def draw(self, step: int) -> Batch:
        n = self.block_steps * self.batch_size
        generator = stream(*self.name, step, device=self.drawn_on)
        x0, x1, label = self.pairs.draw(n, generator)
        t, condition = self.objective.draw_times(self.times, n, generator)
        if label is not None:
            condition["label"] = torch.where(uniform(n, generator) < self.label_dropout, -1, label)
        x, target = self.model.path(x0, x1, t, generator)
        x, t, target = (send(values, self.world.device) for values in (x, t, target))
        condition = {key: send(values, self.world.device) for key, values in condition.items()}
        batch = Batch(x, t, target, condition)
        if self.posterior_targets:
            target = posterior_target(self.model.path, batch, x1, label, self.batch_size)
            batch = batch._replace(target=target)
        return batch._replace(condition=condition | self.objective.prepare(self.model.frame, batch))

    def own_shares(self, block: Batch, steps: int) -> list[list[Share]]:
        size, parts = self.batch_size, self.world.size * self.accumulate
        own = range(self.world.rank * self.accumulate, (self.world.rank + 1) * self.accumulate)

        def share(step: int, part: int) -> Share:
            first, last = size * part // parts, size * (part + 1) // parts
            i = slice(step * size + first, step * size + last)
            condition = {key: value[i] for key, value in block.condition.items()}
            # DDP averages over the processes, so their number is multiplied back in.
            weight = (last - first) * self.world.size / size
            return Share(Batch(block.x[i], block.t[i], block.target[i], condition), weight)

        return [[share(step, part) for part in own] for step in range(steps)]
