"""The DataModule for the user's own table."""

from pathlib import Path
from typing import Any

from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, hold_out
from rectiflow.data.tables import Options, read_table
from rectiflow.errors import require


class TableFile(FlowData):
    """CSV, TSV, Parquet, NPY or NPZ. docs/own-data.md describes the options."""

    def __init__(self, path: str, columns: Any = None, label: Any = None, **options: Any) -> None:
        super().__init__()
        require(columns is None or isinstance(columns, list), "Write data.columns as [a,b,c].")
        names = None if columns is None else [*dict.fromkeys(map(str, columns))]
        self.path = Path(path)
        self.options = Options(names, None if label is None else str(label), **options)

    def load(self) -> Dataset:
        table = read_table(self.path, self.options)
        points = table.points
        cut = hold_out(*(x.numpy() for x in (points.values, points.labels) if x is not None))
        return Dataset(points[:cut], points[cut:], table.classes, table.columns, table.units)
