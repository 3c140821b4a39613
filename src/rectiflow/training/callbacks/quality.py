"""Sample quality at each number of steps, beside the floor that real data scores."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from rectiflow.data.points import Points
from rectiflow.errors import Failed, require, require_count
from rectiflow.flows import Flow, Sampler
from rectiflow.flows.threads import side_by_side
from rectiflow.metrics.classifier import Classifier
from rectiflow.metrics.reference import CHUNK, summarise
from rectiflow.metrics.wasserstein import wasserstein
from rectiflow.training.callbacks.probe import Evaluation, Probe, Score
from rectiflow.training.workspace import Workspace

MAX_W2_POINTS = 10_000


def real_points(
    evaluation: Evaluation, n: int, points: Points | None = None, key: int = 0
) -> Tensor:
    points = points or evaluation.workspace.data.held_out
    return points.deal((*evaluation.name, "real", key), 0, n)


def solved(
    flow: Flow, sampler: Sampler, x0: Tensor, label: Tensor | None, generator: Generator
) -> tuple[Tensor, int]:
    x1, nfe = flow.solve(x0, label, generator, sampler)
    if not x1.isfinite().all():
        raise Failed("The model's samples are not finite. Lower optimizer.lr, and train again.")
    return x1.cpu(), nfe


class Quality(Probe):
    def __init__(self, samples: int, quick: int = 0, steps: Sequence[int] = (1, 2, 4, 8)) -> None:
        super().__init__(samples, quick)
        for k in steps:
            require_count("Each of a callback's steps", k)
        self.steps = steps


class Wasserstein(Quality):
    """For points: exact W2 to held-out data, in the model's units.

    The floor is training data against the same held-out points, averaged over two draws.
    """

    def __init__(self, samples: int, quick: int = 0, steps: Sequence[int] = (1, 2, 4, 8)) -> None:
        super().__init__(samples, quick, steps)
        require(
            max(samples, quick) <= MAX_W2_POINTS, f"W2 takes at most {MAX_W2_POINTS:,} samples."
        )
        self.floors: dict[int, float] = {}

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        data = evaluation.workspace.data
        if len(data.shape) == 3:
            return {}
        n = min(n, len(data.held_out))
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

    The floor is held-out images, as many as there are samples if the data has that many.
    """

    def prepare(self, workspace: Workspace) -> None:
        self.floors: dict[int, dict[str, float]] = {}
        n = max(self.samples, self.quick if workspace.run.config.evaluation.during else 0)
        if len(workspace.data.shape) == 3 and n:
            self.reference = workspace.load_reference(n)

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        if len(evaluation.flow.shape) != 3:
            return {}
        reference = self.reference
        against: dict[str, Any] = {
            "features": reference.extractor,
            "reference": len(reference.rows),
        }
        scores: dict[str, Score] = {}
        for name, sampler in evaluation.samplers(self.steps).items():
            values, nfe = self.score(evaluation, sampler, n)
            protocol = evaluation.protocol(n, sampler, nfe=nfe, **against)
            scores |= {f"{key}_{name}": Score(value, protocol) for key, value in values.items()}
        real = reference.held_out[:n]
        if n not in self.floors:
            self.floors[n] = reference.scores(summarise(real.split(CHUNK)))
        protocol = evaluation.protocol(len(real), **against)
        return scores | {f"{key}_floor": Score(v, protocol) for key, v in self.floors[n].items()}

    def score(
        self, evaluation: Evaluation, sampler: Sampler, n: int
    ) -> tuple[dict[str, float], float]:
        reference = self.reference
        judge = reference.features if isinstance(reference.features, Classifier) else None
        counts, hits = [], []

        def embed(
            x0: Tensor, label: Tensor | None, generator: Generator
        ) -> tuple[Tensor, int, int]:
            images, nfe = solved(evaluation.flow, sampler, x0, label, generator)
            features, agreed = reference.embed(images), 0
            if judge and label is not None:
                agreed = int((judge.head(features.to(label.device)).argmax(1) == label).sum())
            return features, nfe, agreed

        def features() -> Iterator[Tensor]:
            for chunk, nfe, agreed in evaluation.over_chunks("sampling", n, embed):
                counts.append(nfe)
                hits.append(agreed)
                yield chunk

        values = reference.scores(summarise(features()))
        if judge and evaluation.flow.classes:
            values["label_accuracy"] = sum(hits) / n
        return values, sum(counts) / len(counts)
