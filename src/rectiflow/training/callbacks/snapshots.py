"""How near a flow brings one snapshot to the next, and to one that training never saw."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from rectiflow.data.snapshots import Snapshots
from rectiflow.errors import require
from rectiflow.flows import Midpoint
from rectiflow.flows.assignment import optimal_assignment
from rectiflow.flows.randomness import stream
from rectiflow.flows.threads import side_by_side
from rectiflow.metrics.wasserstein import earth_movers
from rectiflow.reports.pictures import over_snapshots
from rectiflow.training.callbacks.probe import Evaluation, Probe, Score
from rectiflow.training.callbacks.quality import MAX_W2_POINTS


def some(x: Tensor, n: int, key: int = 0) -> Tensor:
    return x[torch.randperm(len(x), generator=stream("snapshot", key))[:n]]


class SnapshotScores(Probe):
    """Exact W1 in the user's units, between clouds of up to `samples` points."""

    def __init__(self, samples: int = 2048, quick: int = 0, records: bool = False) -> None:
        super().__init__(samples, quick)
        require(
            max(samples, quick) <= MAX_W2_POINTS, f"W1 takes at most {MAX_W2_POINTS:,} samples."
        )
        self.records = records

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, data = evaluation.flow, evaluation.data
        if not isinstance(data, Snapshots):
            return {}

        def carried(x: Tensor, start: float, end: float) -> Tensor:
            return flow.transport(x, start=start, end=end).cpu()

        held_out, moved, real = {time: both[1] for time, both in data.values.items()}, [], []
        for start, end in pairwise(held_out):
            k = min(n, len(held_out[start]), len(held_out[end]))
            target = some(held_out[end], k)
            moved.append(earth_movers(carried(some(held_out[start], k), start, end), target))
            real.append(earth_movers(some(data.values[end][0], k), target))
        means = {"w1": sum(moved) / len(moved), "w1_floor": sum(real) / len(real)}
        protocol = evaluation.protocol(n, flow.sampler)
        scores = {name: Score(value, protocol) for name, value in means.items()}
        if evaluation.world.leads and evaluation.folder:
            evaluation.save_picture("snapshots", self.picture(evaluation, data))
        if not data.left_out:
            return scores

        time, truth = data.left_out
        start, end = max(t for t in held_out if t < time), min(t for t in held_out if t > time)
        before, after = (torch.cat(data.values[t]) for t in (start, end))
        k = min(n, len(before), len(after), len(truth))
        before, after, truth = some(before, k), some(after, k), some(truth, k)
        share = (time - start) / (end - start)
        clouds = {
            "w1_left_out": carried(before, start, time),
            "w1_previous": before,
            "w1_ot_interpolant": before.lerp(after[optimal_assignment(before, after)], share),
        }
        distances = side_by_side(partial(earth_movers, truth), [*clouds.values()])
        protocol = evaluation.protocol(k, flow.sampler, left_out=time)
        return scores | {
            name: Score(d, protocol) for name, d in zip(clouds, distances, strict=True)
        }

    def picture(self, evaluation: Evaluation, data: Snapshots) -> bytes:
        """Without `records`, paths start from a Gaussian fitted to the first snapshot."""
        flow, generator = evaluation.flow, stream("paths")
        z = data.each(held_out=False)[0].draw(2048, generator)
        if not self.records:
            z = (
                z.mean(0)
                + torch.randn(128, len(z), generator=generator) @ (z - z.mean(0)) / len(z) ** 0.5
            )
        states = Midpoint(48).trajectory(flow.field(), z[:128].to(flow.device))
        paths = torch.stack([flow.data.decode(state.cpu()) for state in states]).numpy()
        clouds = {time: some(both[0], 2048).numpy() for time, both in data.values.items()}
        return over_snapshots(paths, clouds, data.columns, self.records)
