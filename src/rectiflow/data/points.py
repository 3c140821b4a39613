"""A data set held as one tensor in the user's units, and encoded as it is read."""

import math
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows import (
    Codec,
    Conditioning,
    DataSpec,
    GaussianMixture,
    Given,
    Identity,
    Inpainting,
    Pixels,
    Product,
    Space,
)
from rectiflow.flows.conditions import Condition
from rectiflow.flows.randomness import stream
from rectiflow.flows.spaces import EUCLIDEAN
from rectiflow.flows.spec import as_floats

MAX_HELD_OUT = 10_000
NARROW, MAX_AXES = 16, 128


def to_bytes(images: Tensor) -> Tensor:
    """Images in [−1, 1] as 8-bit pixels. Real images come back exactly as they were stored."""
    return ((images + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


@dataclass
class Points:
    """`values` of shape (n, ...), which may be memory-mapped, and class indices of shape (n,)."""

    values: Tensor
    labels: Tensor | None = None
    codec: Codec = field(default_factory=Identity)
    given: Tensor | None = None  # Values that come with each point, in the user's units.
    codes: Tensor | None = None  # Of shape (n, views, ...), where encoding is too slow to repeat.

    def __post_init__(self) -> None:
        pictures = self.values.dtype == torch.uint8 and self.values.ndim == 4
        if pictures and type(self.codec) is Identity:
            self.codec = Pixels()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Tensor | slice) -> Points:
        beside = self.beside(rows)
        return Points(self.values[rows], beside.get("label"), self.codec, beside.get("given"))

    def beside(self, rows: Tensor | slice) -> Condition:
        """The `label` and `given` of these rows, as far as there are any."""
        found = {"label": self.labels, "given": self.given}
        return {name: values[rows] for name, values in found.items() if values is not None}

    def conditioned(
        self, index: Tensor, conditioning: Conditioning, generator: Generator
    ) -> tuple[Tensor, Condition]:
        """As `take`, with each row's condition."""
        if self.codes is not None:  # Then only a label can be given, and no pixel need be read.
            z = self.take(index, generator)
            return z, conditioning.of_data(z, self.beside(index), generator)
        x = self.read(index)
        z = self.codec.draw(x, generator).float()
        return z, conditioning.of_data(x, self.beside(index), generator)

    def read(self, index: Tensor) -> Tensor:
        """Rows as floats in the user's units, with pixels in [−1, 1]."""
        return as_floats(self.values.index_select(0, index), self.codec)

    def take(self, index: Tensor, generator: Generator | None = None) -> Tensor:
        """Rows as float32 in the model's units."""
        generator = generator or stream("fill")
        if self.codes is None:
            return self.codec.draw(self.read(index), generator).float()
        view = torch.randint(self.codes.shape[1], index.shape, generator=generator)
        return self.codes[index, view]

    def spread_over(self, n: int) -> Tensor:
        """The indices of up to n distinct rows, the same each time, in random order."""
        return torch.randperm(len(self), generator=stream("spread"))[:n]

    def draw(self, n: int, generator: Generator) -> Tensor:
        return self.take(torch.randint(len(self), (n,), generator=generator), generator)

    def deal(self, name: tuple[object, ...], first: int, n: int) -> Tensor:
        """Rows `first` onwards of a named shuffle. None repeats until all have been used."""
        order = torch.randperm(len(self), generator=stream(*name))
        return self.take(order[torch.arange(first, first + n) % len(self)], stream(*name, first))

    @cached_property
    def fingerprint(self) -> str:
        digest = sha256(repr(tuple(self.values.shape)).encode())
        for tensor in (self.values, *self.beside(slice(None)).values()):
            digest.update(tensor.reshape(-1).contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:16]


@dataclass
class Dataset:
    """Training and held-out points, with the names of their classes and columns.

    A `codec` is fitted to the training points, and encodes both sets.
    """

    train: Points
    held_out: Points
    classes: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    codec: InitVar[Codec | None] = None
    label: str | None = None  # The name of the column of classes.
    mixture: GaussianMixture | None = None  # The true distribution, where it is a mixture.
    public: bool = False  # Whether its records may be shown in reports.
    schema: list[dict[str, Any]] = field(default_factory=list)  # A table's kinds of column.
    given: Given | None = None  # What the model is conditioned on, if the data decides that.

    def __post_init__(self, codec: Codec | None) -> None:
        if codec:
            if white := self.train.codec.white:
                codec.white = white
            train = self.train = replace(self.train, codec=codec)
            self.held_out = replace(self.held_out, codec=codec)
            floats = train.values.is_floating_point()  # Others need a copy, so they are sampled.
            codec.fit(
                train.values if floats else train.read(train.spread_over(self.rows_in(2**26)))
            )

    @property
    def images(self) -> bool:
        return self.train.codec.images

    @property
    def space(self) -> Space | None:
        """Where its points live, if its columns decide that."""
        return self.train.codec.space()

    @property
    def marks(self) -> list[str]:
        """The fingerprints that tell it from other data."""
        return [self.train.fingerprint, self.held_out.fingerprint]

    @cached_property
    def shape(self) -> list[int]:
        """Of one point, in the model's units."""
        return [*self.train.take(torch.arange(1)).shape[1:]]

    def rows_in(self, values: int) -> int:
        return max(values // math.prod(self.train.values.shape[1:]), 16)

    def in_units_of(self, spec: DataSpec) -> Dataset:
        """Under an earlier run's codec and, if it has these classes, its numbering of them."""
        known = {name: i for i, name in enumerate(spec.classes)}
        classes = [*known] if known.keys() >= {*self.classes} and self.classes else self.classes
        numbers = torch.tensor([classes.index(name) for name in self.classes])
        schema = spec.schema if self.schema else []

        own, earlier = (getattr(end.given, "schema", []) for end in (self, spec))
        require(
            type(self.given) is type(spec.given)
            and [column["name"] for column in own] == [column["name"] for column in earlier],
            "The run was trained with another data.condition. Give the same one.",
        )

        def in_units(p: Points) -> Points:
            labels = None if p.labels is None else numbers[p.labels]
            given = None if p.given is None else recoded(p.given, own, earlier)
            return Points(recoded(p.values, self.schema, schema), labels, spec.codec, given)

        parts: dict[str, Any] = {"train": in_units(self.train), "held_out": in_units(self.held_out)}
        return replace(self, **parts, classes=classes, schema=schema, given=spec.given)

    def spec(self, space: Space = EUCLIDEAN) -> DataSpec:
        train = self.train
        z = train.take(
            train.spread_over(max(self.rows_in(2**20), 512 * bool(self.schema)))
        ).double()
        require(
            z.isfinite().all(),
            f"The data is not finite once {type(train.codec).__name__} has encoded it.",
        )
        require(space.contains(z), f"The data has points that are not in {type(space).__name__}.")
        if isinstance(space := self.space or space, Product):
            z = z[:, : space.widths[0]]  # Only flat coordinates are preconditioned.
        classes = {}
        if train.labels is not None:
            shares = train.labels.bincount(minlength=len(self.classes)) / len(train)
            classes = dict(zip(self.classes, shares.tolist(), strict=True))
        return DataSpec(
            shape=self.shape,
            value_shape=[*train.values.shape[1:]],
            codec=train.codec,
            columns=self.columns,
            label=self.label,
            classes=classes,
            schema=self.schema,
            given=self.given,
            **moments(z, principal=bool(self.schema) and not (self.given and self.given.partial)),
            fingerprint=train.fingerprint,
        )


def for_inpainting(images: Dataset, condition: Any) -> Dataset:
    require(
        condition in (None, "mask"),
        "For these images, data.condition can only be mask. Paired images need data=folder.",
    )
    white = images.train.codec.white
    return replace(images, given=Inpainting(images.shape, white)) if condition else images


def recoded(values: Tensor, own: list[dict[str, Any]], other: list[dict[str, Any]]) -> Tensor:
    """A table's values under another schema, which may number its categories differently."""
    if other in ([], own):
        return values
    from rectiflow.flows.tables import from_frame, to_frame

    return torch.from_numpy(from_frame(to_frame(values.numpy(), own), other))


def moments(z: Tensor, principal: bool) -> dict[str, Any]:
    """A data spec's mean and spreads. A wide table has as many axes as its rows can bear."""
    mean = z.mean([0, *range(2, z.ndim)], keepdim=True)[0]
    found, variance = {"mean": mean.tolist()}, float((z - mean).square().mean())
    if principal and z.shape[1] > NARROW:
        _, lengths, axes = torch.linalg.svd((z - mean) / len(z) ** 0.5, full_matrices=False)
        k = min(MAX_AXES, len(z) // 4, z.shape[1] - 1)
        variance = float(lengths[k:].square().sum()) / (z.shape[1] - k)
        found["axes"] = axes[:k].round(decimals=7).tolist()
        found["axis_spreads"] = lengths[:k].clamp(min=1e-2).tolist()
    return found | {"spread": max(variance**0.5, 1e-2 if "axes" in found else 1e-3)}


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


def split(points: Points) -> tuple[Points, Points]:
    """Training and held-out points. It reorders the rows in place."""
    cut = hold_out(*(x.numpy() for x in (points.values, *points.beside(slice(None)).values())))
    return points[:cut], points[cut:]
