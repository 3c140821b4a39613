"""Table files as pandas frames, indexed by the row numbers that the user sees."""

import csv
import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rectiflow.data.layout import WHITESPACE, find_layout
from rectiflow.errors import Refused, require

MAX_VALUES = 1_000_000_000
MAX_COLUMNS = 10_000
LINES = 300
MARKS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": r"\s+", "point": "."}
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE).fullmatch
UNNAMED = "unnamed column "


@dataclass
class Options:
    columns: list[str] | None = None
    label: str | None = None
    key: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    kinds: dict[str, str] | str = field(default_factory=dict)  # By name, or one for all.


def require_size(path: Path, rows: int, columns: int) -> None:
    require(
        rows * columns <= MAX_VALUES and columns <= MAX_COLUMNS,
        f"{path} holds about {rows:,} rows of {columns:,} values. The limits are {MAX_VALUES:,}"
        f" values and {MAX_COLUMNS:,} columns: save a part of it.",
    )


def numbered(width: int) -> list[str]:
    return [f"x{i}" for i in range(width)]


def text_frame(path: Path, options: Options) -> pd.DataFrame:
    separator, decimal = (MARKS.get(m or "", m) for m in (options.separator, options.decimal))
    with path.open(encoding="utf-8-sig") as file:
        lines = [*islice(file, LINES)]
    layout = find_layout(path, lines, separator, decimal, options.header)
    require_size(path, path.stat().st_size * len(lines) // sum(map(len, lines)), layout.width)
    # One column more than expected, to catch rows that are too long.
    header = [*(layout.header or numbered(layout.width)), ""]
    names = [name or f"{UNNAMED}{i + 1}" for i, name in enumerate(header)]
    for name in pd.Index(names)[pd.Index(names).duplicated()]:
        raise Refused(f"{path} has two columns named {name!r}. Rename one.")
    frame = pd.read_csv(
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
        dtype=dict.fromkeys([options.label, *(names[j] for j in layout.codes)], str),
    )
    frame.index += layout.skipped + 1
    for line in frame.pop(names[-1]).dropna().index[:1]:
        raise Refused(f"Row {line} of {path} has more than {layout.width} values.")
    if layout.width == 1:  # Here an empty line is a missing value, unless it is last.
        frame = frame.loc[: frame.last_valid_index() or -1]
    elif frame.iloc[:, -1].hasnans:
        frame = frame.drop(empty_rows(path, layout.separator, layout.width, frame))
    for line, cell in frame.iloc[-1:, 0].items():
        if TOTAL(str(cell).strip()) and (frame.iloc[:, 0] == cell).sum() == 1:
            raise Refused(f"Row {line} of {path} sums up the others ({cell!r}). Remove it.")
    frame.attrs["decimal"] = layout.decimal
    return frame


def empty_rows(path: Path, separator: str, width: int, frame: pd.DataFrame) -> list[int]:
    """And comments. pandas pads a short row, which would then pass for one with gaps."""
    empty, trailing = [], frame.columns[-1].startswith(UNNAMED)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = (
            map(str.split, file)
            if separator == WHITESPACE
            else csv.reader(file, delimiter=separator, skipinitialspace=True)
        )
        for line, row in islice(enumerate(rows, 1), frame.index[0] - 1, None):
            if not "".join(row).strip() or (len(row) < width and row[0].startswith("#")):
                empty.append(line)
            elif len(row) < width - trailing:
                raise Refused(
                    f"Row {line}, column {frame.columns[len(row)]!r} of {path} has no value: the"
                    " row ends early. Complete it, or remove it."
                )
    return empty


def parquet_frame(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    require_size(path, (size := read_metadata(path)).num_rows, size.num_columns)
    frame = pd.read_parquet(path).rename(columns=str)
    return frame.set_axis(range(1, len(frame) + 1))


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


def array_frame(
    path: Path, values: NDArray[Any], labels: NDArray[Any] | None, label: str | None
) -> pd.DataFrame:
    require(values.ndim in (1, 2), f"{path} has shape {values.shape}: give rows or images.")
    width = len(values.dtype.names or ()) or (values.shape[1] if values.ndim == 2 else 1)
    require_size(path, len(values), width)
    names = values.dtype.names or numbered(width)
    frame = pd.DataFrame(np.asarray(values), range(1, len(values) + 1), names, copy=False)
    return frame if labels is None else frame.assign(**{str(label): labels})
