"""Reading a table, or an array of images, as tensors in the user's units."""

import math
import re
from collections.abc import Iterator, Sequence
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
from rectiflow.data.kinds import MAX_CATEGORIES, Column
from rectiflow.data.points import Points
from rectiflow.errors import Refused, require
from rectiflow.flows import Pixels
from rectiflow.flows.tables import Schema, find_name, to_frame
from rectiflow.progress import note

__all__ = ["Options", "Table", "read_array", "read_table"]

UNREAD = (
    ".xlsx",
    ".xls",
    ".ods",
    ".json",
    ".h5",
    ".h5ad",
    ".pkl",
    ".pt",
    ".zip",
    ".gz",
    ".feather",
)
INDEX_NAME = re.compile(r"(unnamed.*|index|idx|id|row|no\.?|nr\.?|#|level_0)", re.IGNORECASE)


@dataclass
class Table:
    points: Points
    classes: list[str]
    schema: Schema = field(default_factory=list)
    held_out: int = 0  # How many of the last points came from a file of their own.

    @property
    def columns(self) -> list[str]:
        return [column["name"] for column in self.schema]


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
    path: Path,
    options: Options,
    expected: Sequence[str] = (),
    raw_images: bool = False,
    test: Path | None = None,
) -> Table:
    """`expected` columns are taken by name if the file has them, in place of `options.columns`.

    A `test` file is read with it, so that both have the same kinds and categories.
    """
    first = open_table(path, options, raw_images)
    other = open_table(test, options, raw_images) if test else None
    if isinstance(first, Table) or isinstance(other, Table):
        return joined(first, other, test)
    names = choose_columns(path, first, options, expected)
    label = options.label and named(path, options.label, [*first.columns])
    wanted, parts = [*names, *filter(None, [label])], {str(path): first}
    if other is not None and test:
        if [*other.columns] == frames.numbered(first.shape[1]):
            other.columns = first.columns
        parts[f"{test} "] = other.rename(
            columns={named(test, n, [*other.columns]): n for n in wanted}
        )
    table = typed(parts, names, label, options, chosen=bool(expected or options.columns))
    table.held_out = 0 if other is None else len(other)
    return table


def given_frame(path: Path, schema: Schema, options: dict[str, Any]) -> pd.DataFrame:
    """The file's columns that a model knows, each read as the kind that it had in training."""
    frame = open_table(path, Options(**options), raw_images=False)
    if not isinstance(frame, pd.DataFrame):
        raise Refused(f"{path} holds images, and this model is given columns.")
    if [*frame.columns] == frames.numbered(len(schema)):
        frame.columns = [column["name"] for column in schema]
    index, found = pd.MultiIndex.from_product([[str(path)], frame.index]), {}
    for known in schema:
        if (name := find_name(known["name"], frame.columns)) and frame[name].count():
            kind = known["kind"] if known["kind"] in ("category", "date") else None
            own = Column(frame[name].set_axis(index), frame.attrs.get("decimal"), note)
            values = own.read(kind, chosen=True)
            assert values is not None
            found[known["name"]] = to_frame(values[:, None], [own.schema]).iloc[:, 0]
    names = [column["name"] for column in schema]
    require(any(find_name(k, frame.columns) for k in names), f"{path} has none of {names!r:.300}.")
    return pd.DataFrame(found, range(len(frame)))


def open_table(path: Path, options: Options, raw_images: bool) -> pd.DataFrame | Table:
    suffix = path.suffix.lower()
    with readable(path):
        require(suffix not in UNREAD, f"Save {path} as CSV, TSV, Parquet, NPY or NPZ.")
        if suffix not in (".parquet", ".pq", ".npy", ".npz"):
            return frames.text_frame(path, options)
        require(
            (options.separator, options.decimal, options.header) == (None,) * 3,
            "data.separator, data.decimal and data.header are for text files: leave them out.",
        )
        if suffix in (".parquet", ".pq"):
            return frames.parquet_frame(path)
        values, labels = frames.open_arrays(path, options)
        if values.ndim in (3, 4):
            require(options.columns is None, f"{path} holds images: leave data.columns out.")
            return image_table(path, values, labels, raw_images)
        return frames.array_frame(path, values, labels, options.label)


