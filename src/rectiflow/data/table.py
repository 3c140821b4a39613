"""The DataModules for the user's own table or array."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, split
from rectiflow.data.reading import Options, Table, read_array, read_table
from rectiflow.errors import require
from rectiflow.flows import Standardise


class FileData(FlowData):
    """One file, of which a tenth is held out unless `test` names another to hold out."""

    def __init__(self, path: str, test: str | None, options: Options, **loading: Any) -> None:
        super().__init__(**loading)
        self.path, self.test, self.options = Path(path), test, options

    @abstractmethod
    def read(self, path: Path, expected: list[str]) -> Table: ...

    def load(self) -> Dataset:
        table = self.read(self.path, [])
        if self.test is None:
            train, held_out = split(table.points)
        else:
            other = self.read(Path(self.test), table.columns)
            train, held_out = table.points, other.labelled_as(table.classes, self.test)
            require(
                held_out.values.shape[1:] == train.values.shape[1:] and len(held_out) > 1,
                f"{self.test} must hold two or more points shaped like those of {self.path}.",
            )
        codec = None if train.codec.images else Standardise()
        return Dataset(train, held_out, table.classes, table.columns, codec, self.options.label)


class TableFile(FileData):
    """CSV, TSV, Parquet, NPY or NPZ. docs/own-data.md describes the options."""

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
        **loading: Any,
    ) -> None:
        require(columns is None or isinstance(columns, list), "Write data.columns as [a,b,c].")
        names = None if columns is None else [*dict.fromkeys(map(str, columns))]
        label = None if label is None else str(label)
        options = Options(names, label, key, separator, decimal, header)
        super().__init__(path, test, options, **loading)

    def read(self, path: Path, expected: list[str]) -> Table:
        return read_table(path, self.options, expected)


class ArrayFile(FileData):
    """An NPY or NPZ array of shape (n, channels, ...) that is no image, and is never clamped."""

    def __init__(
        self,
        path: str,
        label: str | None = None,
        test: str | None = None,
        key: str | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(path, test, Options(label=label, key=key), **loading)

    def read(self, path: Path, expected: list[str]) -> Table:
        return read_array(path, self.options)
