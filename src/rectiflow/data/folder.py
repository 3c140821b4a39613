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

from rectiflow.data.images import channels_of, decode, decode_deep, find_images, opened, white_level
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
        size: int | list[int] = 32,
        channels: int | None = None,
        flip: bool = False,
        condition: str | None = None,
        bits: int | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        self.sides = size if isinstance(size, list) else [size, size]
        require(len(self.sides) == 2, "Write data.size as one number, or as [height,width].")
        for side in self.sides:
            require_count("data.size", side, most=MAX_SIZE)
        require(channels in (None, 1, 3, 4), "data.channels is 1 for grey, 3 for colour, or 4.")
        require(bits in (None, 8), "data.bits is 8, or null to keep the files' own depth.")
        self.path, self.channels, self.flip, self.bits = Path(path).resolve(), channels, flip, bits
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
        points.given, white = other.values, other.codec.white
        given = GivenImage([*other.values.shape[1:]], self.sides, white)
        return Dataset(points[:cut], points[cut:], classes, given=given)

    def paired(self, folder: Path) -> Points:
        """The folder's images in the order of these, no larger, and in colour if any is."""
        require(folder.resolve() != self.path, "data.condition names the data's own folder.")
        names, scale, colour = paired_names(find_images(folder), self.names), 0.0, False
        for name in names:
            with opened(folder / name) as image:
                width, height = image.size
                scale = max(scale, min(height / self.sides[0], width / self.sides[1], 1))
                colour |= Image.getmodebase(image.mode) != "L"
        sides = [max(round(scale * side), 1) for side in self.sides]
        return Folder(str(folder), sides, None if colour else 1).cached(names)

    def cached(self, names: list[str]) -> Points:
        files = [f"{self.path}/{name}" for name in names]
        try:
            states = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
        except FileNotFoundError as error:
            raise Refused(f"{error.filename} is a link to nothing. Mend or remove it.") from error
        place, content = (
            sha256(repr(key).encode()).hexdigest()[:16]
            for key in [(self.path, self.channels, self.sides, self.bits), (names, states)]
        )
        cache = cache_folder() / "images" / place / f"{content}.npy"
        cache.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache.parent.with_suffix(".lock")):
            level = cache.with_suffix(".json")
            if not (cache.exists() and level.exists()):
                for stale in cache.parent.iterdir():
                    stale.unlink()
                channels = self.channels or channels_of(files)
                white = white_level(files, channels)
                self.decode_all(files, (channels, *self.sides), white, cache)
                write_json(level, white)
            if white := read_json(level):
                note(f"{self.path}: in images of more than 8 bits, {white:g} is read as white.")
            with reading(cache):
                return Points(mapped(cache), codec=Pixels(white))

    def decode_all(
        self, files: list[str], shape: tuple[int, ...], white: float | None, cache: Path
    ) -> None:
        read, kind = (decode_deep, np.float32) if white and not self.bits else (decode, np.uint8)
        size = len(files) * math.prod(shape) * kind().itemsize
        advice = "Lower data.size, or set XDG_CACHE_HOME to a larger disk."
        require_disk("The decoded images", size, cache, advice)
        channels, height, width = shape

        def decode_group(group: list[str]) -> bytes:
            return b"".join(read(file, channels, height, width, white).tobytes() for file in group)

        # Pillow frees the interpreter while it decodes, which only pays on larger files.
        workers = torch.get_num_threads() if os.path.getsize(files[0]) > 10_000 else 1
        groups = [files[i : i + 16] for i in range(0, len(files), 16)]
        bar = progress("decoding", len(files), unit="image")
        with replacing(cache) as file, ThreadPoolExecutor(workers) as pool, bar:
            write_header(file, kind, (len(files), *shape))
            for group, content in zip(groups, pool.map(decode_group, groups), strict=True):
                file.write(content)
                bar.update(len(group))
