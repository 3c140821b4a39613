"""Reading a table, or an array of images, as tensors in the user's units."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rectiflow.data import frames
from rectiflow.data.frames import UNNAMED, Options
from rectiflow.data.layout import MISSING
from rectiflow.data.points import Points
from rectiflow.errors import Refused, require
from rectiflow.flows import Pixels
from rectiflow.progress import note

__all__ = ["Options", "Table", "read_array", "read_table"]

TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat")
INDEX_NAME = re.compile(r"(unnamed.*|index|idx|id|row|no\.?|nr\.?|#|level_0)", re.IGNORECASE)
MARKED = re.compile(r"[+-]?[\d.,'’\s]*\d")
MAX_CLASSES = 10_000


@dataclass
class Table:
    points: Points
    classes: list[str]
    columns: list[str] = field(default_factory=list)

    def labelled_as(self, classes: list[str], origin: object) -> Points:
        """The points, with their labels as indices into another table's classes."""
        for name in sorted({*self.classes} - {*classes}):
            raise Refused(f"{origin} has the class {name!r}, which the training data lacks.")
        points, numbers = self.points, torch.tensor([classes.index(name) for name in self.classes])
        labels = None if points.labels is None else numbers[points.labels]
        return Points(points.values, labels, points.codec)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    require(path.is_file(), f"{path} is not a file. Check the path.")
    try:
        yield
    except Refused:
        raise
    except UnicodeDecodeError as error:
        raise Refused(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (ValueError, EOFError, BadZipFile) as error:
        raise Refused(f"Cannot read {path}: {str(error).strip()}") from error


def read_table(
    path: Path, options: Options, expected: Sequence[str] = (), raw_images: bool = False
) -> Table:
    """`expected` columns are taken by name if the file has them, in place of `options.columns`."""
    suffix = path.suffix.lower()
    with readable(path):
        if suffix in TEXT:
            return collect(path, frames.text_frames(path, options), options, expected)
        require(
            (options.separator, options.decimal, options.header) == (None,) * 3,
            "data.separator, data.decimal and data.header are for text files: leave them out.",
        )
        if suffix in (".parquet", ".pq"):
            return collect(path, frames.parquet_frames(path), options, expected)
        require(suffix in (".npy", ".npz"), f"Save {path} as CSV, TSV, Parquet, NPY or NPZ.")
        values, labels = frames.open_arrays(path, options)
        if values.ndim in (3, 4):
            require(options.columns is None, f"{path} holds images: leave data.columns out.")
            return image_table(path, values, labels, raw_images)
        stream = frames.array_frames(path, values, labels, options.label)
        return collect(path, stream, options, expected)


def read_array(path: Path, options: Options) -> Table:
    require(path.suffix.lower() in (".npy", ".npz"), f"Save {path} as NPY or NPZ.")
    with readable(path):
        values, labels = frames.open_arrays(path, options)
        require(
            values.ndim > 1
            and values.dtype.kind in "fiub"
            and 0 < values.size <= frames.MAX_VALUES,
            f"{path} must hold up to {frames.MAX_VALUES:,} numbers, in the shape (n, ...).",
        )
        require(labels is not None or not options.label, f"{path} has no array {options.label}.")
        x = torch.from_numpy(np.array(values, np.result_type(values, np.float32), order="C"))
    require(x.sum().isfinite(), f"{path} holds a value that is missing or not finite. Fill it in.")
    index, classes = encode_labels(None if labels is None else labels.astype(str))
    return Table(Points(x, index), classes)


def choose_columns(
    path: Path, frame: pd.DataFrame, options: Options, expected: Sequence[str]
) -> list[str]:
    present = [
        name for name in frame.columns if not name.startswith(UNNAMED) or frame[name].count()
    ]
    wanted = options.columns
    bare = frames.numbered(len(present)) in (present, [*expected])
    if expected and ({*expected} <= {*present} or not bare):
        wanted = [*expected]
    for name in [*(wanted or []), *([options.label] if options.label else [])]:
        require(
            name in present, f"{path} has no column {name!r}. It has: {', '.join(present[:50])}."
        )
    require(options.label not in (wanted or []), "data.label cannot also be one of data.columns.")
    if wanted:
        return wanted
    first = frame[present[0]]
    counts = pd.api.types.is_numeric_dtype(first) and len(first) > 2 and first.iloc[0] in (0, 1)
    counts = counts and bool((first.diff().iloc[1:] == 1).all())
    if present[0] != options.label and len(present) > 1:
        if present[0].lower().startswith("unnamed") or (
            counts and INDEX_NAME.fullmatch(present[0])
        ):
            note(f"{path.name}: the first column is an index, and is left out.")
            present = present[1:]
        else:
            require(
                not (counts and present[0] == "x0"),
                f"The first column of {path} counts the rows. Say which columns are data, as in"
                f" data.columns=[{','.join(present[1:3])}].",
            )
    columns = [name for name in present if name != options.label]
    require(columns, f"{path} has no column besides the label.")
    return columns


def numbers(path: Path, frame: pd.DataFrame) -> NDArray[np.float64]:
    """The frame's values, or a message that names the first cell that is not a finite number."""

    def refuse(name: str, row: Any) -> None:
        cell, where = str(frame.at[row, name]).strip(), f"Row {row}, column {name!r} of {path}"
        if cell.lower() in MISSING:
            raise Refused(f"{where} has no value. Fill it in, or remove the row.")
        fix = "Correct it, leave the column out with data.columns, or make it data.label."
        if MARKED.fullmatch(cell):
            fix = (
                f"The file's decimal mark is {decimal!r} (data.decimal=comma or point), so that is"
                " another mark or a thousands separator. Save it with one mark and no separators."
            )
        raise Refused(f"{where} holds {cell[:40]!r}, which is not a finite number. {fix}")

    decimal, parsed = frame.attrs.get("decimal", "."), {}
    for name in frame.select_dtypes(exclude=["number", "bool"], include=None).columns:
        text = frame[name].astype(str).str.strip()
        text = text.str.translate(str.maketrans(",.", ".,")) if decimal == "," else text
        parsed[name] = pd.to_numeric(text, errors="coerce")
        if parsed[name].hasnans:
            refuse(name, parsed[name].isna().idxmax())
    values: NDArray[np.float64] = frame.assign(**parsed).to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        refuse(frame.columns[column], frame.index[row])
    return values


def collect(
    path: Path, stream: Iterable[pd.DataFrame], options: Options, expected: Sequence[str]
) -> Table:
    """Gather the frames in one buffer that grows in place."""
    buffer, labels, columns = bytearray(), [], None
    for frame in stream:
        if frame.empty:
            continue
        columns = columns or choose_columns(path, frame, options, expected)
        buffer += np.ascontiguousarray(numbers(path, frame[columns])).data.cast("B")
        if options.label:
            names = frame[options.label].astype(str).str.strip().str.normalize("NFC")
            for row in frame.index[frame[options.label].isna() | (names == "")][:1]:
                raise Refused(f"Row {row} of {path} has no {options.label!r}. Fill it in.")
            labels.append(names.astype("category"))
    if columns is None:
        raise Refused(f"{path} has no rows.")
    values = torch.frombuffer(buffer, dtype=torch.float64).view(-1, len(columns))
    index, classes = encode_labels(pd.api.types.union_categoricals(labels) if labels else None)
    return Table(Points(values, index), classes, columns)


def encode_labels(labels: Any) -> tuple[torch.Tensor | None, list[str]]:
    if labels is None:
        return None, []
    found = pd.Categorical(labels)
    require(
        len(found.categories) <= MAX_CLASSES,
        f"The label has over {MAX_CLASSES:,} values. Choose a column of classes as data.label.",
    )
    # Padding sorts whole numbers by value, and leaves other names in alphabetical order.
    classes = sorted(found.categories, key=lambda name: name.zfill(20) if name.isdigit() else name)
    return torch.tensor(found.reorder_categories(classes).codes, dtype=torch.long), classes


def image_table(path: Path, values: NDArray[Any], labels: NDArray[Any] | None, raw: bool) -> Table:
    """Pixels are 0 to 255, 0 to 1, or −1 to 1. With `raw`, floats are taken as they are."""
    require(
        0 < math.prod(values.shape) <= frames.MAX_VALUES,
        f"{path} must hold from 1 to {frames.MAX_VALUES:,} values: use data=folder for more.",
    )
    if values.ndim == 3:
        values = values[:, None]
    elif values.shape[1] not in (1, 3):
        values = values.transpose(0, 3, 1, 2)
    require(values.shape[1] in (1, 3), f"The images in {path} need 1 or 3 channels.")
    low, high = float(values.min()), float(values.max())
    if raw and values.dtype.kind == "f" and low < 0:
        pixels = np.array(values, np.float32, order="C")
    elif low >= 0 and 1 < high <= 255 and (values.dtype.kind in "ui" or high >= 2):
        pixels = np.array(
            values if values.dtype.kind in "ui" else values.round(), np.uint8, order="C"
        )
    else:
        require(
            low >= -1 and high <= 1,
            f"The pixels in {path} run from {low:g} to {high:g}. Scale them to 0–255, 0–1 or −1–1"
            " or, if they are not images, use data=array.",
        )
        pixels = np.array(values, np.float32, order="C")
        if low >= 0:
            pixels *= 2
            pixels -= 1
    index, classes = encode_labels(None if labels is None else labels.astype(str))
    return Table(Points(torch.from_numpy(pixels), index, Pixels()), classes)
