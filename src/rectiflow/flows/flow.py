"""A trained flow, as its user sees it: sample, transport, invert, log_prob."""

import math
import pathlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, Self

import torch
from torch import Generator, Tensor

from rectiflow.errors import Refused, require, require_count
from rectiflow.flows.codecs import between_units
from rectiflow.flows.conditions import Condition, moved_to, rows_of
from rectiflow.flows.fields import Guided, ModelField, change_scheduler, within
from rectiflow.flows.given import Given
from rectiflow.flows.likelihood import log_likelihood
from rectiflow.flows.model import VelocityModel
from rectiflow.flows.needs import LIKELIHOOD, ODE, SCORE, Need, check
from rectiflow.flows.objectives import MAX_POSTERIOR_DIMENSION
from rectiflow.flows.paths import Path
from rectiflow.flows.precision import float64_device
from rectiflow.flows.randomness import stream
from rectiflow.flows.samplers import Dopri5, Euler, Midpoint, Sampler
from rectiflow.flows.saving import save_flow
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.snapshots import Clock
from rectiflow.flows.sources import FiniteSource, Source, chunk_size
from rectiflow.flows.spec import DataSpec, as_tensor
from rectiflow.flows.traits import Traits
from rectiflow.limits import require_memory


@dataclass
class Flow:
    """Points go in as tensors, arrays or DataFrames of shape (n, ...), in the user's units.

    `label` is a class's name, a name for each point, or a tensor of class indices. `given` is what
    the model was trained to be given: columns in a dict or a DataFrame, images, or a dict of any
    tensors that the network takes. Its rows share the n points evenly and in order.
    """

    model: VelocityModel
    data: DataSpec
    source: Source
    sampler: Sampler
    traits: Traits
    source_data: DataSpec | None = None  # None where the source is noise.
    guidance: float = 1.0
    autoguidance: float = 1.0  # By `model.early`. Any `guidance` that is asked for replaces it.
    sampling_path: Path | None = None  # Set to sample under another scheduler.
    batch_size: int = 2**31  # The most rows in one call of the network.
    run: pathlib.Path | None = None
    examples: Callable[[int, Generator], Condition] | None = None  # Conditions from real data.
    interval: tuple[float, float] = (0, 1)  # The part of the model's time that it covers.

    @property
    def shape(self) -> list[int]:
        """Of one point, in the model's units."""
        return self.data.shape

    @property
    def columns(self) -> list[str]:
        """The names of a table's modelled columns, in the order that tensors have them."""
        return [*self.data.columns]

    @property
    def device(self) -> torch.device:
        return self.model.mean.device

    @property
    def origin(self) -> DataSpec:
        """The source's end of the flow."""
        return self.source_data or DataSpec(self.shape, self.shape)

    @property
    def posterior_helps(self) -> bool:
        """Whether posterior targets are exact for this flow, and have less variance."""
        small = math.prod(self.shape) <= MAX_POSTERIOR_DIMENSION
        return small and self.traits.facts >= {*SCORE} and self.model.conditioning.discrete

    def between(self, start: float | None = None, end: float | None = None) -> Self:
        """The flow between two times of its snapshots, by default the first and the last."""
        if start is None and end is None:
            return self
        require(times := self.data.times, "start and end need a model trained with data.time.")
        ends = [times[0] if start is None else start, times[-1] if end is None else end]
        return replace(self, interval=(*Clock(times).model_time(ends).tolist(),))

    def to(self, device: torch.device | str) -> Self:
        """Move it to a device, in place."""
        self.model.to(device)
        return self

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a new folder that `rectiflow.load` opens. It holds no training data."""
        save_flow(self, pathlib.Path(folder).expanduser())

    def sample(
        self,
        n: int,
        seed: int = 0,
        label: Any = None,
        guidance: float | None = None,
        sampler: Sampler | None = None,
        given: Any = None,
    ) -> Tensor:
        """Samples of shape (n, ...). With no label, classes follow the data's shares."""
        return torch.cat([x for x, _ in self._samples(n, seed, label, guidance, sampler, given)])

    def sample_table(self, n: int, seed: int = 0, label: Any = None, **options: Any) -> Any:
        """`sample` as a DataFrame under the user's column names, with classes and given columns."""
        require(len(self.data.value_shape) == 1, "This flow's points are not rows: use sample().")
        chunks, conditions = zip(*self._samples(n, seed, label, **options), strict=True)
        spec, x = self.data, torch.cat(chunks)
        if spec.given:
            spec, x = spec.given.beside(spec, x, shared(spec.given.values(options.get("given")), n))
        table = spec.frame(x)
        if names := [name for c in conditions for name in self.model.conditioning.names(c) or ()]:
            table[self.data.label or "label"] = names
        return table

    def transport(
        self,
        x0: Any,
        label: Any = None,
        sampler: Sampler | None = None,
        seed: int = 0,
        given: Any = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Tensor:
        """Carry points of the source to the data, or between times. It is differentiable in x0."""
        check("transport()", [Need.CONTINUOUS], self.traits.facts)
        solve = partial(self.between(start, end).solve, sampler=sampler)
        parts = self._parts(x0, self.origin, label, given, seed)
        ends = [solve(self.origin.encode(x), c, g)[0] for x, c, g in parts]
        x1 = self.data.decode(torch.cat(ends))
        if self.data.given:
            return self.data.given.complete(x1, shared(self._given(given, x0), len(x1)))  # type: ignore[no-any-return]
        return x1

    def invert(
        self, x1: Any, label: Any = None, sampler: Sampler | None = None, given: Any = None
    ) -> Tensor:
        """Carry data points back to the source. It is differentiable in x1."""
        check("Inversion", ODE, self.traits.facts)
        solve = partial(self.solve, sampler=sampler or self.backward_sampler, backwards=True)
        parts = self._parts(x1, self.data, label, given)
        return self.origin.decode(
            torch.cat([solve(self.data.encode(x), c)[0] for x, c, _ in parts])
        )

    def log_prob(
        self,
        x1: Any,
        label: Any = None,
        sampler: Sampler | None = None,
        seed: int = 0,
        given: Any = None,
    ) -> Tensor:
        """The log density in the data's own units, of shape (n,). It is differentiable in x1."""
        check("The likelihood", LIKELIHOOD, self.traits.facts)
        values, known = [], self.data.given
        for x, condition, generator in self._parts(x1, self.data, label, given, seed):
            stretch = (codec := self.data.codec.to(x.device)).log_determinant(x)
            stretch = stretch - (known.uncounted(codec, x, condition) if known else 0)
            field, z = self.field(condition, 1.0, precise=True), self.data.encode(x).to(self.device)
            values.append(
                log_likelihood(field, z, sampler or Dopri5(), generator) + stretch.float().to(z)
            )
        return torch.cat(values)

    def velocity(self, x: Any, t: Any, label: Any = None, given: Any = None) -> Tensor:
        """v(x, t), shaped like x, for t of shape (n,). Its integral is `transport`.

        The units pass evenly from the source's at t = 0 to the data's at t = 1. Through snapshots,
        t and v are in the user's own time.
        """
        check("velocity()", ODE, self.traits.facts)
        points, x = x, self.data.values(x).to(float64_device(self.device))
        t, pace = as_tensor(t), torch.ones(1)
        if self.data.times:
            t = torch.tensor((clock := Clock(self.data.times)).model_time(t.detach().cpu()))
            pace = torch.tensor(clock.curve(t, 1))
        t = t.to(x.device, torch.float32)
        require(t.shape == x.shape[:1], f"t must have shape ({len(x)},), not {tuple(t.shape)}.")
        ends = [end.codec.to(x.device) for end in (self.origin, self.data)]
        z, slope, drift = between_units(ends[0], ends[1], x, per_sample(t, x))
        field = self.field(self.condition(len(x), label, given, points), precise=True)
        v = drift + slope * field(z.float().to(self.device), t.to(self.device)).to(x.device)
        return v / per_sample(pace.to(v), v)

    @property
    def backward_sampler(self) -> Sampler:
        """The flow's own sampler, unless that is too coarse or too noisy to be undone."""
        reversible = not isinstance(self.sampler, Euler) and {*self.sampler.needs} <= {*ODE}
        return self.sampler if reversible else Midpoint()

    def start(
        self, name: tuple[object, ...], first: int, total: int
    ) -> tuple[Tensor, Condition, Generator]:
        """The source points and conditions of the chunk from sample `first` of a stream."""
        size, generator = chunk_size(self.shape), stream(*name, first)
        if isinstance(self.source, FiniteSource):
            x0 = self.source.deal(name, first, size)
        else:
            x0 = self.source.draw(size, generator)
        draw = self.examples or self.model.conditioning.sample
        condition = rows_of(draw(size, generator), slice(total - first))
        return x0[: total - first].to(self.device), moved_to(condition, self.device), generator

    def field(
        self,
        condition: Condition | None = None,
        guidance: float | None = None,
        precise: bool = False,
    ) -> ModelField:
        """The velocity field in the model's units. `precise` keeps the network in float32."""
        blank, condition = self.model.conditioning.blank(), condition or {}
        weight = self.traits.guidance_left(self.guidance if guidance is None else guidance, blank)
        require(
            condition or blank is not None,
            "This model was trained with label_dropout=0: give a label.",
        )
        blank = moved_to(blank or {}, self.device)
        auto = self.autoguidance if guidance is None and weight == 1 else 1.0
        model: Callable[..., Tensor] = partial(
            self.model, bfloat16=False if precise else None, autoguidance=auto
        )
        if self.interval != (0, 1):
            model = within(model, *self.interval)
        if self.sampling_path:
            model = change_scheduler(model, self.model.path, self.sampling_path)
        if weight != 1 and blank.keys() & condition.keys():
            model = Guided(model, blank, weight)
        elif auto != 1:
            vars(model)["evaluations"] = 2
        own = self.model
        return ModelField(
            model, blank | condition, own.averages, self.batch_size, own.space, own.path
        )

    def solve(
        self,
        x: Tensor,
        condition: Condition,
        generator: Generator | None = None,
        sampler: Sampler | None = None,
        guidance: float | None = None,
        backwards: bool = False,
    ) -> tuple[Tensor, int]:
        """The other end of each trajectory in the model's units, and the counted NFE."""
        sampler = sampler or self.sampler
        self.traits.check_sampler(sampler)
        with torch.set_grad_enabled(x.requires_grad and torch.is_grad_enabled()):
            velocity = self.field(condition, guidance, sampler.adaptive or x.requires_grad)
            return sampler(velocity, x.to(self.device), generator, backwards), velocity.nfe

    def condition(self, n: int, label: Any, given: Any = None, points: Any = None) -> Condition:
        """What the user asked for, with n rows. A DataFrame of points may bring its own labels."""
        conditioning = self.model.conditioning
        labelled = self.data.label in getattr(points, "columns", ())
        if label is None and labelled and conditioning.blank() != {}:
            label = points[self.data.label]
        asked = {} if label is None else conditioning.read(label)
        if isinstance(conditioning, Given):
            values = self._given(given, points)
            asked = {k: shared(v, n) for k, v in conditioning.of_values(values).items()}
        else:
            for name, values in (given or {}).items():
                value = torch.atleast_1d(as_tensor(values))
                asked[name] = shared(value.float() if value.is_floating_point() else value, n)
        for name, value in asked.items():
            if len(value) not in (1, n):
                raise Refused(f"Give one {name}, or one for each of the {n} samples.")
        return {k: v.to(self.device).expand(n, *v.shape[1:]) for k, v in asked.items()}

    def _given(self, given: Any, points: Any = None) -> Tensor:
        """A DataFrame of points may bring the given columns too."""
        known: Given = self.data.given
        own = given is None and hasattr(points, "columns") and not known.partial
        return known.values(points if own else given)

    def _samples(
        self,
        n: int,
        seed: int,
        label: Any,
        guidance: float | None = None,
        sampler: Sampler | None = None,
        given: Any = None,
    ) -> Iterator[tuple[Tensor, Condition]]:
        require_count("n", n)
        advice = "Lower n, or write them to a file with `rectiflow sample`."
        require_memory(f"{n:,} samples", 8 * n * math.prod(self.data.value_shape), advice)
        known = self._given(given) if self.data.given else None
        asked, size = (
            self.condition(n, label, given if known is None else known),
            chunk_size(self.shape),
        )
        for first in range(0, n, size):
            x0, condition, generator = self.start((seed,), first, n)
            condition |= rows_of(asked, slice(first, first + size))
            z, _ = self.solve(x0, condition, generator, sampler, guidance)
            x = self.data.samples(z)
            if known is not None:
                x = self.data.given.complete(
                    x, known[torch.arange(first, first + len(x)) * len(known) // n]
                )
            yield x, condition

    def _parts(
        self, points: Any, end: DataSpec, label: Any, given: Any, seed: int = 0
    ) -> Iterator[tuple[Tensor, Condition, Generator]]:
        x, size = end.values(points), chunk_size(self.shape)
        asked = self.condition(len(x), label, given, points)
        for first in range(0, len(x), size):
            part = slice(first, first + size)
            yield (
                x[part].to(float64_device(self.device)),
                rows_of(asked, part),
                stream(seed, "given", first),
            )


def shared(rows: Tensor, n: int) -> Tensor:
    """Each of the rows, repeated for its share of n points."""
    require(
        n % len(rows) == 0,
        f"given= has {len(rows):,} rows, which {n:,} points cannot share evenly. For k samples of"
        f" each, ask for k × {len(rows):,}.",
    )
    return rows[:, None].expand(-1, n // len(rows), *rows.shape[1:]).flatten(0, 1)
