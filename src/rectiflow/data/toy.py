"""Two-dimensional distributions. The first three follow Tong et al., arXiv 2302.00482."""

import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Generator, Tensor

from rectiflow.data.module import FlowData
from rectiflow.data.points import MAX_HELD_OUT, Dataset, Points
from rectiflow.errors import require, require_count, require_number
from rectiflow.flows.mixture import GaussianMixture
from rectiflow.flows.randomness import normal_like, stream, uniform


def circle(angle: Tensor) -> Tensor:
    return torch.stack([angle.cos(), angle.sin()], 1)


class Toy(FlowData):
    """`size` training points, the same whatever the run's seed. `noise` is a Gaussian blur."""

    classes = 2
    generated = True
    mixture: GaussianMixture | None = None

    def __init__(self, size: int = 200_000, noise: float = 0.05, **loading: Any) -> None:
        super().__init__(**loading)
        require_count("size", size, 4, 10**7)
        require_number("noise", noise, 0)
        self.size, self.noise = size, noise

    @abstractmethod
    def curve(self, part: Tensor, u: Tensor, generator: Generator) -> Tensor:
        """Points of the classes `part`, from uniform numbers u."""

    def generate(self, n: int, generator: Generator) -> Points:
        part = torch.randint(self.classes, (n,), generator=generator)
        return Points(self.curve(part, uniform(n, generator), generator), part)

    def blurred(self, x: Tensor, generator: Generator) -> Tensor:
        return x + self.noise * normal_like(x, generator)

    def draw(self, n: int, generator: Generator) -> Tensor:
        return self.generate(n, generator).values

    def load(self) -> Dataset:
        train = self.generate(self.size, stream("toy", "train"))
        held_out = self.generate(MAX_HELD_OUT, stream("toy", "held out"))
        classes = [*map(str, range(self.classes))]
        return Dataset(train, held_out, classes, mixture=self.mixture, public=True)


class GaussianRing(Toy):
    """`modes` Gaussians of standard deviation `std`, evenly spaced on a circle."""

    mixture: GaussianMixture

    def __init__(
        self,
        size: int = 200_000,
        modes: int = 8,
        radius: float = 5.0,
        std: float = 1.0,
        **loading: Any,
    ) -> None:
        require_count("modes", modes, most=10_000)
        require_number("std", std, 1e-6)
        super().__init__(size, std, **loading)
        self.classes = modes
        self.mixture = GaussianMixture(radius * circle(torch.arange(modes) * math.tau / modes), std)

    def curve(self, part: Tensor, u: Tensor, generator: Generator) -> Tensor:
        return self.blurred(self.mixture.means[part], generator)


class Moons(Toy):
    """Two interleaved half circles of radius 1, blurred, then scaled and shifted."""

    def __init__(
        self,
        size: int = 200_000,
        noise: float = 0.05,
        scale: float = 2.0,
        shift: tuple[float, float] = (-1, 0),
        **loading: Any,
    ) -> None:
        super().__init__(size, noise, **loading)
        require_number("scale", scale, 1e-6)
        require(len(shift) == 2, "shift takes two numbers, as in [-1,0].")
        self.scale, self.shift = scale, torch.tensor(shift)

    def curve(self, part: Tensor, u: Tensor, generator: Generator) -> Tensor:
        arc = circle(math.pi * u)
        x = torch.where(part[:, None] == 0, arc, torch.tensor([1, 0.5]) - arc)
        return self.scale * self.blurred(x, generator) + self.shift


class SCurve(Toy):
    """Two three-quarter circles that meet at the origin."""

    def curve(self, part: Tensor, u: Tensor, generator: Generator) -> Tensor:
        angle, sign = 1.5 * math.pi * u, 2 * part[:, None] - 1
        return 1.5 * self.blurred(sign * torch.stack([angle.sin(), angle.cos() - 1], 1), generator)


class Checkerboard(Toy):
    """The eight dark squares of a 4 × 4 board on [−4, 4]²."""

    classes = 8

    def curve(self, part: Tensor, u: Tensor, generator: Generator) -> Tensor:
        row = part // 2
        column = 2 * (part % 2) + row % 2
        board = torch.stack([column + u, row + uniform(len(u), generator)], 1)
        return self.blurred(2 * board - 4, generator)


class Spiral(Toy):
    """Two arms of one and a half turns, out to radius 4."""

    def curve(self, part: Tensor, u: Tensor, generator: Generator) -> Tensor:
        reach = u.sqrt()
        return self.blurred(4 * reach[:, None] * circle(math.pi * (3 * reach + part)), generator)
