"""Where training's (x0, x1, label) come from: a coupling in round 1, and a file after it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Generator, Tensor

from rectiflow.data.points import Points, send
from rectiflow.flows import Coupling, Normal, Semidiscrete
from rectiflow.flows.randomness import stream, uniform
from rectiflow.flows.schedulers import per_sample


class Pairs(NamedTuple):
    x0: Tensor
    x1: Tensor
    label: Tensor | None


class PairSource(Protocol):
    def draw(self, n: int, generator: Generator) -> Pairs: ...


def random_rows(size: int, n: int, generator: Generator, purpose: str = "data") -> Tensor:
    """Indices on the host whatever the generator's device, so that no file waits for a GPU."""
    return torch.randint(size, (n,), generator=stream(generator.initial_seed(), purpose))


@dataclass
class CoupledPairs:
    """Fresh pairs on every draw, so a data point meets new noise on each visit."""

    source: Points | Normal
    data: Points
    coupling: Coupling
    flip: bool = False

    def draw(self, n: int, generator: Generator) -> Pairs:
        return self.of_rows(random_rows(len(self.data), n, generator), generator)

    def of_rows(self, index: Tensor, generator: Generator) -> Pairs:
        n, device = len(index), generator.device
        if isinstance(self.source, Normal):
            x0 = self.source.draw(n, generator)
        else:
            own = random_rows(len(self.source), n, generator, "source")
            x0 = self.source.take(index if self.coupling.by_row else own, device)
        x1 = self.data.take(index, device)
        label = None if self.data.labels is None else self.data.labels[send(index, device)]
        if not self.coupling.independent:
            # Couplings match within classes, so the labels stay where they are.
            partner = self.coupling(x0, x1, label, generator)
            x1 = self.data.take(partner) if isinstance(self.coupling, Semidiscrete) else x1[partner]
        if self.flip:  # Both ends together, which keeps what the coupling achieved.
            flipped = per_sample(uniform(n, generator) < 0.5, x0)
            x0, x1 = (torch.where(flipped, x.flip(-1), x) for x in (x0, x1))
        return Pairs(x0, x1, label)


def pair_dtype(shape: tuple[int, ...]) -> np.dtype[np.void]:
    """One row of pairs.npy. The label is −1 in an unconditional run."""
    return np.dtype([("x0", "<f4", shape), ("x1", "<f4", shape), ("label", "<i4")])


class StoredPairs:
    """Reflow's fixed pairs, memory-mapped. They are never re-coupled, clipped or augmented."""

    def __init__(self, file: Path, conditional: bool) -> None:
        rows = np.load(file, mmap_mode="r")
        self.shape, self.conditional = rows.dtype["x0"].shape, conditional
        # Plain rows of floats are gathered many times faster than structured ones.
        self.rows = np.asarray(rows).view("<f4").reshape(len(rows), -1)

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, n: int, generator: Generator) -> Pairs:
        return self.of_rows(random_rows(len(self), n, generator), generator)

    def of_rows(self, index: Tensor, generator: Generator) -> Pairs:
        rows = send(torch.from_numpy(self.rows.take(index.numpy(), 0)), generator.device)
        x0, x1, label = rows.split(math.prod(self.shape), 1)
        return Pairs(
            x0.reshape(-1, *self.shape),
            x1.reshape(-1, *self.shape),
            label[:, 0].contiguous().view(torch.int32).long() if self.conditional else None,
        )
