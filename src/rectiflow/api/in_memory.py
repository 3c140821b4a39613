"""The data that `rectiflow.train` is given, as overrides.

What is in memory is written once to the cache, and read from there as any file is. So worker
processes, `resume` and `evaluate` find it, and the run folder holds no copy.
"""

from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from rectiflow.config.catalogue import choices
from rectiflow.data.loaders import points_of, unpack
from rectiflow.data.module import FlowData
from rectiflow.data.points import Points
from rectiflow.errors import require
from rectiflow.files import cache_folder, replacing
from rectiflow.flows.spec import as_tensor
from rectiflow.limits import memory

CONVOLUTIONAL = ["recipe=small_images", "network=unet", "optimizer=muon"]


def overrides_for(end: str, data: Any) -> list[str]:
    """`end` is "data" or "source"."""
    if data is None:
        return []
    if isinstance(data, str | PathLike):
        path = Path(data).expanduser()
        if isinstance(data, str) and data in choices(end):
            return [f"{end}={data}"]
        require(
            path.exists(), f"{data} is no file or folder, nor one of {', '.join(choices(end))}."
        )
        return [f"{end}={'folder' if path.is_dir() else 'table'}", f"{end}.path={path}"]
    if isinstance(data, pd.DataFrame | pd.Series):
        return [
            f"{end}=table",
            f"{end}.path={cached('DataFrame.npz', x=records(pd.DataFrame(data)))}",
        ]
    if isinstance(data, LightningDataModule):
        data.prepare_data()
        data.setup("fit")
    if isinstance(data, FlowData):
        known = data.dataset
        return of_points(end, known.train, known.held_out, known.classes, known.columns)
    if isinstance(data, LightningDataModule):
        own = type(data).val_dataloader is not LightningDataModule.val_dataloader
        return of_points(
            end, read(data.train_dataloader()), read(data.val_dataloader()) if own else None
        )
    if isinstance(data, Dataset | DataLoader):
        return of_points(end, read(DataLoader(data, 256) if isinstance(data, Dataset) else data))
    x = as_tensor(data).detach().cpu()
    x = x.float() if x.dtype == torch.bfloat16 else x
    return of_points(end, Points(x[:, None] if x.ndim == 1 else x))


def read(loader: Any) -> Points:
    def checked(batch: Any) -> Any:
        rows = unpack(batch)
        plain = rows.x0 is None and {*rows.condition} <= {"label"}
        require(
            plain, "A run takes x and a label. For other tensors, use FlowMatching in a Trainer."
        )
        return rows

    limit = memory() // 32
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        points = points_of(map(checked, loader), limit)
    require(points.values.numel() < limit, f"The data has over {limit:,} values, too many to hold.")
    return points


def of_points(
    end: str,
    train: Points,
    held_out: Points | None = None,
    classes: list[str] | None = None,
    columns: list[str] | None = None,
) -> list[str]:
    labelled, shape = train.labels is not None and end == "data", train.values.shape[1:]
    images = train.codec.images
    found = [f"{end}={'table' if images or len(shape) == 1 else 'array'}"]
    for key, points in [("path", train), ("test", held_out)]:
        if points is not None:
            x = points.values.numpy()
            arrays = {"x": records(pd.DataFrame(x, columns=columns)) if columns else x}
            if labelled and points.labels is not None:
                arrays["label"] = (
                    np.array(classes)[points.labels] if classes else points.labels.numpy()
                )
            found.append(f"{end}.{key}={cached('array.npz', **arrays)}")
    found += ["data.label=label", "conditional=false"] if labelled else []
    if end == "data" and len(shape) == 3:
        found += [*CONVOLUTIONAL, *(["features=dinov2"] if images else [])]
    return found


def records(frame: pd.DataFrame) -> NDArray[Any]:
    """Numbers as they are, and all else as text, for the table's reader to judge."""
    names = [*map(str, frame.columns)]
    require(len({*names}) == len(names) > 0, "The DataFrame needs columns with distinct names.")
    arrays = [
        np.asarray(column)
        if np.asarray(column).dtype.kind in "fiub"
        else np.array(["" if pd.isna(value) else str(value) for value in column])
        for _, column in frame.items()
    ]
    return np.rec.fromarrays(
        arrays, dtype=[(n, a.dtype) for n, a in zip(names, arrays, strict=True)]
    )


def cached(name: str, **arrays: Any) -> Path:
    digest = sha256()
    for key, array in arrays.items():
        digest.update(repr((key, array.dtype, array.shape)).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    file = cache_folder() / "data" / digest.hexdigest()[:16] / name
    if not file.exists():
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(file) as out:
            np.savez(out, **arrays)
    return file
