"""The exact marginal field of Gaussian-mixture data, from an independent normal source.

Component k, N(μ_k, σ² I), is N(α μ_k, r² I) at time t, with r² = α²σ² + s², and moves with velocity
α' μ_k + (r'/r)(x − α μ_k). The marginal field averages these under the posterior over k.
"""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from rectiflow.flows.fields import Field
from rectiflow.flows.paths import Path
from rectiflow.flows.randomness import normal_like
from rectiflow.flows.schedulers import Schedule


@dataclass
class GaussianMixture:
    """Equally likely components with `means` of shape (k, d) and a shared `std`."""

    means: Tensor
    std: float

    def sample(self, n: int, generator: Generator | None = None) -> tuple[Tensor, Tensor]:
        """Points, and the component of each."""
        component = torch.randint(len(self.means), (n,), generator=generator)
        centres = self.means[component]
        return centres + self.std * normal_like(centres, generator), component

    def log_density(self, path: Path, x: Tensor, t: Tensor) -> Tensor:
        """log p_t(x)."""
        return self._components(path, x, t)[0].logsumexp(1).to(x.dtype)

    def marginal_field(self, path: Path, label: Tensor | None = None) -> Field:
        """u_t(x), or u_t(x | component) for labels other than −1."""

        def field(x: Tensor, t: Tensor) -> Tensor:
            joint, s, variance = self._components(path, x, t)
            means = self.means.to(joint)
            mean = joint.softmax(1) @ means
            if label is not None:
                mean = torch.where(label[:, None] >= 0, means[label], mean)
            growth = (s.alpha * s.d_alpha * self.std**2 + s.beta * s.d_beta) / variance
            return (s.d_alpha * mean + growth * (x - s.alpha * mean)).to(x.dtype)

        return field

    def _components(self, path: Path, x: Tensor, t: Tensor) -> tuple[Tensor, Schedule, Tensor]:
        """log p_t(x, k), the schedule and r²."""
        # Just inside the ends, s s' takes its limit where s' has a pole.
        s = path.gaussian_form(t.double().clamp(1e-13, 1 - 1e-13)[:, None])
        variance = (s.alpha * self.std) ** 2 + s.beta**2
        distance = (x[:, None] - s.alpha[:, None] * self.means.to(variance)).square().sum(2)
        volume = x.shape[1] * torch.log(2 * math.pi * variance)
        return -(distance / variance + volume) / 2 - math.log(len(self.means)), s, variance
