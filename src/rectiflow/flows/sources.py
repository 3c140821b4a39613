"""Sources: where a flow's samples start, in the model's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import Generator, Tensor

from rectiflow.errors import Refused
from rectiflow.flows.spaces import EUCLIDEAN, Space


class Source(Protocol):
    def draw(self, n: int, generator: Generator) -> Tensor:
        """Points of shape (n, ...)."""


@runtime_checkable
class FiniteSource(Protocol):
    def deal(self, name: tuple[object, ...], first: int, n: int) -> Tensor:
        """Points `first` onwards of a named shuffle, so that none repeats until all are used."""


@dataclass
class Normal:
    """The space's own noise, for points of this shape. In flat space it is standard normal."""

    shape: Sequence[int]
    space: Space = EUCLIDEAN

    def draw(self, n: int, generator: Generator) -> Tensor:
        return self.space.noise((n, *self.shape), generator)


class Withheld:
    """A source of the user's own points, which the flow does not carry with it."""

    def draw(self, n: int, generator: Generator) -> Tensor:
        raise Refused("This flow starts from your own points, and holds none: use transport(x0).")


def chunk_size(shape: Sequence[int]) -> int:
    """Samples are drawn in chunks of this many, each from its own random stream.

    So sample i is the same whatever the total, the batch size or the number of processes.
    """
    return 2048 if math.prod(shape) <= 256 else 128
