"""The user's images, decoded once into a memory-mapped cache."""

import os
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from unicodedata import normalize

import numpy as np
import torch
from filelock import FileLock

from rectiflow.data.arrays import mapped, write_header
from rectiflow.data.images import decode, find_images
from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, Points, hold_out
from rectiflow.errors import require, require_count
from rectiflow.files import cache_folder, replacing
from rectiflow.progress import progress

TRAIN_FOLDERS = {"train", "training"}
HELD_OUT_FOLDERS = {"test", "testing", "val", "valid", "validation"}
MAX_SIZE = 1024


def split_names(names: list[str]) -> tuple[list[str], int, list[str]]:
    """The files with the held-out ones last, where those begin, and each file's class or ""."""
    tops = {name: name.split("/")[0].lower() for name in names}
    depth = int(bool(TRAIN_FOLDERS & {*tops.values()}))
    for top in HELD_OUT_FOLDERS & {*tops.values()}:
        require(depth, f"The folder {top} has no train folder beside it. Rename one or the other.")
    train, held_out = names, []
    if depth:
        train = [name for name in names if tops[name] in TRAIN_FOLDERS]
        held_out = [name for name in names if tops[name] in HELD_OUT_FOLDERS]
        for name in sorted(set(names) - {*train, *held_out}):
            require(
                "/" not in name,
                f"The folder {name.split('/')[0]} lies beside train, but is not test or val. Move"
                " it, or point data.path at the train folder.",
            )
    ordered, cut = np.array(train + held_out, dtype=object), len(train)
    if not held_out:
        cut = hold_out(ordered)
    classes = [name.split("/")[depth] if name.count("/") > depth else "" for name in ordered]
    # macOS stores accents decomposed, and a keyboard types them composed.
    return [*ordered], cut, [normalize("NFC", name) for name in classes]


class Folder(FlowData):
    """PNG, JPEG and WebP files, in optional train and test folders, in optional class folders."""

    def __init__(self, path: str, size: int = 32, channels: int = 3, flip: bool = False) -> None:
        super().__init__()
        require_count("data.size", size)
        require(size <= MAX_SIZE, f"data.size is at most {MAX_SIZE} pixels, not {size}.")
        require(channels in (1, 3), "data.channels is 1 for grey or 3 for colour.")
        self.path, self.shape, self.flip = Path(path).resolve(), (channels, size, size), flip

    def load(self) -> Dataset:
        names, cut, folders = split_names(find_images(self.path))
        points, classes = Points(self.cached(names)), []
        # Loose images beside class folders have no label, so then none is offered.
        if all(folders):
            classes = sorted(set(folders))
            index = {name: i for i, name in enumerate(classes)}
            points.labels = torch.tensor([index[name] for name in folders])
        return Dataset(points[:cut], points[cut:], classes)

    def cached(self, names: list[str]) -> torch.Tensor:
        files = [f"{self.path}/{name}" for name in names]
        states = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
        place, content = (
            sha256(repr(key).encode()).hexdigest()[:16]
            for key in [(self.path, self.shape), (names, states)]
        )
        cache = cache_folder() / "images" / place / f"{content}.npy"
        cache.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache.parent.with_suffix(".lock")):
            if not cache.exists():
                for stale in cache.parent.iterdir():
                    stale.unlink()
                self.decode_all(files, cache)
            return mapped(cache)

    def decode_all(self, files: list[str], cache: Path) -> None:
        def decode_group(group: list[str]) -> bytes:
            return b"".join(decode(file, *self.shape).tobytes() for file in group)

        # Pillow frees the interpreter while it decodes, which only pays on larger files.
        workers = torch.get_num_threads() if os.path.getsize(files[0]) > 10_000 else 1
        groups = [files[i : i + 16] for i in range(0, len(files), 16)]
        bar = progress("decoding", len(files), unit="image")
        with replacing(cache) as file, ThreadPoolExecutor(workers) as pool, bar:
            write_header(file, np.uint8, (len(files), *self.shape))
            for group, pixels in zip(groups, pool.map(decode_group, groups), strict=True):
                file.write(pixels)
                bar.update(len(group))
