"""The DataModules for the user's own table or array."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from rectiflow.data.kinds import KINDS
from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, split
from rectiflow.data.reading import Options, Table, joined, named, read_array, read_table
from rectiflow.errors import require
from rectiflow.flows import Codec, Columns, Standardise
from rectiflow.progress import note


def as_dataset(table: Table, codec: Codec | None, label: str | None) -> Dataset:
    """A tenth is held out, unless a file of its own was."""
    points, cut = table.points, len(table.points) - table.held_out
    require(table.held_out != 1, "data.test must hold two or more points.")
    train, held_out = (points[:cut], points[cut:]) if table.held_out else split(points)
    return Dataset(train, held_out, table.classes, table.columns, codec, label, schema=table.schema)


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
            return as_dataset(table, None, self.options.label)
        groups = defaultdict(list)
        for column in table.schema:
            groups[column["kind"] + " with gaps" * ("missing" in column)].append(column["name"])
        for kind, names in groups.items():
            more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
            note(f"{self.path.name}, {kind}: {repr(names[:12])[1:-1]}{more}")
        return as_dataset(table, Columns(table.schema), self.options.label)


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
