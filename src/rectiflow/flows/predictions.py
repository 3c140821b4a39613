"""What the network's output F stands for.

x = α x1 + β x0 and v = α' x1 + β' x0 are two linear equations, so given x any one of v, x1 and x0
fixes the others. A prediction turns F into a velocity, v = skip · x + gain · F, and the loss is
always taken on v. Capping a gain near a pole therefore biases nothing: F learns to make up for it.

Here x is centred, and σ0 and σ1 are the spreads of the source and the data.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from rectiflow.errors import require_number
from rectiflow.flows.schedulers import Schedule, off_zero


class Prediction(ABC):
    """How the network's output F becomes a velocity, v = skip · x + gain · F."""

    @abstractmethod
    def __call__(self, s: Schedule, sigma0: Tensor, sigma1: Tensor) -> tuple[Tensor, Tensor]:
        """The skip and the gain, each shaped like the schedule. The spreads are scalars."""


class VelocityPrediction(Prediction):
    """F corrects the velocity that would be exact if source and data were Gaussian."""

    def __call__(self, s: Schedule, sigma0: Tensor, sigma1: Tensor) -> tuple[Tensor, Tensor]:
        data, source = s.alpha * sigma1**2, s.beta * sigma0**2
        variance = s.alpha * data + s.beta * source
        skip = (s.d_alpha * data + s.d_beta * source) / variance
        return skip, sigma0 * sigma1 * variance.rsqrt()


class EndPointPrediction(Prediction):
    def __init__(self, max_gain: float = 10.0) -> None:
        require_number("prediction.max_gain", max_gain, 1)
        self.max_gain = max_gain

    def divide(self, slope: Tensor, wronskian: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        divisor = off_zero(torch.maximum(weight, wronskian.abs() / self.max_gain))
        return slope / divisor, wronskian / divisor


class DataPrediction(EndPointPrediction):
    """σ1 F estimates x1, so v = (β' x + W σ1 F) / β."""

    def __call__(self, s: Schedule, sigma0: Tensor, sigma1: Tensor) -> tuple[Tensor, Tensor]:
        skip, gain = self.divide(s.d_beta, s.wronskian, s.beta)
        return skip, gain * sigma1


class NoisePrediction(EndPointPrediction):
    """σ0 F estimates x0, so v = (α' x − W σ0 F) / α."""

    def __call__(self, s: Schedule, sigma0: Tensor, sigma1: Tensor) -> tuple[Tensor, Tensor]:
        skip, gain = self.divide(s.d_alpha, s.wronskian, s.alpha)
        return skip, -gain * sigma0
