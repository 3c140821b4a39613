"""The map between the user's units and the model's."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Units:
    """x = mean + scale · z for each column, in float64; with no columns, x = z.

    A constant column has scale 0. The model sees standard normal noise in its place.
    """

    mean: list[float] | None = None
    scale: list[float] | None = None

    def encode(self, x: Tensor) -> Tensor:
        if self.mean is None:
            return x.float()
        mean, scale = x.new_tensor([self.mean, self.scale], dtype=torch.float64)
        return torch.where(scale > 0, (x - mean) / scale, 0).float()

    def decode(self, z: Tensor) -> Tensor:
        if self.mean is None:
            return z
        return self.stretch(z) + z.new_tensor(self.mean, dtype=torch.float64)

    def stretch(self, dz: Tensor) -> Tensor:
        return dz if self.scale is None else dz * dz.new_tensor(self.scale, dtype=torch.float64)

    @property
    def log_volume(self) -> float:
        """log p(z) − log p(x). The density of x is over the columns that vary."""
        return sum(math.log(s) if s else -math.log(2 * math.pi) / 2 for s in self.scale or [])
