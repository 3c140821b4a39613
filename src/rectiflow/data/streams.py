"""Rows of a torch Dataset, read by worker processes in an order that is the same on every run."""

import random
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from rectiflow.data.loaders import unpack
from rectiflow.data.points import Points
from rectiflow.errors import Refused, require
from rectiflow.flows.randomness import seed_of, stream

CHUNK = 64
Rows = tuple[Tensor, Tensor | None]  # Values of shape (n, ...), and labels of shape (n,).
Collate = Callable[[list[Any]], Any]


def seed_globals(*name: object) -> None:
    """Augmentations draw from these. Only workers call this, so the user's own are untouched."""
    seed = seed_of(*name)
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def leave_signals_to_parent(worker: int) -> None:
    """SLURM signals every process, and a worker's death would end training before it saves."""
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
            signal.signal(number, signal.SIG_IGN)


def collated(items: list[Any], collate: Collate) -> Rows | Refused:
    """A refusal is returned, since the loader would bury its message in a traceback."""
    try:
        x, x0, condition = unpack(collate(items))
        plain = x0 is None and {*condition} <= {"label"}
        require(
            plain, "A run takes x and a label. For other tensors, use FlowMatching in a Trainer."
        )
        require(x.isfinite().all(), "The Dataset gave a value that is missing or not finite.")
    except (Refused, TypeError, RuntimeError) as error:
        return Refused(f"The Dataset's items must be tensors of one shape, or (x, label): {error}")
    label = condition.get("label")
    return (
        x.float() if x.dtype == torch.bfloat16 else x,
        label if label is None or label.is_floating_point() else label.long(),
    )


def marks(x: Tensor) -> list[bytes]:
    return [blake2b(row.data, digest_size=8).digest() for row in x.contiguous().numpy()]


def loader(dataset: data.Dataset[Any], workers: int, **options: Any) -> data.DataLoader[Any]:
    return data.DataLoader(
        dataset,
        batch_size=None,
        num_workers=workers,
        collate_fn=unchanged,
        worker_init_fn=leave_signals_to_parent,
        # A forked worker can use a class from a notebook, which no other could import.
        multiprocessing_context="fork" if sys.platform == "linux" else None,
        generator=stream("loader"),
        **options,
    )


def unchanged(rows: Any) -> Any:
    return rows


def as_points(rows: Rows | Refused) -> Points:
    if isinstance(rows, Refused):
        raise rows
    x, label = rows
    return Points(x, None if label is None or label.is_floating_point() else label)


def joined(parts: list[Points]) -> Points:
    labels = [part.labels for part in parts if part.labels is not None]
    return Points(torch.cat([part.values for part in parts]), torch.cat(labels) if labels else None)


@dataclass
class ByIndex(data.Dataset[Rows | Refused]):
    """A map-style Dataset, read a list of indices at a time under that list's own seed."""

    dataset: Any
    collate: Collate

    def __getitem__(self, order: tuple[int, list[int]]) -> Rows | Refused:
        seed_globals(order[0])
        return collated([self.dataset[i] for i in order[1]], self.collate)

    def read(self, orders: Iterable[tuple[int, list[int]]], workers: int) -> Iterator[Points]:
        for rows in loader(self, workers, sampler=orders, prefetch_factor=4):
            yield as_points(rows)


@dataclass
class InOrder(data.IterableDataset[Rows | Refused]):
    """One process's part of an IterableDataset, pass after pass.

    `strides` has (k, m) for each worker: it is the k-th of m that see the same items.
    """

    dataset: Any
    collate: Collate
    name: tuple[object, ...]
    strides: dict[int, tuple[int, int]] = field(default_factory=dict)
    held_out: frozenset[bytes] = frozenset()
    passes: int = 0  # Each worker counts in its own copy.

    def __iter__(self) -> Iterator[Rows | Refused]:
        worker = info.id if (info := data.get_worker_info()) else 0
        seed_globals(*self.name, worker, self.passes)
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(self.passes)
        self.passes += 1
        k, m = self.strides.get(worker, (0, 1))
        items = islice(self.dataset, k, None, m)
        while chunk := [*islice(items, CHUNK)]:
            rows = collated(chunk, self.collate)
            if self.held_out and not isinstance(rows, Refused):
                kept = torch.tensor([mark not in self.held_out for mark in marks(rows[0])])
                rows = rows[0][kept], None if rows[1] is None else rows[1][kept]
            yield rows

    def openings(self, workers: int) -> list[bytes]:
        """A mark of each worker's first items. Workers with the same one see the same stream."""
        found = dict(iter(loader(Opening(self), workers)))
        return [found[worker] for worker in range(workers)]

    def read(self, workers: int, passes: Iterable[int] | None = None) -> Iterator[Points]:
        """A pass ends when all workers have ended, so uneven shards favour no row."""
        chunks = loader(self, workers, persistent_workers=True)
        for _ in count() if passes is None else passes:
            empty = True
            for rows in chunks:
                empty &= not len(points := as_points(rows))
                yield points
            require(not empty, "The Dataset gave this process no rows: use fewer processes.")


@dataclass
class Opening(data.IterableDataset[tuple[int, bytes]]):
    stream: InOrder

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        rows, info = next(iter(self.stream), None), data.get_worker_info()
        yield info.id if info else 0, b"".join(marks(rows[0])) if isinstance(rows, tuple) else b""


def strides_of(openings: list[list[bytes]], rank: int) -> dict[int, tuple[int, int]]:
    """For one process's workers, from the openings of all. The Dataset may shard itself or not."""
    everyone, first = [mark for own in openings for mark in own], rank * len(openings[0])
    return {
        worker: (everyone[: first + worker].count(mark), everyone.count(mark))
        for worker, mark in enumerate(openings[rank])
    }
