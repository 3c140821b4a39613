"""Writing a stream of samples as PNG, NPY, CSV or a folder of images."""

import csv
import io
import math
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rectiflow.data.npy import write_rows
from rectiflow.data.points import to_bytes
from rectiflow.errors import Refused, require
from rectiflow.files import replacing, write
from rectiflow.flows import DataSpec
from rectiflow.limits import require_disk
from rectiflow.reports.array_pictures import array_picture
from rectiflow.reports.pictures import image_grid, scatter
from rectiflow.reports.text import spreadsheet_text

MAX_PICTURED = {"images": 4096, "points": 1_000_000}


class Chunk(NamedTuple):
    values: Tensor
    labels: list[str] | None


def as_text(cells: Any, column: dict[str, Any]) -> list[Any]:
    """A column of a DataFrame as the user's own file had it."""
    if column.get("kind") == "category":
        cells = cells.map(lambda name: spreadsheet_text(str(name)), na_action="ignore")
    elif column.get("kind") == "date":
        cells = (
            cells.dt.strftime(column["format"]) if "format" in column else cells.astype("string")
        )
    if "missing" in column:
        cells = cells.astype(object).where(cells.notna(), column["missing"])
    return cells.tolist()  # type: ignore[no-any-return]


def image_file(image: Tensor, white: float | None) -> tuple[str, bytes]:
    """The suffix and content of a file at the depth of the user's own, from (C, H, W)."""
    if not white:
        return ".png", image_grid(to_bytes(image[None]).numpy())
    import imagecodecs

    levels = ((image.double() + 1) / 2 * white).movedim(0, -1).squeeze(2).contiguous().numpy()
    if 1 < white < 2**16:
        return ".png", bytes(imagecodecs.png_encode(levels.round().astype("uint16")))
    levels = levels.astype("float32") if white == 1 else levels.round().astype("uint32")
    return ".tif", bytes(imagecodecs.tiff_encode(levels))


def exporter(
    out: Path, n: int, spec: DataSpec, names: list[str] | None
) -> Callable[[Iterable[Chunk]], None]:
    """The writer that suits `out`. A bad choice is refused here, before any sampling."""
    shape, columns, label = spec.value_shape, spec.columns, spec.label or "label"
    images, suffix = spec.codec.images, out.suffix.lower()
    size = {".csv": 18, ".npy": 8 if columns else 4}.get(suffix, 2 if spec.codec.white else 1)
    size *= math.prod(shape)
    require_disk(f"{n:,} samples", n * size, out, "Lower n, or put them elsewhere.")

    def npy(chunks: Iterable[Chunk]) -> None:
        write_rows(out, (chunk.values.numpy() for chunk in chunks), n)

    def table(chunks: Iterable[Chunk]) -> None:
        with replacing(out) as file:
            for i, (values, labels) in enumerate(chunks):
                frame, schema = spec.frame(values), spec.schema or [{}] * shape[0]
                cells = [as_text(frame.iloc[:, j], column) for j, column in enumerate(schema)]
                names = [
                    *(columns or (f"x{j}" for j in range(shape[0]))),
                    *([label] if labels else []),
                ]
                text = io.StringIO()
                writer = csv.writer(text, lineterminator="\n")
                writer.writerows([map(spreadsheet_text, names)] if i == 0 else [])
                writer.writerows(
                    zip(*cells, *([map(spreadsheet_text, labels)] if labels else []), strict=True)
                )
                file.write(text.getvalue().encode())

    def picture(chunks: Iterable[Chunk]) -> None:
        values = torch.cat([chunk.values for chunk in chunks])
        if images:
            return write(out, image_grid(to_bytes(values).numpy()))
        write(out, (scatter if len(shape) == 1 else array_picture)(values.numpy()))

    def folder(chunks: Iterable[Chunk]) -> None:
        # The whole name is kept, so that a.jpg and a.png cannot meet.
        stems = iter(names) if names else (f"{i:06d}" for i in count())
        for chunk in chunks:
            for image, name in zip(chunk.values, stems, strict=False):
                ending, content = image_file(image, spec.codec.white)
                file = out / (name if name.lower().endswith(ending) else name + ending)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)

    if suffix == ".npy":
        return npy
    if suffix == ".png":
        limit = MAX_PICTURED["images" if images else "points"]
        require(n <= limit, f"One PNG holds at most {limit:,} samples: use out=FILE.npy.")
        return picture
    if suffix == ".csv" and len(shape) == 1:
        return table
    if not suffix and images:
        require(
            not (out.exists() and any(out.iterdir())), f"{out} is not empty: name a new folder."
        )
        return folder
    raise Refused(
        "out= must be a .png or .npy file; for rows, also a .csv file; for images, also a folder."
    )
