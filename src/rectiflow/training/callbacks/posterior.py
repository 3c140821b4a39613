"""How good a flow's answers are, given part of a held-out row or image."""

import torch
from torch import Tensor

from rectiflow.data.points import to_bytes
from rectiflow.errors import require_count
from rectiflow.flows.needs import LIKELIHOOD
from rectiflow.flows.randomness import seed_of, stream
from rectiflow.metrics import forecasts
from rectiflow.reports.pictures import image_grid
from rectiflow.reports.table_pictures import rank_grid
from rectiflow.training.callbacks.probe import Costs, Evaluation, Probe, Score

IMAGE_DRAWS = 4


class Posterior(Probe):
    """`draws` samples for each of `samples` held-out rows, under random masks if it takes any.

    Of images it takes an eighth as many, and four draws of each.
    """

    def __init__(
        self, samples: int = 512, quick: int = 0, draws: int = 39, records: bool = False
    ) -> None:
        super().__init__(samples, quick)
        require_count("callbacks.posterior.draws", draws, 2, 1000)
        self.draws, self.records = draws, records

    def cost(self, costs: Costs) -> float:
        return IMAGE_DRAWS / 8 * costs.sampler

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, held_out, images = evaluation.flow, evaluation.data.held_out, evaluation.data.images
        if not (given := flow.data.given):
            return {}
        rows = held_out.spread_over(max(n // 8, 2) if images else n)
        truth, k = held_out.read(rows), IMAGE_DRAWS if images else self.draws
        if given.partial:
            known = given.hide(truth, stream("masks"))
        else:
            known = given.values(held_out.beside(rows)["given"])
        size = max((128 if images else 2048) // k, 1)

        def answers(first: int) -> Tensor:
            part, seed = known[first : first + size], seed_of(*evaluation.name, first)
            return flow.sample(len(part) * k, seed, given=part).cpu().view(-1, k, *truth.shape[1:])

        draws = torch.cat([*evaluation.map("answers", answers, range(0, len(rows), size))])
        asked = truth.isfinite() & (known.isnan() if given.partial else True)
        score = self.of_images if images else self.of_rows
        values = score(evaluation, draws, truth, known, asked)
        protocol = evaluation.protocol(len(rows), flow.sampler, draws=k, masks=given.partial)
        return {name: Score(value, protocol) for name, value in values.items()}

    def of_rows(
        self, evaluation: Evaluation, draws: Tensor, truth: Tensor, known: Tensor, asked: Tensor
    ) -> dict[str, float]:
        flow, schema = evaluation.flow, evaluation.data.schema
        discrete = torch.tensor([column["kind"] == "category" for column in schema])
        asked = asked & draws.isfinite().all(1)  # A gap has no place among numbers.
        centred = truth - truth.nanmean(0)
        spreads = centred.square().nanmean(0).sqrt().where(~discrete, 1)
        errors = forecasts.crps(draws, truth, discrete) / spreads.where(spreads > 0, 1)
        places = forecasts.ranks(draws, truth, stream("ties"))
        columns = [places[asked[:, j], j] for j in range(len(schema))]
        if not asked.any():
            return {}
        if evaluation.world.leads and evaluation.folder:
            evaluation.save_picture("ranks", rank_grid([c.numpy() for c in columns], schema))
        gaps = [forecasts.calibration_error(column) for column in columns if len(column)]
        values = {"crps": float(errors[asked].mean()), "calibration_error": sum(gaps) / len(gaps)}
        values |= {f"coverage_{p}": forecasts.coverage(places[asked], p / 100) for p in (50, 90)}
        whole = truth.isfinite().all(1)
        exact = flow.traits.facts >= {*LIKELIHOOD} and (
            flow.traits.flat or not flow.data.given.partial
        )
        if exact and whole.any():
            with torch.inference_mode(False):
                x, given = truth[whole].clone(), known[whole].clone()
                logs = flow.log_prob(x, sampler=flow.backward_sampler, given=given)
            values["conditional_nll"] = -float(logs.mean())
        return values

    def of_images(
        self, evaluation: Evaluation, draws: Tensor, truth: Tensor, known: Tensor, asked: Tensor
    ) -> dict[str, float]:
        """Over the pixels that were asked for, on a scale from 0 to 1."""
        if evaluation.world.leads and (self.records or evaluation.data.public):
            shown = evaluation.flow.data.given.encode(known[:8])[:, :-1]
            shown = shown if shown.shape[1] == truth.shape[1] else shown.mean(1, keepdim=True)
            lines = [shown.expand_as(truth[:8]), *draws[:8].unbind(1), truth[:8]]
            picture = image_grid(to_bytes(torch.cat(lines)).numpy(), len(shown))
            evaluation.save_picture("answers", picture)
        squares = {"rmse": (draws - truth[:, None]).square().mean(1), "spread": draws.var(1)}
        return {name: float(square[asked].mean().sqrt()) / 2 for name, square in squares.items()}
