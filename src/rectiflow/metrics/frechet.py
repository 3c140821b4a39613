"""The Fréchet distance between the Gaussians fitted to two sets of features.

    d² = ‖μ1 − μ2‖² + tr Σ1 + tr Σ2 − 2 tr (Σ1 Σ2)^½

With Σ = F Fᵀ, the last trace sums the roots of the eigenvalues of the symmetric matrix F2ᵀ Σ1 F2.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric


class Gaussian(NamedTuple):
    mean: Tensor
    factor: Tensor  # F, with one column for each direction that has variance.


class Moments(Metric):
    """The mean and covariance of a stream of features, in memory that does not grow with it."""

    count: Tensor
    total: Tensor
    products: Tensor

    def __init__(self, features: int) -> None:
        # Every process sees the whole stream in order, so there is nothing to synchronise.
        super().__init__(sync_on_compute=False)
        for name, shape in [("count", ()), ("total", (features,)), ("products", (features,) * 2)]:
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, features: Tensor) -> None:
        x = features.to(self.total)
        self.count += len(x)
        self.total += x.sum(0)
        self.products.addmm_(x.T, x)

    def compute(self) -> tuple[Tensor, Tensor]:
        mean = self.total / self.count
        covariance = (self.products - self.count * mean.outer(mean)) / (self.count - 1)
        return mean.cpu(), covariance.cpu()


def factorise(mean: Tensor, covariance: Tensor) -> Gaussian:
    """Unlike Cholesky, this also takes a covariance of less than full rank."""
    values, vectors = torch.linalg.eigh(covariance)
    kept = values > 1e-13 * values[-1]
    return Gaussian(mean, vectors[:, kept] * values[kept].sqrt())


def frechet_distance(mean: Tensor, covariance: Tensor, reference: Gaussian) -> float:
    factor = reference.factor
    overlap = torch.linalg.eigvalsh(factor.T @ covariance @ factor).clamp(min=0).sqrt().sum()
    traces = covariance.trace() + factor.square().sum()
    return float((mean - reference.mean).square().sum() + traces - 2 * overlap)
