"""Straightness, transport cost and path energy."""

import torch
from torch import Generator, Tensor

from rectiflow.errors import require_count
from rectiflow.flows import Midpoint, Need, straightness
from rectiflow.flows.conditions import Condition
from rectiflow.metrics.wasserstein import wasserstein
from rectiflow.training.callbacks.probe import Costs, Evaluation, Probe, Score
from rectiflow.training.callbacks.quality import MAX_W2_POINTS, real_points


class Straightness(Probe):
    """How far the trajectories are from straight lines at constant speed, along `steps` steps.

    For points, also the normalised path energy |PE − W2²| / W2², with W2 from source to data.
    """

    def __init__(self, samples: int = 2048, quick: int = 0, steps: int = 50) -> None:
        super().__init__(samples, quick)
        require_count("callbacks.straightness.steps", steps, 2, 10**6)
        self.steps = steps
        self.optimal_cost: dict[int, float] = {}

    def cost(self, costs: Costs) -> float:
        return 2 * self.steps * costs.network

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, held_out = evaluation.flow, evaluation.data.held_out
        if not flow.traits.facts >= {Need.VELOCITY, Need.FLAT}:
            return {}
        with_npe = (
            evaluation.final and len(flow.shape) == 1 and n <= min(len(held_out), MAX_W2_POINTS)
        )

        def follow(x0: Tensor, condition: Condition, _: Generator) -> tuple[Tensor, Tensor]:
            sums = torch.stack(straightness(flow.field(condition), x0, self.steps)).sum(1)
            return sums.cpu(), x0[: len(x0) if with_npe else 0].cpu()

        sums, starts = zip(*evaluation.over_chunks("straightness", n, follow), strict=True)
        bend, cost, energy = (torch.stack(sums).sum(0) / n).tolist()
        values = {
            "straightness": bend,
            "relative_straightness": bend / max(cost, 1e-30),
            "transport_cost": cost,
            "path_energy": energy,
        }
        if with_npe:
            if n not in self.optimal_cost:
                self.optimal_cost[n] = (
                    wasserstein(torch.cat(starts), real_points(evaluation, n)) ** 2
                )
            values["npe"] = abs(energy / max(self.optimal_cost[n], 1e-30) - 1)
        source = evaluation.source
        origin = source.held_out.fingerprint if source else "normal"
        protocol = evaluation.protocol(n, Midpoint(self.steps), source=origin)
        return {name: Score(value, protocol) for name, value in values.items()}