def joined(first: Any, other: Any, test: Path | None) -> Table:
    """Arrays or images, and those that are held out, under the first's numbering of the classes."""
    if other is None:
        return first  # type: ignore[no-any-return]
    alike = (
        type(first) is type(other) and first.points.values[0].shape == other.points.values[0].shape
    )
    require(alike, f"{test} must hold points shaped like the training data's.")
    a, b, labels = first.points, other.points, None
    for name in sorted({*other.classes} - {*first.classes}):
        raise Refused(f"{test} has the class {name!r}, which the training data lacks.")
    if a.labels is not None:
        labels = torch.cat(
            [a.labels, torch.tensor([*map(first.classes.index, other.classes)])[b.labels]]
        )
    same = a.values.dtype == b.values.dtype
    values = torch.cat([p.values if same else p.read(torch.arange(len(p))) for p in (a, b)])
    return Table(Points(values, labels, a.codec), first.classes, held_out=len(b))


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


def named(path: Path, name: str, present: list[str]) -> str:
    if (found := find_name(name, present)) is None:
        raise Refused(f"{path} has no column {name!r}. It has: {', '.join(present[:50])}.")
    return found


def choose_columns(
    path: Path, frame: pd.DataFrame, options: Options, expected: Sequence[str]
) -> list[str]:
    present = [
        name for name in frame.columns if not name.startswith(UNNAMED) or frame[name].count()
    ]
    require(present and len(frame), f"{path} has no rows.")
    wanted, label = options.columns, options.label and named(path, options.label, present)
    bare = frames.numbered(len(present)) in (present, [*expected])
    if expected and (all(find_name(name, present) for name in expected) or not bare):
        wanted = [*expected]
    if wanted:
        wanted = [named(path, name, present) for name in wanted]
        require(label not in wanted, "data.label cannot also be one of data.columns.")
        return wanted
    first = frame[present[0]]
    counts = pd.api.types.is_numeric_dtype(first) and len(first) > 2 and first.iloc[0] in (0, 1)
    counts = counts and bool((first.diff().iloc[1:] == 1).all())
    if present[0] != label and len(present) > 1:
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
    columns = [name for name in present if name != label]
    require(columns, f"{path} has no column besides the label.")
    return columns


def typed(
    parts: dict[str, pd.DataFrame],
    names: list[str],
    label: str | None,
    options: Options,
    chosen: bool,
) -> Table:
    (path, first), notes = next(iter(parts.items())), list[str]()
    index = pd.concat({file: pd.Series(0, part.index) for file, part in parts.items()}).index
    plain = isinstance(options.kinds, str)
    if isinstance(options.kinds, str):
        kinds = dict.fromkeys(names, options.kinds)
    else:
        kinds = {named(Path(path), k, [*first.columns]): v for k, v in options.kinds.items()}

    def column(name: str) -> Column:
        cells = pd.concat([part[name] for part in parts.values()], ignore_index=True)
        return Column(cells.set_axis(index), first.attrs.get("decimal"), notes.append)

    schema: Schema = []
    values, dropped = np.empty((len(index), len(names)), order="F"), []
    for name in names:
        own = column(name)
        if kinds.get(name) != "ignore" and (found := own.read(kinds.get(name), chosen)) is not None:
            values[:, len(schema)] = found
            schema.append(own.schema)
        elif name not in kinds:
            dropped.append(name)
    if dropped:
        notes.append(f"Left out as identifiers or free text (see data.kinds): {dropped!r:.300}")
    require(schema, " ".join([f"{path} has no column to model.", *notes]))
    labels, classes = column(label).classes(merge=not plain) if label else (None, [])
    for text in notes:
        note(f"{Path(path).name}: {text}")
    x = torch.from_numpy(np.ascontiguousarray(values[:, : len(schema)]))
    return Table(Points(x, None if labels is None else torch.from_numpy(labels)), classes, schema)


def encode_labels(labels: Any) -> tuple[torch.Tensor | None, list[str]]:
    if labels is None:
        return None, []
    found = pd.Categorical(labels)
    require(
        len(found.categories) <= MAX_CATEGORIES,
        f"The label has over {MAX_CATEGORIES:,} values. Choose a column of classes as data.label.",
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
    require(
        values.ndim == 4 or min(values.shape[1:]) > 4,
        f"{path} has shape {values.shape}, which looks like series: use data=array.",
    )
    if values.ndim == 3:
        values = values[:, None]
    elif values.shape[1] not in (1, 3) and values.shape[3] in (1, 3, 4):
        values = values.transpose(0, 3, 1, 2)
    require(
        values.shape[1] in (1, 3, 4),
        f"Images have 1, 3 or 4 channels. For the other values in {path}, use data=array.",
    )
    low, high = float(values.min()), float(values.max())
    if raw and values.dtype.kind == "f" and low < 0:
        pixels = np.array(values, np.float32, order="C")
    elif low >= 0 and 1 < high <= 255 and (values.dtype.kind in "ui" or high >= 2):
        pixels = np.array(values, np.uint8, order="C")
        if not np.array_equal(pixels, values):
            pixels = np.array(values, np.float32, order="C") / 127.5 - 1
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
