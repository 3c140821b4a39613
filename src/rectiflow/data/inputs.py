"""Rows or images that the user asks a trained flow to carry."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rectiflow.data.images import SUFFIXES, decode, find_images
from rectiflow.errors import require


@dataclass
class Inputs:
    count: int
    # (first, last) -> values in the user's units, and their class names if the file has them.
    rows: Callable[[int, int], tuple[Tensor, list[str] | None]]
    files: list[str] | None = None

    def __len__(self) -> int:
        return self.count


def read_inputs(
    path: Path, shape: list[int], columns: list[str], options: dict[str, Any]
) -> Inputs:
    require(path.exists(), f"{path} does not exist. Check input=.")
    if path.is_dir() or path.suffix.lower() in SUFFIXES:
        require(len(shape) == 3, "This flow carries rows and not images: give a table as input.")
        folder, names = (path, find_images(path)) if path.is_dir() else (path.parent, [path.name])

        def images(first: int, last: int) -> tuple[Tensor, None]:
            pixels = np.stack([decode(folder / name, *shape) for name in names[first:last]])
            return torch.from_numpy(pixels) / 127.5 - 1, None

        return Inputs(len(names), images, names)

    from rectiflow.data.tables import Options, read_table

    table = read_table(path, Options(**options), expected=columns, raw_images=True)
    require(
        [*table.points.values.shape[1:]] == shape,
        f"{path} has rows of shape {[*table.points.values.shape[1:]]}; the flow takes {shape}.",
    )

    def rows(first: int, last: int) -> tuple[Tensor, list[str] | None]:
        part = table.points[first:last]
        names = None if part.labels is None else [table.classes[i] for i in part.labels.tolist()]
        return table.units.decode(part.take(torch.arange(len(part)))), names

    return Inputs(len(table.points), rows)
