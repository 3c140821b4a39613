"""What every measuring callback is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, Trainer
from torch import Generator, Tensor

from rectiflow.data.loaders import exists
from rectiflow.data.pairs import PairSource
from rectiflow.data.points import Dataset, Points
from rectiflow.errors import require_count
from rectiflow.files import write
from rectiflow.flows import Euler, Flow, Sampler, Standardise
from rectiflow.flows.conditions import Condition
from rectiflow.flows.sources import chunk_size
from rectiflow.training.adoption import dataset_of
from rectiflow.training.loggers import log_to
from rectiflow.training.world import World


class Score(NamedTuple):
    """A number, and how it was taken. Only scores with equal protocols can be ranked."""

    value: float
    protocol: dict[str, Any]


class Costs(NamedTuple):
    """The floating-point operations of one point."""

    network: float  # For one evaluation.
    sampler: float  # For all of the flow's own sampler.
    decoder: float


@dataclass
class Evaluation:
    """A flow under test. Its random streams are its own, so measuring never changes training."""

    flow: Flow
    data: Dataset
    world: World
    final: bool = True
    seed: int = 0
    source: Dataset | None = None  # None for noise.
    pairs: PairSource | None = None  # Held-out pairs like those that it was trained on.
    problem: dict[str, Any] = field(default_factory=dict)  # The settings that made those.
    folder: Path | None = None  # For pictures.
    pictures: list[Path] = field(default_factory=list)

    @property
    def name(self) -> tuple[object, ...]:
        """The same in every round, so that rounds are compared on the same source points."""
        return self.seed, "evaluation"

    def map[T](self, title: str, work: Callable[[int], T], items: Sequence[int]) -> Iterator[T]:
        # During a round, a stop waits for the checkpoint that follows this.
        return self.world.map(title, work, items, stoppable=self.final)

    def over_chunks[T](
        self, title: str, n: int, work: Callable[[Tensor, Condition, Generator], T]
    ) -> Iterator[T]:
        """Apply `work` to exactly n source points and their conditions, shared among processes."""
        firsts = range(0, n, chunk_size(self.flow.shape))
        return self.map(title, lambda first: work(*self.flow.start(self.name, first, n)), firsts)

    def distinct(self, n: int) -> int:
        """At most n samples, and no more than there are source points. Repeats would be found."""
        return min(n, len(source)) if isinstance(source := self.flow.source, Points) else n

    def samplers(self, steps: Sequence[int]) -> dict[str, Sampler]:
        """Euler with each number of steps, then the flow's own sampler as "many"."""
        if k := self.flow.traits.distilled_steps:
            return {str(k): self.flow.sampler}
        return {**{str(k): Euler(k) for k in steps}, "many": self.flow.sampler}

    def protocol(self, samples: int, sampler: Sampler | None = None, **more: Any) -> dict[str, Any]:
        protocol = {"samples": samples, "data": self.data.held_out.fingerprint}
        if self.flow.data.times:
            protocol["times"] = self.flow.data.times
        if sampler:
            numbers = (f"{k}={v:g}" for k, v in vars(sampler).items() if isinstance(v, int | float))
            more["sampler"] = " ".join([type(sampler).__name__, *numbers])
            sampled = "guidance" not in more
            if (guidance := more.pop("guidance", self.flow.guidance)) != 1:
                more["guidance"] = guidance
            elif sampled and self.flow.autoguidance != 1:
                more["autoguidance"] = self.flow.autoguidance
            if self.flow.sampling_path:
                more["scheduler"] = type(self.flow.sampling_path.scheduler).__name__
        return protocol | more

    def save_picture(self, name: str, png: bytes) -> None:
        if self.folder:
            self.pictures.append(self.folder / f"{name}.png")
            write(self.pictures[-1], png)

    def run(self, probes: Sequence[Probe]) -> dict[str, Score]:
        scores: dict[str, Score] = {}
        for probe in probes:
            if n := probe.samples if self.final else probe.quick:
                with torch.no_grad():
                    for name, s in probe.measure(self, n).items():
                        scores[name] = (
                            s if isinstance(s, Score) else Score(float(s), self.protocol(n))
                        )
        return scores


