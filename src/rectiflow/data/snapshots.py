"""Unpaired snapshots of one population: a flow from the first, through the others, to the last."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Generator, Tensor

from rectiflow.data.module import FlowData
from rectiflow.data.pairs import PairSource
from rectiflow.data.points import Dataset, Points, moments, split
from rectiflow.errors import require, require_number
from rectiflow.flows import Codec, Coupling, DataSpec, Pairs, Space, Standardise
from rectiflow.flows.snapshots import Clock, Stops
from rectiflow.flows.spaces import EUCLIDEAN

if TYPE_CHECKING:  # It brings pandas, which only tables need.
    from rectiflow.data.reading import Table

MAX_SNAPSHOTS, LEAST_ROWS = 200, 4


@dataclass
class Snapshots(Dataset):
    """`train` and `held_out` are the last snapshot's. One codec, fitted to all, encodes them."""

    values: dict[float, tuple[Tensor, Tensor]] = field(default_factory=dict)  # Both, by time.
    left_out: tuple[float, Tensor] | None = None

    def __post_init__(self, codec: Codec | None) -> None:
        if codec:
            codec.fit(torch.cat([train for train, _ in self.values.values()]))
            self.train, self.held_out = (
                replace(p, codec=codec) for p in (self.train, self.held_out)
            )

    def each(self, held_out: bool) -> list[Points]:
        return [Points(both[held_out], codec=self.train.codec) for both in self.values.values()]

    @property
    def marks(self) -> list[str]:
        return [p.fingerprint for held_out in (False, True) for p in self.each(held_out)]

    def spec(self, space: Space = EUCLIDEAN) -> DataSpec:
        require(space.normal, "Snapshots need flat space: leave space out.")
        mark = sha256(repr([*self.values, *self.marks]).encode()).hexdigest()[:16]
        each = [moments(p.take(p.spread_over(10_000)), principal=False) for p in self.each(False)]
        return replace(
            super().spec(space),
            times=[*self.values],
            snapshot_means=[own["mean"] for own in each],
            snapshot_spreads=[max(own["spread"], 0.01) for own in each],
            axes=[],
            fingerprint=mark,
        )


def snapshots_of(table: Table, j: int, leave_out: float | None) -> Snapshots:
    """Column j is the time."""
    clock, schema = table.schema[j], table.schema[:j] + table.schema[j + 1 :]
    for column in table.schema:
        require(
            column["kind"] in ("number", "integer") and "missing" not in column,
            f"With data.time, all columns are numbers without gaps, and {column['name']!r} is not."
            " Choose others with data.columns.",
        )
    require(schema, "The table has no column besides the time.")
    require(
        not table.held_out, "With data.time, hold a time out with data.leave_out, not data.test."
    )
    when, x = table.points.values[:, j], table.points.values
    x = torch.cat([x[:, :j], x[:, j + 1 :]], 1)
    times, counts = (found.tolist() for found in when.unique(return_counts=True))
    require(
        1 < len(times) <= MAX_SNAPSHOTS and min(counts) >= LEAST_ROWS,
        f"data.time needs 2 to {MAX_SNAPSHOTS} times of {LEAST_ROWS} rows or more."
        f" {clock['name']!r} has {len(times):,}, the least of {min(counts):,}. Round it into bins.",
    )
    left_out = None
    if leave_out is not None:
        require_number("data.leave_out", leave_out, -1e300)
        inner = ", ".join(f"{time:.15g}" for time in times[1:-1])
        require(leave_out in times[1:-1], f"data.leave_out must lie between two others: [{inner}].")
        left_out = float(leave_out), x[when == leave_out]
    parts = {time: split(Points(x[when == time])) for time in times if time != leave_out}
    # Counts change continuously between snapshots, so they are not rounded.
    plain: list[dict[str, Any]] = [{"name": column["name"], "kind": "number"} for column in schema]
    return Snapshots(
        *parts[times[-1]],
        columns=[column["name"] for column in plain],
        codec=Standardise(),
        schema=plain,
        values={time: (train.values, held_out.values) for time, (train, held_out) in parts.items()},
        left_out=left_out,
    )


class FirstSnapshot(FlowData):
    def __init__(self, snapshots: Snapshots) -> None:
        super().__init__()
        train, held_out = (snapshots.each(held_out)[0] for held_out in (False, True))
        self.dataset = Dataset(train, held_out, columns=snapshots.columns, schema=snapshots.schema)

    def load(self) -> Dataset:
        return self.dataset


class ChainedPairs(PairSource):
    """A point of each snapshot, coupled to the one before it."""

    def __init__(self, module: FlowData, coupling: Coupling, held_out: bool = False) -> None:
        snapshots = module.dataset
        require(isinstance(snapshots, Snapshots), "pair_source=snapshots needs data.time=COLUMN.")
        assert isinstance(snapshots, Snapshots)
        require(
            not (coupling.whole or coupling.by_row),
            "Snapshots are coupled a batch at a time: use coupling=ot, sinkhorn or unbalanced.",
        )
        self.snapshots, self.clock = snapshots.each(held_out), Clock([*snapshots.values])
        self.coupling, self.pool = coupling, (coupling.pool or 1) if coupling.matches else 1

    def __len__(self) -> int:
        return max(map(len, self.snapshots))

    def of_rows(self, index: Tensor, generator: Generator) -> Pairs:
        stops = [snapshot.draw(len(index), generator) for snapshot in self.snapshots]
        for before, k in pairwise(range(len(stops))):
            stops[k] = stops[k][self.coupling(stops[before], stops[k], None, generator)]
        return Pairs(stops[0], stops[-1], {}, Stops(torch.stack(stops, 1), self.clock))
