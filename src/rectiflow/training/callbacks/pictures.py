"""Pictures of samples and trajectories."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rectiflow.data.points import to_bytes
from rectiflow.flows import Euler, Midpoint
from rectiflow.flows.conditions import rows_of
from rectiflow.flows.sources import chunk_size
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

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        if not (evaluation.world.leads and evaluation.folder and evaluation.flow.traits.flat):
            return {}
        flow, images = evaluation.flow, evaluation.data.images
        if images and flow.examples and not (self.records or evaluation.data.public):
            return {}  # Samples are then likenesses of the user's own images.
        n = min(n, 64 if images else chunk_size(flow.shape))
        x0, condition, generator = flow.start(evaluation.name, 0, n)
        if "label" in condition and images:
            condition["label"] = torch.arange(n, device=x0.device) * len(flow.data.classes) // n

        def values(z: Tensor) -> Tensor:
            x = flow.data.decode(z.cpu())
            return x if images else x.flatten(1)

        real = real_points(evaluation, min(n, len(evaluation.data.train)), evaluation.data.train)
        data, shown = values(real).numpy(), self.records or evaluation.data.public
        for name, sampler in evaluation.samplers(self.steps if evaluation.final else ()).items():
            x1 = values(flow.solve(x0, condition, generator, sampler)[0])
            png = grid(x1) if images else scatter(x1.numpy(), data, records=shown)
            evaluation.save_picture(f"samples_{name}", png)
        source = evaluation.source
        if (
            flow.data.times
            or not evaluation.final
            or not (self.records or source is None or source.public)
        ):
            return {}

        few, k = slice(8 if images else 192), flow.traits.distilled_steps
        solver = Euler(k) if k else Midpoint(7 if images else 24)
        states = solver.trajectory(flow.field(rows_of(condition, few)), x0[few])
        paths = torch.stack([*map(values, states)])
        if images:
            png = grid(paths.transpose(0, 1).flatten(0, 1), len(paths))
        else:
            png = scatter(paths[-1].numpy(), data, paths.numpy(), shown)
        evaluation.save_picture("trajectories", png)
        return {}


def grid(images: Tensor, columns: int | None = None) -> bytes:
    return image_grid(to_bytes(images).numpy(), columns)
