"""The data that `rectiflow.train` is given, as overrides.

What is in memory is written once to the cache, and read from there as any file is. So worker
processes, `resume` and `evaluate` find it, and the run folder holds no copy.
"""

import io
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from os import PathLike
from pathlib import Path
from pickle import PicklingError
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from numpy.typing import NDArray
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    TensorDataset,
)

from rectiflow.config.catalogue import choices
from rectiflow.config.composition import IMAGE_PARTS
from rectiflow.data.frames import Options, open_arrays
from rectiflow.data.loaders import points_of, unpack
from rectiflow.data.module import FlowData
from rectiflow.data.points import Points
from rectiflow.data.reading import readable
from rectiflow.data.streams import as_points, collated
from rectiflow.errors import Refused, require
from rectiflow.files import cache_folder, replacing, write
from rectiflow.flows.randomness import seeded
from rectiflow.flows.spec import as_tensor
from rectiflow.flows.tables import Schema, to_frame
from rectiflow.limits import memory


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
        kind = "folder" if path.is_dir() else "array" if holds_arrays(path) else "table"
        return [f"{end}={kind}", f"{end}.path={path}"]
    if isinstance(data, pd.DataFrame | pd.Series):
        return [f"{end}=table", f"{end}.path={as_parquet(pd.DataFrame(data))}"]
    if isinstance(data, LightningDataModule):
        data.prepare_data()
        data.setup("fit")
    if isinstance(data, FlowData):
        known = data.dataset
        return of_points(end, known.train, known.held_out, known.classes, known.schema)
    if isinstance(data, LightningDataModule):
        own = type(data).val_dataloader is not LightningDataModule.val_dataloader
        return of_loaders(end, data.train_dataloader(), data.val_dataloader() if own else None)
    if isinstance(data, Dataset | DataLoader):
        return of_loaders(end, DataLoader(data, 256) if isinstance(data, Dataset) else data)
    x = as_tensor(data).detach().cpu()
    x = x.float() if x.dtype == torch.bfloat16 else x
    return of_points(end, Points(x[:, None] if x.ndim == 1 else x))


def holds_arrays(path: Path) -> bool:
    """As in memory, only bytes are taken for images."""
    with suppress(Refused), readable(path):  # Reading it in earnest then says what is wrong.
        if path.suffix.lower() in (".npy", ".npz"):
            values = open_arrays(path, Options())[0]
            return bool(values.ndim > 2 and values.dtype != np.uint8)
    return False


def of_loaders(end: str, train: Any, held_out: Any = None) -> list[str]:
    loaders = {"dataset": train} | ({} if held_out is None else {"held_out": held_out})
    if end == "source" or not all(map(streams, loaders.values())):
        return of_points(end, read(train), None if held_out is None else read(held_out))
    found = ["data=dataset", f"data.workers={train.num_workers or 2}"]
    for key, loader in loaders.items():
        file = str(pickled(DataLoader(loader.dataset, collate_fn=loader.collate_fn)))
        escaped = file.replace("'", r"\'")
        found.append(f"data.{key}={{_target_:rectiflow.data.streamed.unpickle,file:'{escaped}'}}")
    with seeded("first item"):
        items = train.dataset
        first = [*islice(items, 1)] if isinstance(items, IterableDataset) else [items[0]]
    require(first, "The Dataset is empty.")
    return found + network_parts(as_points(collated(first, train.collate_fn)))


def streams(loader: Any) -> bool:
    """Whether reading its Dataset is all that it does. A sampler's choice of rows must be kept."""
    if not isinstance(loader, DataLoader) or loader.batch_size is None:
        return False
    if isinstance(loader.dataset, IterableDataset):
        return True
    whole = type(loader.sampler) in (RandomSampler, SequentialSampler)
    return whole and not isinstance(loader.dataset, TensorDataset)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A memory-mapped array goes as its place in its file, and not as its content."""
        whole = value
        while isinstance(whole, np.ndarray) and isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole, np.memmap) and whole.filename and whole.mode != "c":
            offset = whole.offset + value.ctypes.data - whole.ctypes.data
            return remapped, (str(whole.filename), offset, value.shape, value.dtype, value.strides)
        return super().reducer_override(value)


def remapped(file: str, offset: int, shape: Any, dtype: Any, strides: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, np.memmap(file, mode="c"), offset, strides)


def pickled(loader: DataLoader[Any]) -> Path:
    try:
        Pickler(buffer := io.BytesIO()).dump(loader)
    except (TypeError, PicklingError) as error:
        raise Refused(
            f"The Dataset cannot be stored for workers and resume ({error}). Have it open its files"
            " in __getitem__ or __iter__, and not in __init__."
        ) from error
    file = private_file(sha256(buffer.getbuffer()), "dataset.pkl")
    write(file, buffer.getvalue())
    return file


def read(loader: Any) -> Points:
    def checked(batch: Any) -> Any:
        rows = unpack(batch)
        plain = rows.x0 is None and {*rows.condition} <= {"label"}
        require(
            plain, "A run takes x and a label. For other tensors, use FlowMatching in a Trainer."
        )
        return rows

    limit = memory() // 32
    with seeded("loader"):
        points = points_of(map(checked, loader), limit)
    require(
        points.values.numel() < limit,
        f"The data has over {limit:,} values. To stream it, pass a Dataset of your own class.",
    )
    return points


def of_points(
    end: str,
    train: Points,
    held_out: Points | None = None,
    classes: list[str] | None = None,
    schema: Schema | None = None,
) -> list[str]:
    labelled, shape = train.labels is not None and end == "data", train.values.shape[1:]
    images = train.codec.images
    found = [f"{end}={'table' if images or len(shape) == 1 else 'array'}"]
    for key, points in [("path", train), ("test", held_out)]:
        if points is not None:
            arrays = {"x": points.values.numpy()}
            if labelled and points.labels is not None:
                arrays["label"] = (
                    np.array(classes)[points.labels] if classes else points.labels.numpy()
                )
            if schema:
                file = as_parquet(to_frame(arrays.pop("x"), schema).assign(**arrays))
            else:
                file = cached("array.npz", **arrays)
            found.append(f"{end}.{key}={file}")
    found += ["data.label=label", "conditional=false"] if labelled else []
    return found + (network_parts(train) if end == "data" else [])


def network_parts(points: Points) -> list[str]:
    if points.codec.images:
        return IMAGE_PARTS
    return ["recipe=arrays", "network=unet"] if 3 <= points.values.ndim <= 5 else []


def as_parquet(frame: pd.DataFrame) -> Path:
    """Which keeps each column's type. Columns of mixed objects go as text."""
    frame = frame.set_axis([*map(str, frame.columns)], axis=1)
    require(
        frame.columns.is_unique and frame.size,
        "The DataFrame needs rows, and columns with distinct names.",
    )
    mixed = {name: "string" for name in frame if frame[name].dtype == object}
    # Parquet forgets that numbers were categories.
    coded = {name: "string" for name in frame if frame[name].dtype == "category"}
    content = (
        frame.astype(mixed | coded).astype(dict.fromkeys(coded, "category")).to_parquet(index=False)
    )
    write(file := private_file(sha256(content), "DataFrame.parquet"), content)
    return file


def cached(name: str, **arrays: Any) -> Path:
    digest = sha256()
    for key, array in arrays.items():
        digest.update(repr((key, array.dtype, array.shape)).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    if not (file := private_file(digest, name)).exists():
        with replacing(file) as out:
            np.savez(out, **arrays)
    return file


def private_file(digest: Any, name: str) -> Path:
    folder = cache_folder() / "data" / str(digest.hexdigest()[:16])
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder / name
