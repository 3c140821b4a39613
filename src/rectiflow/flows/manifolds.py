"""Flow matching along geodesics (Chen and Lipman, arXiv 2302.03660), from uniform noise.

    x_t = exp_x0(κ(t) log_x0(x1))

Densities are by the manifold's own volume.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from rectiflow.flows.paths import Path
from rectiflow.flows.randomness import stream
from rectiflow.flows.spaces import Reading, Space, share_of_way


def tangent(x: Tensor, v: Tensor) -> Tensor:
    return v - (x * v).sum(-1, keepdim=True) * x


class Sphere(Space):
    """Unit vectors along the last axis of shape (n, ..., d).

    The velocity is tangent, and the same along each ray, so its plain divergence is the sphere's.
    """

    normal = False

    def noise(self, shape: Sequence[int], generator: Generator) -> Tensor:
        return self.project(super().noise(shape, generator))

    def log_noise(self, x: Tensor) -> Tensor:
        d = x.shape[-1]
        log_area = math.log(2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2)
        return x.new_full(x.shape[:1], -log_area * math.prod(x.shape[1:-1]))

    def contains(self, x: Tensor) -> bool:
        return bool(((x.norm(dim=-1) - 1).abs() < 1e-2).all())

    def between(
        self, path: Path, x0: Tensor, x1: Tensor, t: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        (share, rate), across = share_of_way(path, t, x1), tangent(x0, x1)
        angle = torch.atan2(across.norm(dim=-1, keepdim=True), (x0 * x1).sum(-1, keepdim=True))
        way, cos, sin = F.normalize(across, dim=-1), (share * angle).cos(), (share * angle).sin()
        return cos * x0 + sin * way, rate * angle * (cos * way - sin * x0)

    def read(self, x: Tensor, flat: Callable[[Tensor], Reading]) -> Reading:
        unit = self.project(x)
        return unit, lambda output: tangent(unit, output.to(unit))

    def move(self, x: Tensor, change: Tensor) -> Tensor:
        angle = (change.square().sum(-1, keepdim=True) + 1e-20).sqrt()
        return angle.cos() * x + angle.sin() / angle * change

    def project(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=-1)


class Torus(Space):
    """Angles in radians, of shape (n, k). The network sees their cosines, then their sines."""

    normal = False

    def noise(self, shape: Sequence[int], generator: Generator) -> Tensor:
        return math.tau * (torch.rand(*shape, generator=generator, device=generator.device) - 0.5)

    def log_noise(self, x: Tensor) -> Tensor:
        return x.new_full(x.shape[:1], -x.shape[1] * math.log(math.tau))

    def between(
        self, path: Path, x0: Tensor, x1: Tensor, t: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        (share, rate), turn = share_of_way(path, t, x1), self.project(x1 - x0)
        return self.project(x0 + share * turn), rate * turn

    def network_shapes(self, shape: Sequence[int]) -> tuple[list[int], list[int]]:
        return [2 * shape[0]], [2 * shape[0]]

    def read(self, x: Tensor, flat: Callable[[Tensor], Reading]) -> Reading:
        """The output is a vector in each circle's plane, of which the part along it counts."""
        cos, sin, k = x.cos(), x.sin(), x.shape[1]
        return torch.cat([cos, sin], 1), lambda output: cos * output[:, k:] - sin * output[:, :k]

    def project(self, x: Tensor) -> Tensor:
        return x - math.tau * (x / math.tau + 0.5).floor()


def blur_of(places: Tensor) -> tuple[Tensor, Tensor]:
    """Scales in radians, and shares, of the kernel that best predicts each place from the rest.

    A few thousand places are soon memorised. Blurred by it, they are a density worth learning.
    """
    places, scales = places.double(), 2.0 ** -torch.arange(10.0).double()
    own = torch.randperm(len(places), generator=stream("blur"))[:1000]
    densities = []
    for rows in own.split(max(2**22 // len(places), 1)):
        gaps = (places[rows] @ places.T - 1).index_put(
            (torch.arange(len(rows)), rows), -scales[0] * 1e9
        )
        densities.append(
            torch.stack([(gaps / s**2).clamp(min=-99).exp().sum(1) / s**2 for s in scales], 1)
        )
    each, shares = torch.cat(densities), torch.ones_like(scales)
    for _ in range(200):  # Expectation–maximisation.
        shares = F.normalize(each * shares, 1, eps=1e-300).mean(0)
    return 0.7 * scales, shares  # The network adds some blur of its own.
