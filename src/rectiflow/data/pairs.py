"""Pair sources: where training's (x0, x1, condition) come from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Generator, Tensor

from rectiflow.data.points import Points
from rectiflow.files import reading
from rectiflow.flows import Conditioning, Coupling, Normal, Pairs
from rectiflow.flows.randomness import uniform
from rectiflow.flows.schedulers import per_sample

Request = tuple[int, Generator]  # How many pairs, and the stream to draw them from.


class PairSource(ABC):
    """A number of rows, each of which gives a pair."""

    pool = 1  # How many pairs must be made together.
    per_process = False  # Whether each process has rows of its own, and so its own batch.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def of_rows(self, index: Tensor, generator: Generator) -> Pairs:
        """The pairs for rows `index`, of shape (n,). All randomness comes from the generator."""

    def draw(self, n: int, generator: Generator) -> Pairs:
        return self.of_rows(torch.randint(len(self), (n,), generator=generator), generator)

    def draw_all(
        self, requests: Iterator[Request], name: tuple[object, ...], drawn: int
    ) -> Iterator[tuple[Pairs, Generator]]:
        """Training's draws in order, so that a source may read ahead.

        `name` is that of the stage's streams, and `drawn` counts the rows before a resume.
        """
        return ((self.draw(n, generator), generator) for n, generator in requests)


@dataclass
class CoupledPairs(PairSource):
    """Fresh pairs on every draw, so a data point meets new noise on each visit."""

    source: Points | Normal
    data: Points
    coupling: Coupling
    conditioning: Conditioning = field(default_factory=Conditioning)
    flip: bool = False
    repeats: int = 1  # Draws for each row, where attention over its given numbers is the main cost.

    def __post_init__(self) -> None:
        self.pool = (self.coupling.pool or 1) if self.coupling.matches else 1

    def __len__(self) -> int:
        return len(self.data)

    def draw(self, n: int, generator: Generator) -> Pairs:
        k = self.repeats if self.conditioning.attended else 1
        index = torch.randint(len(self), (-(-n // k),), generator=generator)
        return self.of_rows(index.repeat_interleave(k)[:n], generator)

    def of_rows(self, index: Tensor, generator: Generator) -> Pairs:
        if isinstance(self.source, Points) and self.coupling.by_row:
            x0 = self.source.take(index, generator)
        else:
            x0 = self.source.draw(len(index), generator)
        x1, condition = self.data.conditioned(index, self.conditioning, generator)
        if not self.coupling.independent:
            # Couplings match within groups, so the conditions stay where they are.
            partner = self.coupling(x0, x1, self.conditioning.groups(condition), generator)
            x1 = self.data.take(partner, generator) if self.coupling.whole else x1[partner]
        if self.flip:  # Both ends together, which keeps what the coupling achieved.
            flipped = per_sample(uniform(len(index), generator) < 0.5, x0)
            x0, x1 = (torch.where(flipped, x.flip(-1), x) for x in (x0, x1))
            for name in [name for name, value in condition.items() if value.ndim == x1.ndim]:
                condition[name] = torch.where(flipped, condition[name].flip(-1), condition[name])
        return Pairs(x0, x1, condition)


def pair_dtype(shape: list[int], condition: Mapping[str, Tensor]) -> np.dtype[np.void]:
    """One row of pairs.npy: both ends, then the condition. Every field is of 32 bits."""
    fields = [("x0", "<f4", (*shape,)), ("x1", "<f4", (*shape,))]
    for name, value in condition.items():
        fields.append((name, "<f4" if value.is_floating_point() else "<i4", (*value.shape[1:],)))
    return np.dtype(fields)


class StoredPairs(PairSource):
    """Reflow's fixed pairs, memory-mapped. They are never re-coupled, clipped or augmented."""

    def __init__(self, file: Path, names: list[str]) -> None:
        """`names` are the fields that make up the condition."""
        with reading(file):
            rows = np.load(file, mmap_mode="r")
            self.fields = {name: rows.dtype.fields[name] for name in ("x0", "x1", *names)}
            # Plain rows of floats are gathered many times faster than structured ones.
            self.rows = np.asarray(rows).view("<f4").reshape(len(rows), -1)

    def __len__(self) -> int:
        return len(self.rows)

    def of_rows(self, index: Tensor, generator: Generator) -> Pairs:
        rows, values = torch.from_numpy(self.rows.take(index.numpy(), 0)), {}
        for name, (kind, offset) in self.fields.items():
            value = rows.narrow(1, offset // 4, math.prod(kind.shape)).reshape(-1, *kind.shape)
            values[name] = value if kind.base.kind == "f" else value.view(torch.int32).long()
        return Pairs(values.pop("x0"), values.pop("x1"), values)
