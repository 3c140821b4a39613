"""Schedulers: the weights in x_t = α(t) x1 + β(t) x0.

α rises from 0 to 1 and β falls from 1 to 0, so time runs from the source to the data.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from rectiflow.errors import require_number


class Schedule(NamedTuple):
    """α, β and their time derivatives, each shaped like t."""

    alpha: Tensor
    beta: Tensor
    d_alpha: Tensor
    d_beta: Tensor

    @property
    def wronskian(self) -> Tensor:
        """W = α'β − αβ', the determinant of the map from (x1, x0) to (velocity, x_t)."""
        return self.d_alpha * self.beta - self.alpha * self.d_beta


def per_sample(t: Tensor, x: Tensor) -> Tensor:
    """Shape one number per sample so that it broadcasts over x's other dimensions."""
    return t.reshape(-1, *[1] * (x.ndim - 1))


def off_zero(x: Tensor) -> Tensor:
    """Keep a non-negative divisor above rounding error, so that poles stay finite."""
    return x.clamp(min=torch.finfo(x.dtype).eps)


class Scheduler(ABC):
    """α and β in x_t = α x1 + β x0. Implement `__call__`, which returns a `Schedule`."""

    @abstractmethod
    def __call__(self, t: Tensor) -> Schedule:
        """The weights and their derivatives at times of any shape."""


class Linear(Scheduler):
    """α = t, β = 1 − t: the conditional optimal-transport (CondOT) schedule."""

    def __call__(self, t: Tensor) -> Schedule:
        one = torch.ones_like(t)
        return Schedule(t, one - t, one, -one)


class Cosine(Scheduler):
    """α = sin(πt/2), β = cos(πt/2)."""

    def __call__(self, t: Tensor) -> Schedule:
        rate = math.pi / 2
        alpha, beta = torch.sin(rate * t), torch.sin(rate * (1 - t))
        return Schedule(alpha, beta, rate * beta, -rate * alpha)


class Polynomial(Scheduler):
    """α = tⁿ, β = 1 − tⁿ."""

    def __init__(self, power: float = 2.0) -> None:
        require_number("scheduler.power", power, 1)
        self.power = power

    def __call__(self, t: Tensor) -> Schedule:
        alpha, d_alpha = t**self.power, self.power * t ** (self.power - 1)
        return Schedule(alpha, 1 - alpha, d_alpha, -d_alpha)


class VariancePreserving(Scheduler):
    """α = exp(−T/2), β = √(1 − α²), with T(t) the integral of a linear noise rate from t to 1.

    This is diffusion's schedule (Song et al., arXiv 2011.13456), so α(0) is small and not zero.
    """

    def __init__(self, rate_min: float = 0.1, rate_max: float = 20.0) -> None:
        require_number("scheduler.rate_min", rate_min, 0)
        require_number("scheduler.rate_max", rate_max, rate_min)
        self.rate_min, self.rate_max = rate_min, rate_max

    def __call__(self, t: Tensor) -> Schedule:
        rate = self.rate_min + (1 - t) * (self.rate_max - self.rate_min)
        total = (1 - t) * (self.rate_min + rate) / 2
        alpha, variance = torch.exp(-total / 2), -torch.expm1(-total)
        d_alpha = alpha * rate / 2
        d_beta = -alpha * d_alpha * off_zero(variance).rsqrt()
        return Schedule(alpha, variance.sqrt(), d_alpha, d_beta)
