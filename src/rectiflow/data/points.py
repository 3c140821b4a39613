"""A data set held as one tensor and read by index."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows.mixture import GaussianMixture
from rectiflow.flows.randomness import stream
from rectiflow.flows.units import Units

MAX_HELD_OUT = 10_000


def to_bytes(images: Tensor) -> Tensor:
    """Images in [−1, 1] as 8-bit pixels. Real images come back exactly as they were stored."""
    return ((images + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def send(x: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory does not make the host wait for the GPU."""
    if device.type == "cuda" and not x.is_cuda:
        return x.pin_memory().to(device, non_blocking=True)
    return x.to(device)


@dataclass
class Points:
    """`values` are float32 in the model's units, or uint8 images. They may be memory-mapped."""

    values: Tensor
    labels: Tensor | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Points":
        return Points(self.values[rows], None if self.labels is None else self.labels[rows])

    def take(self, index: Tensor, device: torch.device | None = None) -> Tensor:
        """Rows as float32, with pixels in [−1, 1], on `device` or else on the index's."""
        x = self.values.index_select(0, send(index, self.values.device))
        x = send(x, device or index.device)
        return x / 127.5 - 1 if x.dtype == torch.uint8 else x.float()

    def spread_over(self, n: int) -> Tensor:
        """The indices of up to n distinct rows, the same each time, in random order."""
        return torch.randperm(len(self), generator=stream("spread"))[:n]

    def draw(self, n: int, generator: Generator) -> Tensor:
        return self.take(torch.randint(len(self), (n,), generator=generator))

    def deal(self, name: tuple[object, ...], first: int, n: int) -> Tensor:
        """Rows `first` onwards of a named shuffle. None repeats until all have been used."""
        order = torch.randperm(len(self), generator=stream(*name))
        return self.take(order[torch.arange(first, first + n) % len(self)])

    def on(self, device: torch.device) -> "Points":
        """Move to a GPU if that takes at most a quarter of its free memory."""
        fits = device.type == "cuda" and 4 * self.values.nbytes < torch.cuda.mem_get_info(device)[0]
        labels = None if self.labels is None else self.labels.to(device)
        return Points(self.values.to(device) if fits else self.values, labels)

    @cached_property
    def fingerprint(self) -> str:
        digest = sha256(repr(tuple(self.values.shape)).encode())
        for tensor in (self.values, self.labels):
            if tensor is not None:
                digest.update(tensor.contiguous().cpu().numpy().data)
        return digest.hexdigest()[:16]


@dataclass
class Dataset:
    train: Points
    held_out: Points
    classes: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    units: Units = field(default_factory=Units)
    mixture: GaussianMixture | None = None  # The true distribution, where it is a mixture.

    @property
    def shape(self) -> list[int]:
        return [*self.train.values.shape[1:]]

    def describe(self) -> dict[str, Any]:
        """What a model of this data needs to know about it, as plain values."""
        rows = max(2**20 // math.prod(self.shape), 16)
        x = self.train.take(self.train.spread_over(rows)).double()
        mean = x.mean([0, *range(2, x.ndim)], keepdim=True)[0]
        shares = []
        if self.train.labels is not None:
            counts = self.train.labels.bincount(minlength=len(self.classes))
            shares = (counts / len(self.train)).tolist()
        return {
            "shape": self.shape,
            "columns": self.columns,
            "classes": dict(zip(self.classes, shares, strict=True)),
            "units": vars(self.units),
            "mean": mean.tolist(),
            "spread": max(float((x - mean).square().mean().sqrt()), 1e-3),
            "fingerprint": self.train.fingerprint,
        }


def hold_out(*arrays: NDArray[Any]) -> int:
    """Swap a random tenth of the rows to the end, in place, and return where they begin.

    The choice depends on the row count alone, so row-paired data sets stay paired.
    """
    n = len(arrays[0])
    require(n >= 4, f"The data has {n} rows or images, and training needs at least 4.")
    count = min(max(n // 10, 2), MAX_HELD_OUT)
    chosen, end = np.random.default_rng(0).choice(n, count, replace=False), np.arange(n - count, n)
    leaving, returning = np.setdiff1d(chosen, end), np.setdiff1d(end, chosen)
    for array in arrays:
        array[leaving], array[returning] = array[returning], array[leaving]
    return n - count
