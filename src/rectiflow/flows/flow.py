"""A trained flow, as its user sees it: sample, transport, invert, log_prob."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, runtime_checkable

import torch
from torch import Generator, Tensor

from rectiflow.errors import Refused, require, require_count, require_number
from rectiflow.flows.fields import ModelField, change_scheduler
from rectiflow.flows.likelihood import log_likelihood
from rectiflow.flows.model import VelocityModel
from rectiflow.flows.needs import Need, check
from rectiflow.flows.paths import Path
from rectiflow.flows.randomness import stream
from rectiflow.flows.samplers import Dopri5, Euler, Midpoint, Sampler
from rectiflow.flows.units import Units

Label = int | str | Sequence[int | str] | Tensor | None


class Source(Protocol):
    def draw(self, n: int, generator: Generator) -> Tensor: ...


@runtime_checkable
class FiniteSource(Protocol):
    def deal(self, name: tuple[object, ...], first: int, n: int) -> Tensor:
        """Points `first` onwards of a named shuffle, so that none repeats until all are used."""


@dataclass
class Normal:
    """The standard normal source."""

    shape: Sequence[int]

    def draw(self, n: int, generator: Generator) -> Tensor:
        return torch.randn(n, *self.shape, generator=generator, device=generator.device)


def chunk_size(shape: Sequence[int]) -> int:
    """Samples are drawn in chunks of this many, each from its own random stream.

    So sample i is the same whatever the total, the batch size or the number of processes.
    """
    return 2048 if math.prod(shape) <= 256 else 128


@dataclass
class Flow:
    model: VelocityModel
    shape: Sequence[int]
    source: Source
    sampler: Sampler
    facts: frozenset[Need]
    units: Units
    source_units: Units
    classes: dict[str, float]  # Each class's share of the data.
    guidance: float = 1.0
    unconditional: bool = True  # Whether training ever left the label out.
    averages: bool = False  # Whether the model is a MeanFlow.
    jumps: int | None = None  # The k of a model distilled to k steps.
    sampling_path: Path | None = None  # Set to sample under another scheduler.
    bfloat16: bool = False
    batch_size: int = 2**31

    @property
    def device(self) -> torch.device:
        return self.model.mean.device

    def sample(
        self,
        n: int,
        seed: int = 0,
        label: Label = None,
        guidance: float | None = None,
        sampler: Sampler | None = None,
    ) -> Tensor:
        """n samples in the data's own units. With no label, classes follow the data's shares."""
        require_count("n", n)
        labels, size = self.labels(label, n), chunk_size(self.shape)
        chunks = []
        for first in range(0, n, size):
            x0, drawn, generator = self.start((seed,), first, n)
            wanted = drawn if labels is None else labels[first : first + size]
            chunks.append(self.solve(x0, wanted, generator, sampler, guidance)[0])
        return self.decode(torch.cat(chunks))

    def transport(
        self, x0: Tensor, label: Label = None, sampler: Sampler | None = None, seed: int = 0
    ) -> Tensor:
        """Carry points of the source to the data."""
        parts = self._parts(x0, self.source_units, label, seed)
        return self.units.decode(torch.cat([self.solve(*part, sampler)[0] for part in parts]))

    def invert(self, x1: Tensor, label: Label = None, sampler: Sampler | None = None) -> Tensor:
        """Carry data points back to the source."""
        check("Inversion", [Need.VELOCITY], self.facts)
        sampler = sampler or self.backward_sampler
        parts = self._parts(x1, self.units, label)
        ends = [self.solve(*part, sampler, backwards=True)[0] for part in parts]
        return self.source_units.decode(torch.cat(ends))

    def log_prob(
        self, x1: Tensor, label: Label = None, sampler: Sampler | None = None, seed: int = 0
    ) -> Tensor:
        """The log density in the data's own units."""
        check("The likelihood", [Need.VELOCITY, Need.NORMAL_SOURCE], self.facts)
        values = [
            log_likelihood(self.field(labels, 1.0, precise=True), z, sampler or Dopri5(), generator)
            for z, labels, generator in self._parts(x1, self.units, label, seed)
        ]
        return torch.cat(values) - self.units.log_volume

    def velocity(self, x: Tensor, t: Tensor, label: Label = None) -> Tensor:
        """v(x, t) in the data's own units, for t of shape (n,)."""
        check("velocity()", [Need.VELOCITY], self.facts)
        require(t.shape == x.shape[:1], f"t must have shape ({len(x)},), not {tuple(t.shape)}.")
        z = self._encode(x, self.units)
        velocity = self.field(self.labels(label, len(x)), precise=True)
        return self.units.stretch(velocity(z, t.to(z)))

    def decode(self, z: Tensor) -> Tensor:
        """The model's end points as samples: in the data's units, with images in [−1, 1]."""
        return z.clamp(-1, 1) if len(self.shape) == 3 else self.units.decode(z)

    @property
    def backward_sampler(self) -> Sampler:
        """The flow's own sampler, unless that is too coarse or too noisy to be undone."""
        reversible = not isinstance(self.sampler, Euler) and self.sampler.needs == Sampler.needs
        return self.sampler if reversible else Midpoint()

    def start(
        self, name: tuple[object, ...], first: int, total: int
    ) -> tuple[Tensor, Tensor | None, Generator]:
        """The source points and labels of the chunk that begins at sample `first` of a stream."""
        size, generator = chunk_size(self.shape), stream(*name, first)
        if isinstance(self.source, FiniteSource):
            x0 = self.source.deal(name, first, size)
        else:
            x0 = self.source.draw(size, generator)
        x0 = x0[: total - first].to(self.device)
        if not self.classes:
            return x0, None, generator
        shares = torch.tensor([*self.classes.values()])
        label = torch.multinomial(shares, size, replacement=True, generator=generator)
        return x0, label[: len(x0)].to(self.device), generator

    def field(
        self, label: Tensor | None, guidance: float | None = None, precise: bool = False
    ) -> ModelField:
        """The velocity field in the model's units."""
        guidance = self.guidance if guidance is None else guidance
        self.check_guidance(guidance)
        if label is None and self.classes:
            require(
                self.unconditional, "This model was trained with label_dropout=0: give a label."
            )
            label = torch.tensor(-1, device=self.device)
        model: Callable[..., Tensor] = partial(self.model, bfloat16=self.bfloat16 and not precise)
        if self.sampling_path:
            model = change_scheduler(model, self.model.path, self.sampling_path)
        return ModelField(model, label, guidance, self.averages, self.batch_size)

    @torch.no_grad()
    def solve(
        self,
        x: Tensor,
        label: Tensor | None,
        generator: Generator | None = None,
        sampler: Sampler | None = None,
        guidance: float | None = None,
        backwards: bool = False,
    ) -> tuple[Tensor, int]:
        """The other end of each trajectory in the model's units, and the counted NFE."""
        sampler = sampler or self.sampler
        self.check_sampler(sampler)
        velocity = self.field(label, guidance, precise=sampler.adaptive)
        return sampler(velocity, x, generator, backwards), velocity.nfe

    def check_sampler(self, sampler: Sampler) -> None:
        k = self.jumps
        if k is None:
            check(f"The {type(sampler).__name__} sampler", sampler.needs, self.facts)
        elif not (isinstance(sampler, Euler) and (sampler.steps, sampler.warp) == (k, 1)):
            raise Refused(
                f"This model is distilled to {k} uniform Euler step(s), and no other sampler has a"
                " meaning for it: leave the sampler out, or choose an earlier round."
            )

    def check_guidance(self, guidance: float) -> None:
        require_number("guidance", guidance, 0)
        require(
            guidance == 1 or (self.classes and self.unconditional),
            "Guidance needs a model trained with conditional=true and label_dropout above 0.",
        )

    def labels(self, label: Label, n: int) -> Tensor | None:
        """Class indices for n samples, from one name, a name for each, or a tensor of indices."""
        if label is None:
            return None
        require(self.classes, "This model takes no label: train one with conditional=true.")
        index = {name: i for i, name in enumerate(self.classes)}
        if isinstance(label, Tensor):
            require(0 <= label.min() <= label.max() < len(index), "A class index is out of range.")
            found = label.long().flatten()
        else:
            names = [str(label)] if isinstance(label, int | str) else [*map(str, label)]
            for name in set(names) - set(index):
                raise Refused(f"There is no class {name!r}. The classes are {', '.join(index)}.")
            found = torch.tensor([index[name] for name in names])
        require(len(found) in (1, n), f"Give one label, or one for each of the {n} samples.")
        return found.expand(n).to(self.device)

    def _encode(self, x: Tensor, units: Units) -> Tensor:
        expected = ", ".join(map(str, self.shape))
        fits = len(x) > 0 and [*x.shape[1:]] == [*self.shape]
        require(fits, f"Points must have shape (n, {expected}), not {tuple(x.shape)}.")
        return units.encode(x.to(self.device))

    def _parts(
        self, x: Tensor, units: Units, label: Label, seed: int = 0
    ) -> Iterator[tuple[Tensor, Tensor | None, Generator]]:
        labels, size = self.labels(label, len(x)), chunk_size(self.shape)
        for first in range(0, max(len(x), 1), size):
            part = slice(first, first + size)
            z = self._encode(x[part], units)
            yield z, None if labels is None else labels[part], stream(seed, "given", first)
