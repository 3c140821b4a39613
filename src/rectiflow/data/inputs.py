"""Rows or images that the user asks a trained flow to carry."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rectiflow.data.images import decode_deep, find_images, kind_of, transparent, white_level
from rectiflow.errors import require
from rectiflow.flows import DataSpec, Given, GivenColumns, GivenImage, Pixels


@dataclass
class Inputs:
    count: int
    # (first, last) -> values in the user's units, and their class names if the file has them.
    rows: Callable[[int, int], tuple[Tensor, list[str] | None]]
    files: list[str] | None = None


def read_inputs(path: Path, end: DataSpec, options: dict[str, Any]) -> Inputs:
    """`end` describes the end of the flow that they start from."""
    require(path.exists(), f"{path} does not exist. Check input=.")
    if path.is_dir() or kind_of(path):
        require(end.codec.images, "This flow carries rows and not images: give a table as input.")
        folder, names = (path, find_images(path)) if path.is_dir() else (path.parent, [path.name])
        channels, height, width = end.value_shape
        white = end.codec.white or white_level((f"{folder}/{n}" for n in names), channels)

        def images(first: int, last: int) -> tuple[Tensor, None]:
            files = (folder / name for name in names[first:last])
            pixels = [decode_deep(file, channels, height, width, white) for file in files]
            return torch.from_numpy(np.stack(pixels)), None

        return Inputs(len(names), images, names)

    from rectiflow.data.reading import Options, read_array, read_table

    if len(end.value_shape) > 1 and not end.codec.images:
        table = read_array(path, Options(**options))
    else:
        kinds = {c["name"]: "date" for c in end.schema if c["kind"] == "date"}
        table = read_table(path, Options(**options, kinds=kinds), end.columns, raw_images=True)
        for column in table.schema:
            require(
                column["kind"] != "category" and "missing" not in column,
                f"The column {column['name']!r} of {path} has text or gaps. Give numbers.",
            )
    shape = [*table.points.values.shape[1:]]
    require(
        shape == end.value_shape,
        f"{path} has rows of shape {shape}; the flow takes {end.value_shape}.",
    )

    def rows(first: int, last: int) -> tuple[Tensor, list[str] | None]:
        part = table.points[first:last]
        names = None if part.labels is None else [table.classes[i] for i in part.labels.tolist()]
        return part.read(torch.arange(len(part))), names

    return Inputs(len(table.points), rows)


def read_given(path: Path, given: Given, options: dict[str, Any]) -> Inputs:
    """Empty cells and transparent pixels are the unknown ones."""
    require(path.exists(), f"{path} does not exist. Check given=.")
    if isinstance(given, GivenImage) and (path.is_dir() or kind_of(path)):
        require(
            given.value_shape[0] < 4 or not given.partial,
            "The fourth channel is data here: give an NPY file, with NaN for unknown pixels.",
        )
        end = DataSpec(given.value_shape, given.value_shape, Pixels(given.white))
        images, folder = read_inputs(path, end, {}), path if path.is_dir() else path.parent

        def masked(first: int, last: int) -> tuple[Tensor, None]:
            x, names = images.rows(first, last)[0], (images.files or [])[first:last]
            for image, name in zip(x, names if given.partial else (), strict=False):
                image[:, transparent(folder / name, *x.shape[2:])] = torch.nan
            return x, None

        return Inputs(images.count, masked, images.files)

    from rectiflow.data.reading import given_frame, readable

    if isinstance(given, GivenColumns):
        values = given.values(given_frame(path, given.schema, options))
    else:
        with readable(path):
            values = given.values(np.load(path))
    return Inputs(len(values), lambda first, last: (values[first:last], None))
