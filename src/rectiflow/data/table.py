"""The DataModules for the user's own table or array."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from rectiflow.data.kinds import KINDS
from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, Points, for_inpainting, split
from rectiflow.data.reading import Options, Table, joined, named, read_array, read_table
from rectiflow.data.snapshots import FirstSnapshot, Snapshots, snapshots_of
from rectiflow.errors import require
from rectiflow.flows import AnyColumns, Codec, Columns, GivenColumns, Standardise
from rectiflow.progress import note


def as_dataset(table: Table, codec: Codec | None, label: str | None) -> Dataset:
    """A tenth is held out, unless a file of its own was."""
    points, cut = table.points, len(table.points) - table.held_out
    require(table.held_out != 1, "data.test must hold two or more points.")
    train, held_out = (points[:cut], points[cut:]) if table.held_out else split(points)
    return Dataset(train, held_out, table.classes, table.columns, codec, label, schema=table.schema)


def with_given(table: Table, names: set[str]) -> Dataset:
    given = [j for j, name in enumerate(table.columns) if name in names]
    rest = [j for j in range(len(table.columns)) if j not in given]
    require(rest, "data.condition names every column, and leaves none to model.")
    places = {j in given for j, c in enumerate(table.schema) if c["kind"].endswith("itude")}
    require(len(places) < 2, "Give both the latitude and the longitude, or neither.")
    x, schema = table.points.values, [table.schema[j] for j in rest]
    parted = replace(table, points=Points(x[:, rest], given=x[:, given]), schema=schema)
    dataset = as_dataset(parted, Columns(schema, walls=True), None)
    dataset.given = GivenColumns([table.schema[j] for j in given], table.columns)
    assert dataset.train.given is not None
    dataset.given.fit(dataset.train.given)
    return dataset


def with_any_given(table: Table) -> Dataset:
    """Gaps are values to fill in, so the codec is not told of them."""
    codec = Columns([{"kind": column["kind"]} for column in table.schema])
    dataset = as_dataset(table, codec, None)
    dataset.given = AnyColumns(table.schema, table.columns)
    dataset.given.fit(dataset.train.values)
    dataset.given.lay_out(codec)
    return dataset


def names_in(key: str, given: Any) -> list[str]:
    require(given is None or isinstance(given, list), f"Write data.{key} as [a,b].")
    return [*dict.fromkeys(map(str, given or ()))]


class TableFile(FlowData):
    """CSV, TSV, Parquet, NPY or NPZ. docs/tables.md describes the options."""

    def __init__(
        self,
        path: str,
        columns: Any = None,
        label: Any = None,
        test: str | None = None,
        key: str | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        header: bool | None = None,
        kinds: Any = None,
        sphere: Any = None,
        angles: Any = None,
        condition: Any = None,
        time: Any = None,
        leave_out: float | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        self.path, self.test = Path(path), Path(test) if test else None
        place, around = names_in("sphere", sphere), names_in("angles", angles)
        require(len(place) in (0, 2), "Write data.sphere as [latitude,longitude].")
        self.degrees = dict(zip(place, ("latitude", "longitude"), strict=False)) | dict.fromkeys(
            around, "angle"
        )
        by_name = isinstance(kinds, dict | None)
        require(
            all(kind in KINDS for kind in ((kinds or {}).values() if by_name else [kinds])),
            f"Write data.kinds as {{NAME:KIND}}, with a kind from {', '.join(KINDS)}.",
        )
        if by_name:
            kinds = dict.fromkeys(self.degrees, "number") | {
                str(k): v for k, v in (kinds or {}).items()
            }
        label, names = None if label is None else str(label), names_in("columns", columns) or None
        self.time, self.leave_out = None if time is None else str(time), leave_out
        self.condition = (
            condition if condition in ("any", "mask") else names_in("condition", condition)
        )
        require(
            [label, self.condition or None, self.time].count(None) > 1,
            "Choose one of data.label, data.condition and data.time. Classes can be given too.",
        )
        require(self.time or leave_out is None, "data.leave_out needs data.time.")
        more = [self.time] if self.time else self.condition if isinstance(condition, list) else []
        names = names and [*dict.fromkeys([*names, *more])]
        self.options = Options(names, label, key, separator, decimal, header, kinds)

    def load(self) -> Dataset:
        table = read_table(self.path, self.options, test=self.test)
        for name, kind in self.degrees.items():
            j = table.columns.index(named(self.path, name, table.columns))
            limit = 90 if kind == "latitude" else 360
            require(
                table.points.values[:, j].abs().max() <= limit,
                f"{name} must be a {kind} in degrees, within ±{limit}, in all of {self.path}.",
            )
            table.schema[j]["kind"] = kind
        if table.points.codec.images:
            require(not self.time, "data.time needs a table.")
            return for_inpainting(
                as_dataset(table, None, self.options.label), self.condition or None
            )
        groups = defaultdict(list)
        for column in table.schema:
            groups[column["kind"] + " with gaps" * ("missing" in column)].append(column["name"])
        for kind, names in groups.items():
            more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
            note(f"{self.path.name}, {kind}: {repr(names[:12])[1:-1]}{more}")
        if self.time:
            j = table.columns.index(named(self.path, self.time, table.columns))
            return snapshots_of(table, j, self.leave_out)
        if self.condition == "any":
            return with_any_given(table)
        require(self.condition != "mask", "For a table, data.condition is [a,b] or any.")
        if self.condition:
            return with_given(table, {named(self.path, k, table.columns) for k in self.condition})
        return as_dataset(table, Columns(table.schema), self.options.label)

    def own_source(self) -> FlowData | None:
        return FirstSnapshot(self.dataset) if isinstance(self.dataset, Snapshots) else None


class ArrayFile(FlowData):
    """An NPY or NPZ array of shape (n, channels, ...) that is no image, and is never clamped."""

    def __init__(
        self,
        path: str,
        label: str | None = None,
        test: str | None = None,
        key: str | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        self.path, self.test = Path(path), Path(test) if test else None
        self.options = Options(label=label, key=key)

    def load(self) -> Dataset:
        first, other = (file and read_array(file, self.options) for file in (self.path, self.test))
        return as_dataset(joined(first, other, self.test), Standardise(), self.options.label)
