"""Data larger than memory: a torch Dataset, of which only a sample is ever held."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils import data

from rectiflow.data.module import FlowData
from rectiflow.data.pairs import CoupledPairs, Request
from rectiflow.data.points import MAX_HELD_OUT, Dataset, Points
from rectiflow.data.streams import CHUNK, ByIndex, InOrder, joined, marks, strides_of
from rectiflow.errors import require, require_count
from rectiflow.files import reading
from rectiflow.flows import Pairs, Standardise
from rectiflow.flows.randomness import stream

SAMPLE_ROWS, SAMPLE_BYTES = 20_000, 2**28


def unpickle(file: str) -> Any:
    """What `rectiflow.train` was given. No shipped config names this, so it needs trust."""
    with reading(Path(file)):
        return pickle.loads(Path(file).read_bytes())


def gathered(chunks: Iterable[Points], rows: int) -> Points:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        size, rows = size + chunk.values.nbytes, rows - len(chunk)
        if rows <= 0 or size > SAMPLE_BYTES:
            break
    return joined(parts)


class Streamed(FlowData):
    """The sample gives the units and the classes' shares, and is what scores are taken against.

    Args:
        dataset: a Dataset or IterableDataset of tensors x or tuples (x, label), or a DataLoader,
            whose dataset and collate_fn are used.
        held_out: another. The default is to hold out a tenth of the rows or of a stream's sample.
        workers: the processes that read for each training process.
        classes: their number, if the sample may miss some.
    """

    sampled = True

    def __init__(
        self, dataset: Any, held_out: Any = None, workers: int = 2, classes: int = 0
    ) -> None:
        super().__init__(num_workers=workers)
        require_count("data.workers", workers, most=256)
        require_count("data.classes", classes, 0)
        self.train, self.classes = reader(dataset), classes
        self.test = None if held_out is None else reader(held_out)

    @cached_property
    def reserved(self) -> Tensor:
        """The sorted indices of a map-style Dataset's held-out rows."""
        n = len(self.train.dataset)
        require(n >= 4, f"The data has {n} rows or images, and training needs at least 4.")
        return spread(n, 0 if self.test else min(max(n // 10, 2), MAX_HELD_OUT)).sort().values

    def training_rows(self, places: Tensor) -> Tensor:
        """Indices into the Dataset, from places among the rows that are not held out."""
        gaps = self.reserved - torch.arange(len(self.reserved))
        return places + torch.searchsorted(gaps, places, right=True)

    def sample_of(self, rows: ByIndex | InOrder, most: int, index: Tensor | None = None) -> Points:
        if isinstance(rows, InOrder):
            return gathered(rows.read(1, passes=[0]), most)
        index = spread(len(rows.dataset), most) if index is None else index
        orders = [*enumerate(part.tolist() for part in index.split(CHUNK))]
        return gathered(rows.read(orders, self.num_workers), most)

    def load(self) -> Dataset:
        if isinstance(self.train, ByIndex):
            reserved = self.reserved[torch.randperm(len(self.reserved), generator=stream("spread"))]
            places = spread(len(self.train.dataset) - len(reserved), SAMPLE_ROWS)
            train = self.sample_of(self.train, SAMPLE_ROWS, self.training_rows(places))
            held_out = None if self.test else self.sample_of(self.train, MAX_HELD_OUT, reserved)
        else:
            train = held_out = self.sample_of(self.train, SAMPLE_ROWS)
            require(len(train) >= 20, "The stream has under 20 rows: pass them as an array.")
            if not self.test:
                tenth = torch.arange(len(train)) % 10 == 0
                train, held_out = (train[i] for i in (~tenth, tenth))
        held_out = self.sample_of(self.test, MAX_HELD_OUT) if self.test else held_out
        assert held_out
        labels = [int(p.labels.max()) + 1 for p in (train, held_out) if p.labels is not None]
        classes = [*map(str, range(max([*labels, self.classes]) if labels else 0))]
        return Dataset(
            train, held_out, classes, codec=None if train.codec.images else Standardise()
        )

    def in_order(self, name: tuple[object, ...], group: Any) -> Iterator[Points]:
        """This process's part of a stream. Held-out rows are known by their content.

        One that has a twin in the sample stays, or discrete data would lose its common values.
        """
        assert isinstance(self.train, InOrder)
        known, held_out = self.dataset, frozenset[bytes]()
        if not self.test:
            own = Counter(marks(known.held_out.values))
            held_out = frozenset({m for m in own if own[m] == 1} - {*marks(known.train.values)})
        rows = replace(self.train, name=(*name, group.rank))
        strides = strides_of(group.gather(rows.openings(self.num_workers)), group.rank)
        return replace(rows, strides=strides, held_out=held_out).read(self.num_workers)

    def train_dataloader(self) -> Any:
        shuffle = isinstance(self.train, ByIndex)
        rows = self.train.dataset
        if shuffle:
            places = torch.arange(len(rows) - len(self.reserved))
            rows = data.Subset(rows, self.training_rows(places).numpy())  # type: ignore[arg-type]
        options = {"num_workers": self.num_workers, "collate_fn": self.train.collate}
        return data.DataLoader(rows, self.batch_size, shuffle, **options)  # type: ignore[arg-type]


def reader(given: Any) -> ByIndex | InOrder:
    loads = isinstance(given, data.DataLoader)
    dataset, collate = (given.dataset, given.collate_fn) if loads else (given, data.default_collate)
    if isinstance(dataset, data.IterableDataset):
        return InOrder(dataset, collate, ("sample",))
    require(
        hasattr(dataset, "__len__") and not isinstance(dataset, dict | str),
        "data.dataset is a torch Dataset with a length, or an IterableDataset. Name its class, as"
        " in +data.dataset._target_=module.Class.",
    )
    return ByIndex(dataset, collate)


def spread(n: int, count: int) -> Tensor:
    """Distinct indices below n in random order, in memory that does not grow with n."""
    return torch.from_numpy(np.random.default_rng(0).choice(n, min(count, n), replace=False))


@dataclass
class StreamedPairs(CoupledPairs):
    """Training's pairs come from the Dataset itself. `data` is the sample, for the checks."""

    module: Streamed | None = None
    group: Any = None  # The processes: their `rank`, and `gather`.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.coupling.whole or self.coupling.by_row),
            "This coupling needs all the data in memory: pass an array, or use coupling=ot.",
        )
        require(isinstance(self.module, Streamed), "pair_source=streamed needs data=dataset.")
        self.per_process = isinstance(getattr(self.module, "train", None), InOrder)

    def draw_all(
        self, requests: Iterator[Request], name: tuple[object, ...], drawn: int
    ) -> Iterator[tuple[Pairs, Generator]]:
        module = self.module
        assert module
        requests, ahead = tee(requests)
        if isinstance(module.train, ByIndex):
            total = len(module.train.dataset) - len(module.reserved)
            orders = (
                (
                    g.initial_seed(),
                    module.training_rows(torch.randint(total, (n,), generator=g)).tolist(),
                )
                for n, g in ahead
            )
            parts = module.train.read(orders, module.num_workers)
        else:
            parts = cut(module.in_order(name, self.group), (n for n, _ in ahead), drawn)
        for (n, generator), rows in zip(requests, parts, strict=False):
            known = rows.labels is None or int(rows.labels.max()) < len(module.dataset.classes)
            require(known, "The Dataset has a class that its sample lacks: set data.classes=N.")
            pairs = replace(self, data=replace(rows, codec=self.data.codec))
            yield pairs.of_rows(torch.arange(n), generator), generator


def cut(chunks: Iterator[Points], sizes: Iterable[int], skipped: int) -> Iterator[Points]:
    """Pieces of these sizes, after the rows that a resumed run has already used."""
    rest = next(chunks)
    while skipped > len(rest):
        skipped, rest = skipped - len(rest), next(chunks)
    rest = rest[skipped:]
    for n in sizes:
        parts, count = [rest], len(rest)
        while count < n:
            parts.append(next(chunks))
            count += len(parts[-1])
        rest = joined(parts)
        yield rest[:n]
        rest = rest[n:]
