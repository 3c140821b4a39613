"""What every measuring callback is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from lightning.pytorch import Callback
from torch import Generator, Tensor

from rectiflow.errors import require_count
from rectiflow.files import write
from rectiflow.flows import Euler, Flow, Sampler
from rectiflow.flows.flow import chunk_size
from rectiflow.runs.stages import Stage
from rectiflow.training.workspace import Workspace

T = TypeVar("T")


class Score(NamedTuple):
    """A number, and how it was taken. Only scores with equal protocols can be ranked."""

    value: float
    protocol: dict[str, Any]


@dataclass
class Evaluation:
    """A flow under test. Its random streams are its own, so measuring never changes training."""

    flow: Flow
    stage: Stage
    workspace: Workspace
    folder: Path
    final: bool
    pictures: list[Path] = field(default_factory=list)

    @property
    def name(self) -> tuple[object, ...]:
        """The same in every round, so that rounds are compared on the same source points."""
        return self.workspace.run.config.seed, "evaluation"

    def map(self, title: str, work: Callable[[int], T], items: Sequence[int]) -> Iterator[T]:
        # During a round, a stop waits for the checkpoint that follows this.
        return self.workspace.world.map(title, work, items, stoppable=self.final)

    def over_chunks(
        self, title: str, n: int, work: Callable[[Tensor, Tensor | None, Generator], T]
    ) -> Iterator[T]:
        """Apply `work` to exactly n source points and their labels, shared among the processes."""
        firsts = range(0, n, chunk_size(self.flow.shape))
        return self.map(title, lambda first: work(*self.flow.start(self.name, first, n)), firsts)

    def samplers(self, steps: Sequence[int]) -> dict[str, Sampler]:
        """Euler with each number of steps, then the run's own sampler as "many"."""
        if self.flow.jumps:
            return {str(self.flow.jumps): self.flow.sampler}
        return {**{str(k): Euler(k) for k in steps}, "many": self.flow.sampler}

    def protocol(self, samples: int, sampler: Sampler | None = None, **more: Any) -> dict[str, Any]:
        protocol = {"samples": samples, "data": self.workspace.data.held_out.fingerprint, **more}
        if sampler:
            numbers = (f"{k}={v:g}" for k, v in vars(sampler).items() if isinstance(v, int | float))
            protocol["sampler"] = " ".join([type(sampler).__name__, *numbers])
            if self.flow.guidance != 1:
                protocol["guidance"] = self.flow.guidance
            if self.flow.sampling_path:
                protocol["scheduler"] = type(self.flow.sampling_path.scheduler).__name__
        return protocol

    def save_picture(self, name: str, png: bytes) -> None:
        self.pictures.append(self.folder / f"{name}.png")
        write(self.pictures[-1], png)

    def run(self, probes: Sequence["Probe"]) -> dict[str, Score]:
        scores: dict[str, Score] = {}
        for probe in probes:
            if n := probe.samples if self.final else probe.quick:
                with torch.no_grad():
                    scores |= probe.measure(self, n)
        return scores


class Probe(Callback, ABC):
    """Measures on `samples` after a round, and on `quick` during it. Zero switches either off."""

    def __init__(self, samples: int, quick: int = 0) -> None:
        for name, n in [("samples", samples), ("quick", quick)]:
            require_count(f"A callback's {name}", n, 0 if n == 0 else 2)
        self.samples, self.quick = samples, quick

    def prepare(self, workspace: Workspace) -> None:
        """Load what is needed, or refuse, before any training."""

    @abstractmethod
    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        """Runs on every process. It returns nothing where the measure has no meaning."""
