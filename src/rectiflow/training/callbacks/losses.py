"""Held-out loss, the error against the exact field, and likelihood."""

import math
from collections.abc import Callable
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from rectiflow.data.pairs import CoupledPairs, Pairs, StoredPairs
from rectiflow.flows import Need, Semidiscrete
from rectiflow.flows.flow import chunk_size
from rectiflow.flows.needs import SCORE
from rectiflow.flows.objectives import squared_error
from rectiflow.flows.randomness import stream
from rectiflow.training.callbacks.probe import Evaluation, Probe, Score

# (x_t, t, label, conditional target) -> what the velocity is compared with.
Truth = Callable[[Tensor, Tensor, Tensor | None, Tensor], Tensor]


def regression_error(
    evaluation: Evaluation, pairs: CoupledPairs | StoredPairs, size: int, n: int, truth: Truth
) -> float:
    """The mean squared error over n points, with evenly spaced times, whatever training used."""
    flow, chunk = evaluation.flow, chunk_size(evaluation.flow.shape)
    rows = torch.randperm(size, generator=stream(*evaluation.name, "rows"))

    def total(first: int) -> float:
        i = torch.arange(first, min(first + chunk, n))
        generator = stream(*evaluation.name, "loss", first)
        drawn = pairs.of_rows(rows[i % size], generator)
        x0, x1, label = Pairs(*(x if x is None else x.to(flow.device) for x in drawn))  # type: ignore[arg-type]
        t = ((i + 0.5) / n).to(flow.device)
        x, target = flow.model.path(x0, x1, t, generator)
        v = flow.field(label, guidance=1)(x, t)
        return float(squared_error(v, truth(x, t, label, target)).sum())

    return sum(evaluation.map("held-out loss", total, range(0, n, chunk))) / n


def problem(evaluation: Evaluation, *groups: str) -> dict[str, Any]:
    """The settings that define a regression problem. Losses compare only within one."""
    config = evaluation.workspace.run.config
    nodes = {group: OmegaConf.to_container(config[group]) for group in groups}
    return {"problem": repr(nodes), "conditional": config.conditional}


class HeldOutLoss(Probe):
    """The CFM loss on held-out data in round 1, and on held-out pairs after it."""

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        workspace, flow, run = evaluation.workspace, evaluation.flow, evaluation.workspace.run
        pairs: CoupledPairs | StoredPairs
        protocol: dict[str, Any]
        if Need.VELOCITY not in flow.facts or flow.sampling_path:
            return {}
        if evaluation.stage.number > 1:
            file = run.file("held_out_pairs.npy", evaluation.stage)
            if not file.exists():
                return {}
            pairs = StoredPairs(file, run.config.conditional)
            size, protocol = len(pairs), {"problem": "the run's own reflow pairs", "ranked": False}
        elif isinstance(workspace.coupling, Semidiscrete):
            return {}  # Its potentials exist only for the training points.
        else:
            pairs, size = workspace.coupled(held_out=True), len(workspace.data.held_out)
            protocol = problem(evaluation, "source", "path", "scheduler", "coupling")
        loss = regression_error(evaluation, pairs, size, n, lambda x, t, label, target: target)
        return {"loss": Score(loss, evaluation.protocol(n, **protocol))}


class FieldError(Probe):
    """The FM loss E ‖v − u_t‖², where the marginal field u_t has a closed form."""

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        workspace, flow = evaluation.workspace, evaluation.flow
        mixture = workspace.data.mixture
        if mixture is None or not flow.facts >= {*SCORE} or flow.sampling_path:
            return {}

        def exact(x: Tensor, t: Tensor, label: Tensor | None, target: Tensor) -> Tensor:
            return mixture.marginal_field(flow.model.path, label)(x, t)

        pairs, size = workspace.coupled(held_out=True), len(workspace.data.held_out)
        protocol = evaluation.protocol(n, **problem(evaluation, "path", "scheduler"))
        return {"field_error": Score(regression_error(evaluation, pairs, size, n, exact), protocol)}


class Likelihood(Probe):
    """Held-out NLL in nats in the data's own units or, for images, bits per dimension.

    Images are dequantised uniformly, so the figure bounds that of the 8-bit pixels from above.
    """

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, held_out = evaluation.flow, evaluation.workspace.split(held_out=True)
        if not flow.facts >= {Need.VELOCITY, Need.NORMAL_SOURCE}:
            return {}
        images, rows = len(flow.shape) == 3, held_out.spread_over(n)
        sampler, chunk = flow.backward_sampler, chunk_size(flow.shape) // 4

        def total(first: int) -> float:
            index = rows[first : first + chunk]
            x = flow.units.decode(held_out.take(index))
            if images:
                x += (torch.rand(x.shape, generator=stream(*evaluation.name, first)) - 0.5) / 127.5
            label = None if held_out.labels is None else held_out.labels[index]
            return -float(flow.log_prob(x, label, sampler, seed=first).sum())

        nll = sum(evaluation.map("likelihood", total, range(0, len(rows), chunk))) / len(rows)
        protocol = evaluation.protocol(len(rows), sampler, conditional=bool(flow.classes))
        if not images:
            return {"nll": Score(nll, protocol)}
        bits = nll / math.prod(flow.shape) / math.log(2) + math.log2(127.5)
        return {"bits_per_dimension": Score(bits, protocol)}
