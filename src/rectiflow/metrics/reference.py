"""Real images in an extractor's features, cached by the content of both."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from rectiflow.data.npy import mapped, write_rows
from rectiflow.data.points import Dataset, Points, to_bytes
from rectiflow.files import cache_folder, reading, write
from rectiflow.flows.precision import float64_device
from rectiflow.metrics.features import Features
from rectiflow.metrics.frechet import Gaussian, Moments, factorise, frechet_distance
from rectiflow.metrics.neighbours import covered, kernel_distance, nearest

CHUNK = 128
# KID, precision and recall compare all pairs of at most this many vectors.
MAX_VECTORS = 5000
MAX_NEAREST = 1000

Map = Callable[[str, Callable[[int], Tensor], Sequence[int]], Iterator[Tensor]]


class Summary(NamedTuple):
    """A stream of features, reduced to its moments and its first vectors."""

    mean: Tensor
    covariance: Tensor
    vectors: Tensor


def summarise(chunks: Iterable[Tensor]) -> Summary:
    moments, kept = None, []
    for chunk in chunks:
        moments = Moments(chunk.shape[1]) if moments is None else moments
        if moments.count < MAX_VECTORS:
            kept.append(chunk)
        moments.update(chunk)
    assert moments is not None
    return Summary(*moments.compute(), torch.cat(kept)[:MAX_VECTORS])


class Reference:
    """Samples are scored against up to `limit` training images; held-out images give the floor."""

    train: Tensor
    held_out: Tensor
    gaussian: Gaussian

    def __init__(self, features: Features, data: Dataset, limit: int, device: torch.device) -> None:
        self.features, self.data, self.device = features, data, device
        self.extractor = features.fingerprint()
        self.rows = data.train.spread_over(limit)

    def embed(self, images: Tensor) -> Tensor:
        """Real and generated images take the same way: clamped and rounded to 8 bits."""
        features: Tensor = self.features(to_bytes(images.to(self.device)))
        return features.cpu()

    def prepare(
        self,
        floor_count: int,
        share_out: Map,
        gather: Callable[[bool], list[bool]],
        writes: bool = True,
    ) -> None:
        """Fill the cache, sharing the work among the processes. One on each machine `writes`."""

        def cached(points: Points, rows: Tensor) -> Path:
            key = repr((points.fingerprint, len(rows), self.extractor)).encode()
            file = cache_folder() / "features" / f"{sha256(key).hexdigest()[:24]}.npy"
            if not all(gather(file.exists())):  # Machines may each have their own cache.
                chunks = share_out(
                    "real features",
                    lambda first: self.embed(points.read(rows[first : first + CHUNK])),
                    range(0, len(rows), CHUNK),
                )
                if writes:
                    write_rows(file, (chunk.numpy() for chunk in chunks), len(rows))
                deque(chunks, 0)
                gather(True)
            return file

        held_out = self.data.held_out
        floor = cached(held_out, held_out.spread_over(floor_count))
        file = cached(self.data.train, self.rows)
        with reading(file.parent):
            self.held_out, self.train = mapped(floor), mapped(file)
            statistics = file.with_suffix(".safetensors")
            if writes and not statistics.exists():
                mean, factor = factorise(*summarise(self.train.split(CHUNK))[:2])
                write(statistics, save({"mean": mean, "factor": factor.contiguous()}))
            gather(True)
            self.gaussian = Gaussian(**load_file(statistics))

    def scores(self, samples: Summary) -> dict[str, float]:
        x, suffix = samples.vectors.to(float64_device(self.device)), self.features.suffix
        real = self.train[: len(x)].to(x.device)
        return {
            self.features.metric: frechet_distance(samples.mean, samples.covariance, self.gaussian),
            f"kid{suffix}": kernel_distance(x, real),
            f"precision{suffix}": covered(x, real),
            f"recall{suffix}": covered(real, x),
            f"nearest{suffix}": float(nearest(x[:MAX_NEAREST], self.train)[0].median()),
        }

    def nearest_images(self, images: Tensor) -> Tensor:
        """The training image closest to each image."""
        return self.data.train.read(self.rows[nearest(self.embed(images), self.train)[1]])
