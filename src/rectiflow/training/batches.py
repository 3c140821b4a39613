"""A run's batches, each a function of (seed, stage, step) over the global batch.

So resume is exact, and the number of processes changes nothing but rounding. The rows of all steps
are cut into tiles, a few rows wide and a few steps long, each with its own random stream. A process
draws only the tiles that hold its rows, and small steps share the cost of drawing.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice, pairwise, starmap, takewhile, tee
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from rectiflow.data.pairs import PairSource
from rectiflow.flows import Batch, Pairs
from rectiflow.flows.randomness import stream

TILE_VALUES, TILE_ROWS = 2**16, 2**13


class MicroBatch(NamedTuple):
    """A part of one step's batch, and the weight that makes the parts' mean the whole one's."""

    batch: Batch
    weight: float = 1.0
    name: str = "val/loss"  # In validation, what its loss is logged as.

    def to(self, device: torch.device) -> MicroBatch:
        return self if device.type == "cpu" else self._replace(batch=self.batch.to(device, True))


@dataclass
class Checks:
    """Lightning would take a plain list for several loaders."""

    batches: list[MicroBatch]

    def __iter__(self) -> Iterator[MicroBatch]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def tile_shape(batch_size: int, shape: list[int], pool: int) -> tuple[int, int]:
    """A tile's rows and steps. It holds whole pools, and never depends on the hardware."""
    fitting = max(min(TILE_VALUES // math.prod(shape), TILE_ROWS), 1)
    rows = min(2 ** int(math.log2(fitting)), 256, batch_size)
    if pool > 1:
        rows = pool if batch_size % pool == 0 else batch_size
    per_pool = -(-pool // rows)
    return rows, max(min(fitting // rows, 32) // per_pool, 1) * per_pool


@dataclass
class Batches:
    """The micro-batches of process `rank` of `size`, from step `start`."""

    pairs: PairSource
    place: Callable[[Pairs, Generator], Batch]  # Puts pairs on their paths.
    name: tuple[object, ...]
    batch_size: int
    tile: tuple[int, int]
    steps: int | None = None
    rank: int = 0
    size: int = 1
    accumulate: int = 1
    ahead: bool = False  # Whether a thread draws the next tiles while these are used.
    pinned: bool = False
    start: int = 0
    running: Any = None

    def __iter__(self) -> Iterator[MicroBatch]:
        self.running = running = self.micro_batches()
        return running

    def micro_batches(self) -> Iterator[MicroBatch]:
        (width, length), parts = self.tile, self.size * self.accumulate
        own = range(self.rank * self.accumulate, (self.rank + 1) * self.accumulate + 1)
        edges = [self.batch_size * part // parts for part in own]
        lefts, end = range(edges[0] // width * width, edges[-1], width), self.steps or math.inf
        shares = [
            (slice(a - lefts[0], b - lefts[0]), (b - a) * parts / self.batch_size)
            for a, b in pairwise(edges)
        ]
        begin = self.start // length * length
        firsts, planned = tee(takewhile(lambda step: step < end, count(begin, length)))
        requests = (
            (length * min(width, self.batch_size - left), stream(*self.name, first, left))
            for first in planned
            for left in lefts
        )
        draws = self.pairs.draw_all(requests, self.name, begin * self.batch_size)
        with ThreadPoolExecutor(1) as thread:
            following = None
            for first in firsts:
                tiles = following.result() if following else self.tiles(draws, len(lefts))
                if self.ahead and first + length < end:
                    following = thread.submit(self.tiles, draws, len(lefts))
                for step in range(max(first, self.start), int(min(first + length, end))):
                    for rows, weight in shares:
                        yield MicroBatch(tiles.rows((step - first, rows)), weight)

    def close(self) -> None:
        """End the thread and a Dataset's workers, whatever still refers to the Trainer."""
        if self.running:
            self.running.close()

    def tiles(self, draws: Iterator[tuple[Pairs, Generator]], count: int) -> Batch:
        """The next `count` side by side, in tensors of shape (steps, rows, ...)."""
        length, drawn = self.tile[1], [*starmap(self.place, islice(draws, count))]

        def joined(parts: list[Tensor]) -> Tensor:
            whole = torch.cat([part.unflatten(0, (length, -1)) for part in parts], 1)
            return whole.pin_memory() if self.pinned else whole

        x, t, target = (joined([batch[i] for batch in drawn]) for i in (0, 1, 2))  # type: ignore[misc]
        names = drawn[0].condition
        return Batch(x, t, target, {k: joined([b.condition[k] for b in drawn]) for k in names})
