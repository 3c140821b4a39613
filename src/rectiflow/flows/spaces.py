"""Spaces: where points live, and so what noise, a straight path and an error are."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows.paths import Path
from rectiflow.flows.schedulers import per_sample

Field = Callable[[Tensor, Tensor], Tensor]
# What the network is shown, and the function that makes the model's output of the network's.
Reading = tuple[Tensor, Callable[[Tensor], Tensor]]


class Space:
    """Flat space. A subclass overrides what differs, and sets `normal` to False.

    Points and velocities have shape (n, ...), and times have shape (n,).
    """

    normal = True  # Whether paths are Gaussian, as the score and posterior targets assume.
    continuous = True  # Whether points move along a velocity, and never jump.

    def noise(self, shape: Sequence[int], generator: Generator) -> Tensor:
        """Points of the default source. `shape` is (n, ...)."""
        return torch.randn(*shape, generator=generator, device=generator.device)

    def log_noise(self, x: Tensor) -> Tensor:
        """The default source's log density, of shape (n,)."""
        require(self.normal, f"The likelihood needs {type(self).__name__}.log_noise: add it.")
        return -(x.square() + math.log(2 * math.pi)).flatten(1).sum(1) / 2

    def contains(self, x: Tensor) -> bool:
        return True

    def between(
        self, path: Path, x0: Tensor, x1: Tensor, t: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        """The point at time t on the way from x0 to x1, and the target: its velocity."""
        return path(x0, x1, t, generator)

    def network_shapes(self, shape: Sequence[int]) -> tuple[list[int], list[int]]:
        """Of the network's input and output for one point of this shape."""
        return [*shape], [*shape]

    def read(self, x: Tensor, flat: Callable[[Tensor], Reading]) -> Reading:
        """`flat` is the model's own reading of flat coordinates."""
        return flat(x)

    def error(self, v: Tensor, target: Tensor) -> Tensor:
        """The squared norm of v − target for each dimension, of shape (n,)."""
        return F.mse_loss(v, target, reduction="none").flatten(1).mean(1)

    def move(self, x: Tensor, change: Tensor) -> Tensor:
        """The end of the straight path from x with this velocity, after unit time."""
        return x + change

    def project(self, x: Tensor) -> Tensor:
        """The nearest point of the space."""
        return x

    def step(
        self,
        method: Callable[[Field], Tensor],
        field: Field,
        x: Tensor,
        times: tuple[float, float],
        generator: Generator | None,
    ) -> Tensor:
        """Where x is after a step between two times. `method` is a solver's step along a field."""
        return self.project(method(field))

    def divergence(self, v: Tensor, x: Tensor, probes: Tensor, differentiable: bool) -> Tensor:
        """Σ εᵀ(∇v)ε over `probes` of shape (k, n, d), where v of shape (n, d) was made from x."""
        rows = [
            torch.autograd.grad(v, x, probe, retain_graph=True, create_graph=differentiable)[0]
            for probe in probes
        ]
        return (torch.stack(rows) * probes).sum((0, 2))


class Euclidean(Space):
    """Real coordinates, with standard normal noise."""


EUCLIDEAN = Euclidean()


def space_of(field: object) -> Space:
    """A plain function is a field on flat space."""
    return getattr(field, "space", EUCLIDEAN)


def share_of_way(path: Path, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """κ = α / (α + β) and its derivative, shaped to broadcast over x. It is α if α + β = 1."""
    s = path.scheduler(per_sample(t, x))
    return s.alpha / (s.alpha + s.beta), s.wronskian / (s.alpha + s.beta) ** 2