class Probe(Callback, ABC):
    """Measures the averaged weights on `samples` points.

    In your own Trainer, it does so at each validation or, with none, after each epoch, and logs
    under the scores' names. A run does so after each stage, and on `quick` points within it.
    """

    during: int | None = None
    least = 4  # The fewest points that are worth measuring.
    rows = 0  # How many real points it needs, if more than `samples`.

    def __init__(self, samples: int = 2048, quick: int = 0) -> None:
        for name, n in [("samples", samples), ("quick", quick)]:
            require_count(f"A callback's {name}", n, 0 if n == 0 else 2, 10**7)
        self.samples, self.quick = samples, quick

    def prepare(self, data: Dataset, world: World) -> None:
        """Load what is needed, or refuse, before any training."""

    def cost(self, costs: Costs) -> float:
        """Of measuring one point, so that a short run can measure on fewer."""
        return 0.0

    def work(self, costs: Costs, stages: int, during: int) -> float:
        """Of all its measures in a run."""
        return stages * (self.samples + during * self.quick) * self.cost(costs)

    def lower(self, keys: Collection[str]) -> None:
        """Get cheaper, by about a half, through these settings."""
        if "samples" in keys:
            self.samples = max(self.samples // 2, min(self.samples, self.least))
        if "quick" in keys:
            self.quick = self.quick // 2 if self.quick >= 2 * self.least else 0

    def convert(self, x: Tensor) -> Tensor:
        """A batch of your own loader, as it is kept for measuring against."""
        return x.clone()

    @abstractmethod
    def measure(self, evaluation: Evaluation, n: int) -> Mapping[str, Score | float]:
        """Runs on every process. It returns nothing where the measure has no meaning."""

    def watch(
        self,
        during: int,
        evaluations: Callable[[Trainer], AbstractContextManager[Evaluation]] | None,
    ) -> None:
        """Measure at `during` evenly spaced moments of a run's stage."""
        self.during, self.evaluations = during, evaluations

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self.during is not None:
            self.done = int(module.progress * (self.during + 1))
        else:
            self.own_data(trainer)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not (self.during and self.evaluations):
            return
        if self.done < (due := int(module.progress * (self.during + 1))) <= self.during:
            self.done = due
            with self.evaluations(trainer) as evaluation:
                self.report(trainer, module, evaluation, "quick/")

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if self.during is None and exists(trainer.val_dataloaders) and not trainer.sanity_checking:
            self.measure_own(trainer, module)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if self.during is None and not exists(trainer.val_dataloaders):
            self.measure_own(trainer, module)

    def measure_own(self, trainer: Trainer, module: Any) -> None:
        flow, data = module.flow(), self.own_data(trainer)
        if isinstance(codec := flow.data.codec, Standardise):  # Scores are in the model's units.
            train, held_out = (replace(p, codec=codec) for p in (data.train, data.held_out))
            data = replace(data, train=train, held_out=held_out)
        evaluation = Evaluation(flow, data, World.of(module.device))
        with torch.autocast(module.device.type, enabled=False):
            self.report(trainer, module, evaluation)

    def own_data(self, trainer: Trainer) -> Dataset:
        if not hasattr(self, "data"):
            self.data = dataset_of(trainer, max(self.rows, 2 * self.samples), self.convert)
            self.prepare(self.data, World.of(trainer.lightning_module.device))
        return self.data

    def report(
        self, trainer: Trainer, module: Any, evaluation: Evaluation, prefix: str = ""
    ) -> None:
        values = {prefix + name: score.value for name, score in evaluation.run([self]).items()}
        # For callbacks that monitor them. Lightning's loggers would repeat them at every log.
        module.log_dict(values, logger=False, sync_dist=True)
        if values or evaluation.pictures:
            log_to(trainer.loggers, values, trainer.global_step, evaluation.pictures)
