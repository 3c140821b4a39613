"""Pictures of samples and trajectories."""

import torch
from torch import Tensor

from rectiflow.data.points import to_bytes
from rectiflow.flows import Euler, Midpoint
from rectiflow.flows.flow import chunk_size
from rectiflow.runs.pictures import image_grid, scatter
from rectiflow.training.callbacks.probe import Evaluation, Score
from rectiflow.training.callbacks.quality import Quality, real_points

TRAJECTORIES = {"points": 192, "images": 8}


class Pictures(Quality):
    """Every round starts from the same source points, so its pictures compare with the others'."""

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        if not evaluation.workspace.world.leads:
            return {}
        flow, images = evaluation.flow, len(evaluation.flow.shape) == 3
        n = min(n, 64 if images else chunk_size(flow.shape))
        x0, label, generator = flow.start(evaluation.name, 0, n)
        if label is not None and images:
            label = torch.arange(len(x0), device=x0.device) * len(flow.classes) // len(x0)
        data = None if images else flow.decode(real_points(evaluation, n)).numpy()

        for name, sampler in evaluation.samplers(self.steps if evaluation.final else ()).items():
            x1 = flow.solve(x0, label, generator, sampler)[0].cpu()
            png = grid(x1) if images else scatter(flow.decode(x1).numpy(), data)
            evaluation.save_picture(f"samples_{name}", png)
        if not evaluation.final:
            return {}

        if reference := evaluation.workspace.reference:
            pairs = torch.cat([x1[:8], reference.nearest_images(x1[:8])])
            evaluation.save_picture("nearest", grid(pairs, len(pairs) // 2))
        few = slice(TRAJECTORIES["images" if images else "points"])
        solver = Euler(flow.jumps) if flow.jumps else Midpoint(7 if images else 24)
        field = flow.field(None if label is None else label[few])
        paths = torch.stack([*solver.trajectory(field, x0[few])]).cpu()
        if images:
            png = grid(paths.transpose(0, 1).flatten(0, 1), len(paths))
        else:
            paths = flow.units.decode(paths)
            png = scatter(paths[-1].numpy(), data, paths.numpy())
        evaluation.save_picture("trajectories", png)
        return {}


def grid(images: Tensor, columns: int | None = None) -> bytes:
    return image_grid(to_bytes(images).numpy(), columns)
