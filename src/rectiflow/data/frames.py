"""Table files as a stream of pandas frames, indexed by the row numbers that the user sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rectiflow.data.layout import find_layout
from rectiflow.errors import Refused, require
from rectiflow.extras import extra

MAX_VALUES = 1_000_000_000
MAX_COLUMNS = 10_000
FRAME_VALUES = 500_000
MARKS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": r"\s+", "point": "."}
UNNAMED = "unnamed column "


@dataclass
class Options:
    columns: list[str] | None = None
    label: str | None = None
    key: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None


def frame_rows(path: Path, rows: int, columns: int) -> int:
    """How many rows to read at a time, once the table is known to be within the limits."""
    require(
        rows * columns <= MAX_VALUES and columns <= MAX_COLUMNS,
        f"{path} holds about {rows:,} rows of {columns:,} values. The limits are {MAX_VALUES:,}"
        f" values and {MAX_COLUMNS:,} columns: save a part of it.",
    )
    return max(FRAME_VALUES // max(columns, 1), 1)


def numbered(width: int) -> list[str]:
    return [f"x{i}" for i in range(width)]


def text_frames(path: Path, options: Options) -> Iterator[pd.DataFrame]:
    separator, decimal = (
        MARKS.get(mark or "", mark) for mark in (options.separator, options.decimal)
    )
    layout = find_layout(path, separator, decimal, options.header)
    header = layout.header or numbered(layout.width)
    # One column more than expected, to catch rows that are too long.
    names = [name or f"{UNNAMED}{i + 1}" for i, name in enumerate([*header, ""])]
    for name in names:
        require(names.count(name) == 1, f"{path} has two columns named {name!r}. Rename one.")
    with pd.read_csv(
        path,
        sep=layout.separator,
        decimal=layout.decimal,
        encoding="utf-8-sig",
        names=names,
        skiprows=layout.skipped,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        dtype={options.label: str} if options.label in names else None,
        low_memory=False,
        chunksize=frame_rows(path, layout.estimated_rows, layout.width),
    ) as reader:
        for frame in reader:
            frame.index += layout.skipped + 1
            for line in frame.pop(names[-1]).dropna().index[:1]:
                raise Refused(f"Row {line} of {path} has more than {layout.width} values.")
            frame.attrs["decimal"] = layout.decimal
            if layout.width == 1:  # Here an empty line may be a missing value, unless it is last.
                yield frame.loc[: frame.last_valid_index() or -1]
            else:
                yield frame.dropna(how="all") if frame.iloc[:, 0].hasnans else frame


def parquet_frames(path: Path) -> Iterator[pd.DataFrame]:
    file, first = extra("pyarrow.parquet", "parquet").ParquetFile(path), 1
    size = frame_rows(path, file.metadata.num_rows, file.metadata.num_columns)
    for batch in file.iter_batches(size):
        frame = batch.to_pandas().rename(columns=str)
        yield frame.set_axis(range(first, first + len(frame)))
        first += len(frame)


def open_arrays(path: Path, options: Options) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The values of an NPY or NPZ file, and its labels if they are an array of their own."""
    stored = np.load(path, mmap_mode="r", max_header_size=2**24)
    if isinstance(stored, np.ndarray):
        require(options.key is None, f"{path} holds one array: leave data.key out.")
        return stored, None
    sizes = sum(member.file_size for member in stored.zip.infolist())
    require(sizes <= 8 * MAX_VALUES, f"{path} holds over {MAX_VALUES:,} values: save a part of it.")
    keys = [key for key in stored if key != options.label]
    key = options.key or (keys[0] if len(keys) == 1 else None)
    if key is None and all(stored[key].ndim == 1 for key in stored):
        return pd.DataFrame(dict(stored)).to_records(index=False), None
    require(key in keys, f"{path} holds the arrays {', '.join(stored)}. Choose one with data.key.")
    values, labels = stored[key], stored.get(options.label or "")
    require(
        labels is None or labels.size == len(values),
        f"{path} needs one label for each row of {key}.",
    )
    return values, None if labels is None else labels.ravel()


def array_frames(
    path: Path, values: NDArray[Any], labels: NDArray[Any] | None, label: str | None
) -> Iterator[pd.DataFrame]:
    require(values.ndim in (1, 2), f"{path} has shape {values.shape}: give rows or images.")
    width = len(values.dtype.names or ()) or (values.shape[1] if values.ndim == 2 else 1)
    size = frame_rows(path, len(values), width)
    for first in range(0, len(values), size):
        rows = np.asarray(values[first : first + size])
        names = values.dtype.names or numbered(width)
        frame = pd.DataFrame(rows, range(first + 1, first + len(rows) + 1), names)
        yield (
            frame if labels is None else frame.assign(**{str(label): labels[first : first + size]})
        )
