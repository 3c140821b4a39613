"""Distributions of the training time t, each given by its quantile function."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor

from rectiflow.errors import require_number
from rectiflow.flows.randomness import uniform


class Times(ABC):
    """A distribution of the training time. Implement `quantile`."""

    @abstractmethod
    def quantile(self, u: Tensor) -> Tensor:
        """Times of shape (n,), from uniform numbers of that shape."""

    def __call__(self, n: int, generator: Generator | None = None) -> Tensor:
        return self.quantile(uniform(n, generator))


class Uniform(Times):
    """Uniform on [0, 1]."""

    def quantile(self, u: Tensor) -> Tensor:
        return u


class LogitNormal(Times):
    """logit t ~ N(mean, std²). Esser et al., arXiv 2403.03206."""

    def __init__(self, mean: float = 0.0, std: float = 1.0) -> None:
        require_number("time.mean", mean, -20, 20)
        require_number("time.std", std, 1e-6)
        self.mean, self.std = mean, std

    def quantile(self, u: Tensor) -> Tensor:
        return torch.sigmoid(self.mean + self.std * torch.special.ndtri(u))


class UShaped(Times):
    """Density ∝ e^(at) + e^(a(1 − t)) ∝ cosh(a (t − ½)). Lee et al., arXiv 2405.20320."""

    def __init__(self, sharpness: float = 4.0) -> None:
        require_number("time.sharpness", sharpness, 1e-3, 50)
        self.sharpness = sharpness

    def quantile(self, u: Tensor) -> Tensor:
        a = self.sharpness
        return (0.5 + torch.asinh((2 * u - 1) * math.sinh(a / 2)) / a).clamp(0, 1)


class Power(Times):
    """1 − t = u^power, which dwells near the data, where fine detail is made. 1 is uniform."""

    def __init__(self, power: float = 2.0) -> None:
        require_number("time.power", power, 0.01, 100)
        self.power = power

    def quantile(self, u: Tensor) -> Tensor:
        return 1 - (1 - u) ** self.power


class Grid(Times):
    """Uniform on 0, 1/k, …, (k − 1)/k. Reflow on these times alone is k-step distillation."""

    def __init__(self, k: int) -> None:
        self.k = k

    def quantile(self, u: Tensor) -> Tensor:
        return (u * self.k).floor() / self.k
