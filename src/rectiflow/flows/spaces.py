"""Spaces: where points live, and so what noise, a straight path and an error are."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from rectiflow.flows.paths import Path


class Space:
    """Flat space. A subclass overrides what differs, and sets `normal` to False.

    Points and velocities have shape (n, ...), and times have shape (n,).
    """

    # Whether paths are Gaussian, as the score, posterior targets and the likelihood assume.
    normal = True

    def noise(self, shape: Sequence[int], generator: Generator) -> Tensor:
        """Points of the default source. `shape` is (n, ...)."""
        return torch.randn(*shape, generator=generator, device=generator.device)

    def between(
        self, path: Path, x0: Tensor, x1: Tensor, t: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        """The point at time t on the way from x0 to x1, and its velocity."""
        return path(x0, x1, t, generator)

    def project(self, x: Tensor) -> Tensor:
        """Where a solver's step to x ends: the nearest point of the space."""
        return x

    def error(self, v: Tensor, target: Tensor) -> Tensor:
        """The squared norm of v − target for each dimension, of shape (n,)."""
        return F.mse_loss(v, target, reduction="none").flatten(1).mean(1)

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
