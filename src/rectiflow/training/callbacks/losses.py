"""Held-out loss, the error against the exact field, and likelihood."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rectiflow.data.pairs import PairSource
from rectiflow.flows import Batch, Codec, Identity, Need
from rectiflow.flows.needs import LIKELIHOOD, SCORE
from rectiflow.flows.randomness import stream
from rectiflow.flows.sources import chunk_size
from rectiflow.training.callbacks.probe import Costs, Evaluation, Probe, Score


def regression_error(
    evaluation: Evaluation, pairs: PairSource, n: int, truth: Callable[[Batch], Tensor]
) -> float:
    """The mean squared error over n points, with evenly spaced times, whatever training used."""
    flow, model, chunk = evaluation.flow, evaluation.flow.model, chunk_size(evaluation.flow.shape)
    rows = torch.randperm(len(pairs), generator=stream(*evaluation.name, "rows"))

    def total(first: int) -> float:
        i = torch.arange(first, min(first + chunk, n))
        generator, t = stream(*evaluation.name, "loss", first), (i + 0.5) / n
        drawn = pairs.of_rows(rows[i % len(rows)], generator)
        x, target = drawn.at(model, t, generator)
        batch = Batch(x, t, target, drawn.condition)
        wanted, batch = truth(batch).to(flow.device), batch.to(flow.device)
        v = flow.field(batch.condition, guidance=1)(batch.x, batch.t)
        return float(model.space.error(v, wanted).sum())

    return sum(evaluation.map("held-out loss", total, range(0, n, chunk))) / n


def problem(evaluation: Evaluation, *groups: str) -> dict[str, Any]:
    """The settings that define a regression problem. Losses compare only within one."""
    if not (settings := evaluation.problem):
        return {"problem": "the run's own reflow pairs", "ranked": False}
    nodes = {group: settings[group] for group in groups if settings[group]}
    return {"problem": repr(nodes), "conditional": settings["conditional"]}


class HeldOutLoss(Probe):
    """The CFM loss on held-out data in round 1, and on held-out pairs after it."""

    def cost(self, costs: Costs) -> float:
        return costs.network

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, pairs = evaluation.flow, evaluation.pairs
        if not pairs or Need.VELOCITY not in flow.traits.facts or flow.sampling_path:
            return {}
        loss = regression_error(evaluation, pairs, n, lambda batch: batch.target)
        settings = problem(evaluation, "source", "path", "scheduler", "coupling", "codec")
        return {"loss": Score(loss, evaluation.protocol(n, **settings))}


class FieldError(Probe):
    """The FM loss E ‖v − u_t‖², where the marginal field u_t has a closed form."""

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, pairs, mixture = evaluation.flow, evaluation.pairs, evaluation.data.mixture
        exact = flow.traits.facts >= {*SCORE} and type(flow.data.codec) is Identity
        if not (pairs and mixture and exact) or flow.sampling_path:
            return {}

        def truth(batch: Batch) -> Tensor:
            return mixture.marginal_field(flow.model.path, batch.condition.get("label"))(*batch[:2])

        protocol = evaluation.protocol(n, **problem(evaluation, "path", "scheduler"))
        return {"field_error": Score(regression_error(evaluation, pairs, n, truth), protocol)}


class Likelihood(Probe):
    """Held-out NLL in nats in the data's own units or, for images, bits per dimension.

    Images are dequantised uniformly, so the figure bounds that of the pixels from above.
    """

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, held_out, images = evaluation.flow, evaluation.data.held_out, evaluation.data.images
        lossy = type(flow.data.codec).log_determinant is Codec.log_determinant
        if lossy or not flow.traits.facts >= {*LIKELIHOOD} or held_out.values.isnan().any():
            return {}
        white = 255 if held_out.values.dtype == torch.uint8 else flow.data.codec.white or 255
        levels = (65535 if white == 1 else white) / 2  # In a unit of [−1, 1].
        rows, conditioning = held_out.spread_over(n), flow.model.conditioning
        sampler, chunk = flow.backward_sampler, chunk_size(flow.shape) // 4

        def total(first: int) -> float:
            index = rows[first : first + chunk]
            x, beside = held_out.read(index), held_out.beside(index)
            given = (
                beside.get("given") if flow.data.given else conditioning.of_data(x, beside, None)
            )
            if images:
                x += (torch.rand(x.shape, generator=stream(*evaluation.name, first)) - 0.5) / levels
            with torch.inference_mode(False):
                return -float(flow.log_prob(x.clone(), None, sampler, first, given).sum())

        nll = sum(evaluation.map("likelihood", total, range(0, len(rows), chunk))) / len(rows)
        settings = {
            "conditional": conditioning.blank() != {}
            and not getattr(conditioning, "partial", False),
            "guidance": flow.traits.held_guidance,
        }
        protocol = evaluation.protocol(len(rows), sampler, **settings)
        if not images:
            return {"nll": Score(nll, protocol)}
        bits = nll / math.prod(flow.data.value_shape) / math.log(2) + math.log2(levels)
        return {"bits_per_dimension": Score(bits, protocol)}
