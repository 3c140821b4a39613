"""Conditional probability paths from a source point x0 to a data point x1.

    x_t = α x1 + β x0 + γ ε        target = α' x1 + β' x0 + γ' ε        ε ~ N(0, I)

The three paths differ only in β and γ.
"""

import torch
from torch import Generator, Tensor

from rectiflow.errors import require_number
from rectiflow.flows.needs import SCORE, Need
from rectiflow.flows.randomness import normal_like
from rectiflow.flows.schedulers import Linear, Schedule, Scheduler, off_zero, per_sample


class Path:
    """A path without extra noise. Subclasses override `schedule` or `blur`."""

    needs: tuple[Need, ...] = ()

    def __init__(self, scheduler: Scheduler | None = None) -> None:
        self.scheduler = scheduler or Linear()

    def schedule(self, t: Tensor) -> Schedule:
        return self.scheduler(t)

    def blur(self, t: Tensor) -> tuple[Tensor, Tensor] | None:
        """γ and γ', each shaped like t, or None where γ = 0."""
        return None

    def __call__(
        self, x0: Tensor, x1: Tensor, t: Tensor, generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """A point x_t on the path, and its velocity: the regression target.

        x0, x1 and both results have shape (n, ...), and t has shape (n,).
        """
        t = per_sample(t, x1)
        alpha, beta, d_alpha, d_beta = self.schedule(t)
        x, target = alpha * x1 + beta * x0, d_alpha * x1 + d_beta * x0
        if (blur := self.blur(t)) is None:
            return x, target
        (gamma, d_gamma), noise = blur, normal_like(x, generator)
        return x + gamma * noise, target + d_gamma * noise

    def gaussian_form(self, t: Tensor) -> Schedule:
        """The schedule with β replaced by s = √(β² + γ²).

        For independent normal x0, every path here is p_t(x | x1) = N(α x1, s² I).
        """
        schedule = self.schedule(t)
        if (blur := self.blur(t)) is None:
            return schedule
        (alpha, beta, d_alpha, d_beta), (gamma, d_gamma) = schedule, blur
        variance = beta**2 + gamma**2
        d_spread = (beta * d_beta + gamma * d_gamma) * off_zero(variance).rsqrt()
        return Schedule(alpha, variance.sqrt(), d_alpha, d_spread)


class Interpolant(Path):
    """Conditioned on the pair, from any source, with constant blur γ = σ.

    Liu et al., arXiv 2209.03003; Tong et al., arXiv 2302.00482.
    """

    def __init__(self, scheduler: Scheduler | None = None, sigma: float = 0.0) -> None:
        super().__init__(scheduler)
        require_number("path.sigma", sigma, 0)
        self.sigma, self.needs = sigma, (Need.FLAT,) if sigma else ()

    def blur(self, t: Tensor) -> tuple[Tensor, Tensor] | None:
        return (torch.full_like(t, self.sigma), torch.zeros_like(t)) if self.sigma else None


class GaussianPath(Path):
    """The conical path p_t(x | x1) = N(α x1, (β + σ_min α)² I), whose noise is x0.

    Lipman et al., arXiv 2210.02747.
    """

    needs = SCORE

    def __init__(self, scheduler: Scheduler | None = None, sigma_min: float = 0.0) -> None:
        super().__init__(scheduler)
        require_number("path.sigma_min", sigma_min, 0, 1)
        self.sigma_min = sigma_min

    def schedule(self, t: Tensor) -> Schedule:
        alpha, beta, d_alpha, d_beta = self.scheduler(t)
        beta, d_beta = beta + self.sigma_min * alpha, d_beta + self.sigma_min * d_alpha
        return Schedule(alpha, beta, d_alpha, d_beta)


class Bridge(Path):
    """The interpolant plus a Brownian bridge, γ = σ √(t (1 − t)).

    With the entropic coupling at ε = 2σ² this is the Schrödinger bridge.
    """

    needs = (Need.FLAT,)

    def __init__(self, scheduler: Scheduler | None = None, sigma: float = 0.5) -> None:
        super().__init__(scheduler)
        require_number("path.sigma", sigma, 0)
        self.sigma = sigma

    def blur(self, t: Tensor) -> tuple[Tensor, Tensor]:
        variance = t * (1 - t)
        return self.sigma * variance.sqrt(), self.sigma * (0.5 - t) * off_zero(variance).rsqrt()


def conditional_field(path: Path, x: Tensor, x1: Tensor, t: Tensor) -> Tensor:
    """u_t(x | x1) = α' x1 + (s'/s)(x − α x1) of the path's Gaussian form, with a pole at s = 0."""
    alpha, spread, d_alpha, d_spread = path.gaussian_form(per_sample(t, x))
    return d_alpha * x1 + d_spread / spread * (x - alpha * x1)
