"""Pictures of samples and trajectories."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from rectiflow.data.points import to_bytes
from rectiflow.flows import Euler, Midpoint
from rectiflow.flows.conditions import rows_of
from rectiflow.flows.sources import chunk_size
from rectiflow.reports.array_pictures import array_picture
from rectiflow.reports.pictures import image_grid, scatter
from rectiflow.training.callbacks.probe import Evaluation, Score
from rectiflow.training.callbacks.quality import Quality, real_points


class Pictures(Quality):
    """Every round starts from the same source points, so its pictures compare with the others'.

    Reports get shared, so the user's own rows and images appear only with `records`. Without it,
    rows are drawn as contours, and trajectories that start from them are left out.
    """

    def __init__(
        self,
        samples: int = 2048,
        quick: int = 0,
        steps: Sequence[int] = (1, 2, 4),
        records: bool = False,
    ) -> None:
        super().__init__(samples, quick, steps)
        self.records = records

    def lower(self, keys: Collection[str]) -> None:
        self.steps = () if self.samples <= self.least else self.steps
        super().lower(keys)

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        if not (evaluation.world.leads and evaluation.folder and evaluation.flow.traits.flat):
            return {}
        flow, images = evaluation.flow, evaluation.data.images
        arrays, source = len(flow.shape) > 1 and not images, evaluation.source
        origin = evaluation.data if flow.examples else source
        if (images or arrays) and origin and not (self.records or origin.public):
            return {}  # Samples are then likenesses of the user's own records.
        n = min(n, 64 if images else 4 if arrays else chunk_size(flow.shape))
        x0, condition, generator = flow.start(evaluation.name, 0, n)
        if "label" in condition and images:
            condition["label"] = torch.arange(n, device=x0.device) * len(flow.data.classes) // n

        def values(z: Tensor) -> Tensor:
            return flow.data.decode(z.cpu())

        def over_data(x: Tensor, paths: Any = None) -> bytes:
            train = evaluation.data.train
            real = values(real_points(evaluation, min(n, len(train)), train))
            return scatter(x.numpy(), real.numpy(), paths, self.records or evaluation.data.public)

        for name, sampler in evaluation.samplers(self.steps if evaluation.final else ()).items():
            x1 = values(flow.solve(x0, condition, generator, sampler)[0])
            png = grid(x1) if images else array_picture(x1.numpy()) if arrays else over_data(x1)
            evaluation.save_picture(f"samples_{name}", png)
        if (
            flow.data.times
            or arrays
            or (images and n < 8)
            or not evaluation.final
            or not (self.records or source is None or source.public)
        ):
            return {}

        few, k = slice(n // 8 if images else 192), flow.traits.distilled_steps
        solver = Euler(k) if k else Midpoint(7 if images else 24)
        states = solver.trajectory(flow.field(rows_of(condition, few)), x0[few])
        paths = torch.stack([*map(values, states)])
        if images:
            png = grid(paths.transpose(0, 1).flatten(0, 1), len(paths))
        else:
            png = over_data(paths[-1], paths.numpy())
        evaluation.save_picture("trajectories", png)
        return {}


def grid(images: Tensor, columns: int | None = None) -> bytes:
    return image_grid(to_bytes(images).numpy(), columns)
