"""Encoding a data set once, into a memory-mapped cache."""

import math
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any

import torch

from rectiflow.data.npy import mapped, write_rows
from rectiflow.data.points import Dataset, Points
from rectiflow.errors import require
from rectiflow.files import cache_folder, reading
from rectiflow.limits import require_disk
from rectiflow.progress import progress

CHUNK = 16


def encoded(data: Dataset, flip: bool) -> Dataset:
    """A mirrored latent is not the latent of the mirrored image, so `flip` keeps both."""
    require(not data.given, f"{type(data.train.codec).__name__} takes no data.condition.")
    return replace(
        data, train=with_codes(data.train, 1 + flip), held_out=with_codes(data.held_out, 1)
    )


def with_codes(points: Points, views: int) -> Points:
    key = repr((points.fingerprint, views, points.codec.state())).encode()
    file = cache_folder() / "latents" / f"{sha256(key).hexdigest()[:24]}.npy"

    def chunks() -> Iterator[Any]:
        with progress("encoding", len(points), unit="image") as bar:
            for rows in torch.arange(len(points)).split(CHUNK):
                x = points.read(rows)
                z = torch.stack([points.codec.encode(v) for v in (x, x.flip(-1))[:views]], 1)
                if rows[0] == 0:
                    size = 4 * len(points) * math.prod(z.shape[1:])
                    require_disk("The latents", size, file, "Set XDG_CACHE_HOME to a larger disk.")
                yield z.float().numpy()
                bar.update(len(rows))

    if not file.exists():
        write_rows(file, chunks(), len(points))
    with reading(file):
        return replace(points, codes=mapped(file))
