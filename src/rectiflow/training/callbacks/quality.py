"""Sample quality at each number of steps, beside the floor that real data scores."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from rectiflow.data.points import Dataset, Points, to_bytes
from rectiflow.errors import Failed, require, require_count
from rectiflow.flows import Flow, Sampler
from rectiflow.flows.conditions import Condition
from rectiflow.flows.threads import side_by_side
from rectiflow.metrics.features import Features, Inception
from rectiflow.metrics.reference import CHUNK, Reference, summarise
from rectiflow.metrics.wasserstein import wasserstein
from rectiflow.reports.pictures import image_grid
from rectiflow.training.callbacks.probe import Costs, Evaluation, Probe, Score
from rectiflow.training.world import World

MAX_W2_POINTS = 10_000


def real_points(
    evaluation: Evaluation, n: int, points: Points | None = None, key: int = 0
) -> Tensor:
    points = points or evaluation.data.held_out
    return points.deal((*evaluation.name, "real", key), 0, n)


def solved(
    flow: Flow, sampler: Sampler, x0: Tensor, condition: Condition, generator: Generator
) -> tuple[Tensor, int]:
    x1, nfe = flow.solve(x0, condition, generator, sampler)
    if not x1.isfinite().all():
        raise Failed("The model's samples are not finite. Lower optimizer.lr, and train again.")
    return x1.cpu(), nfe


class Quality(Probe):
    def __init__(
        self, samples: int = 2048, quick: int = 0, steps: Sequence[int] = (1, 2, 4, 8)
    ) -> None:
        super().__init__(samples, quick)
        for k in steps:
            require_count("Each of a callback's steps", k, most=10**6)
        self.steps = steps

    def cost(self, costs: Costs) -> float:
        return (
            sum(self.steps) * costs.network + costs.sampler + (len(self.steps) + 1) * costs.decoder
        )


class Wasserstein(Quality):
    """For points: exact W2 to held-out data, in the model's units.

    The floor is training data against the same held-out points, averaged over two draws.
    """

    least = 32

    def __init__(
        self, samples: int = 2048, quick: int = 0, steps: Sequence[int] = (1, 2, 4, 8)
    ) -> None:
        super().__init__(samples, quick, steps)
        require(
            max(samples, quick) <= MAX_W2_POINTS, f"W2 takes at most {MAX_W2_POINTS:,} samples."
        )
        self.floors: dict[int, float] = {}

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        data = evaluation.data
        if data.images or not evaluation.flow.traits.flat:
            return {}
        n = evaluation.distinct(min(n, len(data.held_out)))
        clouds, protocols = [], {}
        for name, sampler in evaluation.samplers(self.steps).items():
            sample = partial(solved, evaluation.flow, sampler)
            chunks, counts = zip(*evaluation.over_chunks("sampling", n, sample), strict=True)
            clouds.append(torch.cat(chunks))
            protocols[name] = evaluation.protocol(n, sampler, nfe=sum(counts) / len(counts))
        if n not in self.floors:
            clouds += [real_points(evaluation, n, data.train, key) for key in (1, 2)]
        real = real_points(evaluation, n)
        distances = side_by_side(lambda cloud: wasserstein(cloud, real), clouds)
        floor = self.floors.setdefault(n, sum(distances[-2:]) / 2)
        scores = {f"w2_{k}": Score(distances[i], p) for i, (k, p) in enumerate(protocols.items())}
        return scores | {"w2_floor": Score(floor, evaluation.protocol(n))}


class FID(Quality):
    """For images: the Fréchet distance, KID, precision, recall and nearest training image.

    The floor is held-out images, as many as there are samples if the data has that many. Images
    from your own loader have shape (n, C, H, W), as bytes or in [−1, 1].

    Args:
        features: an extractor, or what makes one from the data. The default is Inception.
        reference: the most training images to score against.
        records: whether a run may picture the user's own images beside the nearest samples.
    """

    least = 32

    def __init__(
        self,
        samples: int = 2048,
        quick: int = 0,
        steps: Sequence[int] = (),
        features: Features | Callable[[Dataset], Features] | None = None,
        reference: int = 50_000,
        records: bool = False,
    ) -> None:
        super().__init__(samples, quick, steps)
        self.features, self.rows, self.records = features, reference, records
        self.floors: dict[int, dict[str, float]] = {}

    def convert(self, x: Tensor) -> Tensor:
        pixels = x.ndim == 4 and (x.dtype == torch.uint8 or x.abs().max() <= 1.001)
        require(pixels, "FID needs images of shape (n, C, H, W), as bytes or in [−1, 1].")
        return x if x.dtype == torch.uint8 else to_bytes(x)

    def prepare(self, data: Dataset, world: World) -> None:
        if data.images and max(self.samples, self.quick):
            with world.together():
                make = self.features or Inception()
                self.extractor = make if isinstance(make, Features) else make(data)
            self.shape, self.real = (
                [*data.train.values.shape[1:]],
                (len(data.train), len(data.held_out)),
            )

    def work(self, costs: Costs, stages: int, during: int) -> float:
        if not (hasattr(self, "extractor") and self.samples + self.quick):
            return 0.0
        each = self.extractor.operations(self.shape)
        real = min(self.rows, self.real[0]) + min(self.samples, self.real[1])
        return (
            super().work(costs._replace(decoder=costs.decoder + each), stages, during) + real * each
        )

    def lower(self, keys: Collection[str]) -> None:
        """Smaller inputs come before fewer samples. A distance on very few is not worth taking."""
        if not hasattr(self, "extractor") or ("size" in keys and self.extractor.shrink(self.shape)):
            return
        too_few = "samples" in keys and self.samples < 2 * self.least
        super().lower(keys)
        self.samples = 0 if too_few else self.samples
        self.rows = max(self.rows // 2, self.least) if "reference" in keys else self.rows

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        if not evaluation.data.images:
            return {}
        if not hasattr(self, "reference"):  # Only now, so that training starts at once.
            world, data = evaluation.world, evaluation.data
            with world.leader_first():
                self.extractor.prepare()
            self.reference = Reference(
                self.extractor.to(world.device), data, self.rows, world.device
            )
            most = max(self.samples, self.quick)
            self.reference.prepare(most, evaluation.map, world.gather, world.leads_machine)
        reference, n = self.reference, evaluation.distinct(n)
        against: dict[str, Any] = {
            "features": reference.extractor,
            "reference": len(reference.rows),
        }
        scores: dict[str, Score] = {}
        for name, sampler in evaluation.samplers(self.steps).items():
            values, nfe = self.score(evaluation, sampler, n)
            protocol = evaluation.protocol(n, sampler, nfe=nfe, **against)
            scores |= {f"{key}_{name}": Score(value, protocol) for key, value in values.items()}
        shown = self.records or evaluation.data.public
        if evaluation.final and evaluation.world.leads and shown:
            self.picture_nearest(evaluation)
        real = reference.held_out[:n]
        if n not in self.floors:
            self.floors[n] = reference.scores(summarise(real.split(CHUNK)))
        protocol = evaluation.protocol(len(real), **against)
        return scores | {f"{key}_floor": Score(v, protocol) for key, v in self.floors[n].items()}

    def picture_nearest(self, evaluation: Evaluation) -> None:
        flow = evaluation.flow
        images = flow.data.decode(solved(flow, flow.sampler, *flow.start(evaluation.name, 0, 8))[0])
        both = to_bytes(torch.cat([images, self.reference.nearest_images(images)]))
        evaluation.save_picture("nearest", image_grid(both.numpy(), len(images)))

    def score(
        self, evaluation: Evaluation, sampler: Sampler, n: int
    ) -> tuple[dict[str, float], float]:
        reference, flow, counts, hits = self.reference, evaluation.flow, [], []

        def embed(
            x0: Tensor, condition: Condition, generator: Generator
        ) -> tuple[Tensor, int, Any]:
            z, nfe = solved(flow, sampler, x0, condition, generator)
            features = reference.embed(flow.data.decode(z))
            seen = reference.features.classify(features.to(flow.device))
            if seen is None or "label" not in condition:
                return features, nfe, None
            return features, nfe, int((seen == condition["label"]).sum())

        def features() -> Iterator[Tensor]:
            for chunk, nfe, agreed in evaluation.over_chunks("sampling", n, embed):
                counts.append(nfe)
                hits.append(agreed)
                yield chunk

        values = reference.scores(summarise(features()))
        if None not in hits:
            values["label_accuracy"] = sum(hits) / n
        return values, sum(counts) / len(counts)
