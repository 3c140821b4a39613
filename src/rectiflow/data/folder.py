"""The user's images, decoded once into a memory-mapped cache."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

from rectiflow.data.images import decode, find_images, opened, white_level
from rectiflow.data.module import FlowData
from rectiflow.data.names import paired_names, split_names
from rectiflow.data.npy import mapped, write_header
from rectiflow.data.points import Dataset, Points, for_inpainting
from rectiflow.errors import Refused, require, require_count
from rectiflow.files import cache_folder, read_json, reading, replacing, write_json
from rectiflow.flows import GivenImage, Pixels
from rectiflow.limits import require_disk
from rectiflow.progress import note, progress

MAX_SIZE = 1024


class Folder(FlowData):
    """Image files, in optional train and test folders, in optional class folders."""

    partner: Folder | None = None
    names: list[str]  # Once loaded: the files, in the order of the points.

    def __init__(
        self,
        path: str,
        size: int = 32,
        channels: int = 3,
        flip: bool = False,
        condition: str | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        require_count("data.size", size, most=MAX_SIZE)
        require(channels in (1, 3), "data.channels is 1 for grey or 3 for colour.")
        self.path, self.shape, self.flip = Path(path).resolve(), (channels, size, size), flip
        require(
            isinstance(condition, str | None), "For images, data.condition is a folder, or mask."
        )
        self.condition = condition

    def pair_with(self, data: FlowData) -> None:
        self.partner = data if isinstance(data, Folder) else None

    def load(self) -> Dataset:
        self.names, cut, folders = split_names(find_images(self.path))
        if self.partner:
            self.names, folders = paired_names(self.names, self.partner.names), [""]
            cut = len(self.partner.dataset.train)
        points, classes = self.cached(self.names), []
        # Loose images beside class folders have no label, so then none is offered.
        if all(folders):
            classes = sorted(set(folders))
            index = {name: i for i, name in enumerate(classes)}
            points.labels = torch.tensor([index[name] for name in folders])
        if self.condition in (None, "mask"):
            return for_inpainting(Dataset(points[:cut], points[cut:], classes), self.condition)
        other = self.paired(Path(str(self.condition)))
        points.given, white = other.values, getattr(other.codec, "white", None)
        given = GivenImage([*other.values.shape[1:]], [*self.shape[1:]], white)
        return Dataset(points[:cut], points[cut:], classes, given=given)

    def paired(self, folder: Path) -> Points:
        """The folder's images in the order of these, no larger, and in colour if any is."""
        require(folder.resolve() != self.path, "data.condition names the data's own folder.")
        names, sizes, channels = paired_names(find_images(folder), self.names), [1], 1
        for name in names:
            with opened(folder / name) as image:
                sizes.append(min(image.size))
                channels = max(channels, 1 if Image.getmodebase(image.mode) == "L" else 3)
        return Folder(str(folder), min(max(sizes), self.shape[1]), channels).cached(names)

    def cached(self, names: list[str]) -> Points:
        files = [f"{self.path}/{name}" for name in names]
        try:
            states = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
        except FileNotFoundError as error:
            raise Refused(f"{error.filename} is a link to nothing. Mend or remove it.") from error
        place, content = (
            sha256(repr(key).encode()).hexdigest()[:16]
            for key in [(self.path, self.shape), (names, states)]
        )
        cache = cache_folder() / "images" / place / f"{content}.npy"
        cache.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache.parent.with_suffix(".lock")):
            level = cache.with_suffix(".json")
            if not (cache.exists() and level.exists()):
                for stale in cache.parent.iterdir():
                    stale.unlink()
                advice = "Lower data.size, or set XDG_CACHE_HOME to a larger disk."
                require_disk(
                    "The decoded images", len(files) * math.prod(self.shape), cache, advice
                )
                white = white_level(files)
                self.decode_all(files, white, cache)
                write_json(level, white)
            if white := read_json(level):
                note(f"{self.path}: in images of more than 8 bits, {white:g} is read as white.")
            with reading(cache):
                return Points(mapped(cache), codec=Pixels(white))

    def decode_all(self, files: list[str], white: float | None, cache: Path) -> None:
        def decode_group(group: list[str]) -> bytes:
            return b"".join(decode(file, *self.shape, white).tobytes() for file in group)

        # Pillow frees the interpreter while it decodes, which only pays on larger files.
        workers = torch.get_num_threads() if os.path.getsize(files[0]) > 10_000 else 1
        groups = [files[i : i + 16] for i in range(0, len(files), 16)]
        bar = progress("decoding", len(files), unit="image")
        with replacing(cache) as file, ThreadPoolExecutor(workers) as pool, bar:
            write_header(file, np.uint8, (len(files), *self.shape))
            for group, pixels in zip(groups, pool.map(decode_group, groups), strict=True):
                file.write(pixels)
                bar.update(len(group))
