"""Samplers: solvers of dx/dt = v(x, t), forwards from the source or backwards from the data."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count, pairwise

import numpy as np
import torch
from torch import Generator, Tensor

from rectiflow.errors import Failed, require, require_count, require_number
from rectiflow.flows.fields import Field, ModelField
from rectiflow.flows.needs import ODE, SCORE, Need
from rectiflow.flows.paths import Path
from rectiflow.flows.precision import float64_device
from rectiflow.flows.randomness import normal_like
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.spaces import space_of


def at(t: float, x: Tensor) -> Tensor:
    return x.new_full(x.shape[:1], t)


def moved(x: Tensor, weights: Iterable[float], slopes: Iterable[Tensor]) -> Tensor:
    for weight, slope in zip(weights, slopes, strict=True):
        x = x.add(slope, alpha=weight) if weight else x
    return x


class Sampler(ABC):
    """Called as `sampler(field, x0)`, where the field maps x and t to a velocity."""

    needs: tuple[Need, ...] = (Need.VELOCITY,)
    # Error control mistakes bfloat16 rounding for stiffness, so adaptive solvers get float32.
    adaptive = False

    @abstractmethod
    def __call__(
        self, field: Field, x: Tensor, generator: Generator | None = None, backwards: bool = False
    ) -> Tensor:
        """Carry x of shape (n, ...) along `field(x, t)` from t = 0 to 1, or back."""


class OnGrid(Sampler):
    """Steps along t = 1 − (1 − i/steps)^warp. A warp above 1 is finer near the data."""

    def __init__(self, steps: int = 50, warp: float = 1.0) -> None:
        require_count("sampler.steps", steps, most=10**6)
        require_number("sampler.warp", warp, 0.01, 100)
        self.steps, self.warp = steps, warp

    def grid(self, backwards: bool) -> list[float]:
        times = [1 - (1 - i / self.steps) ** self.warp for i in range(self.steps + 1)]
        return times[::-1] if backwards else times


class FixedStep(OnGrid):
    """A method whose step needs no memory of earlier ones."""

    @abstractmethod
    def step(
        self, field: Field, x: Tensor, t: float, h: float, generator: Generator | None
    ) -> Tensor:
        """Move x of shape (n, ...) from time t to t + h."""

    def step_from(
        self, x: Tensor, t: float, h: float, generator: Generator | None, field: Field
    ) -> Tensor:
        return self.step(field, x, t, h, generator)

    def trajectory(
        self, field: Field, x: Tensor, generator: Generator | None = None, backwards: bool = False
    ) -> Iterator[Tensor]:
        """Yield the state at each grid time, from the first to the last."""
        yield x
        for t, end in pairwise(self.grid(backwards)):
            method = partial(self.step_from, x, t, end - t, generator)
            x = space_of(field).step(method, field, x, (t, end), generator)
            yield x

    def __call__(
        self, field: Field, x: Tensor, generator: Generator | None = None, backwards: bool = False
    ) -> Tensor:
        return deque(self.trajectory(field, x, generator, backwards), maxlen=1)[0]


class Euler(FixedStep):
    """x + h v. A MeanFlow model supplies its average velocity over a forward step."""

    def step(
        self, field: Field, x: Tensor, t: float, h: float, generator: Generator | None
    ) -> Tensor:
        span = {"span": max(h, 0)} if isinstance(field, ModelField) else {}
        return space_of(field).move(x, h * field(x, at(t, x), **span))


class RungeKutta(FixedStep):
    """An explicit method, given by the rows `a` and the weights `b` of its Butcher tableau."""

    a: tuple[tuple[float, ...], ...]
    b: tuple[float, ...]

    def step(
        self, field: Field, x: Tensor, t: float, h: float, generator: Generator | None
    ) -> Tensor:
        slopes: list[Tensor] = []
        for row in self.a:
            y = moved(x, (h * w for w in row), slopes)
            slopes.append(field(y, at(min(max(t + h * sum(row), 0), 1), x)))
        return moved(x, (h * w for w in self.b), slopes)


class Midpoint(RungeKutta):
    """Second order, with two evaluations a step. It never evaluates at t = 1."""

    a = ((), (1 / 2,))
    b = (0, 1)


class Heun(RungeKutta):
    """Second order, with an evaluation at each end of a step."""

    a = ((), (1,))
    b = (1 / 2, 1 / 2)


class RK4(RungeKutta):
    """Fourth order, with four evaluations a step."""

    a = ((), (1 / 2,), (0, 1 / 2), (0, 0, 1))
    b = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


class Adams(OnGrid):
    """Adams–Bashforth–Moulton: one evaluation a step, with the last three slopes reused.

    The polynomial through those predicts the next state. The slope there then joins them, and the
    step is taken again with all four. The last step is only predicted.
    """

    needs = ODE

    def __call__(
        self, field: Field, x: Tensor, generator: Generator | None = None, backwards: bool = False
    ) -> Tensor:
        grid = [*dict.fromkeys(self.grid(backwards))]  # A strong warp rounds times together.
        times, slopes = grid[:1], [field(x, at(grid[0], x))]
        for t, end in pairwise(grid):
            times, slopes = times[-3:], slopes[-3:]
            predicted = moved(x, quadrature(times, t, end), slopes)
            if end == grid[-1]:
                break
            times, slopes = [*times, end], [*slopes, field(predicted, at(end, x))]
            x = space_of(field).project(moved(x, quadrature(times, t, end), slopes))
        return space_of(field).project(predicted)


def quadrature(times: Sequence[float], start: float, end: float) -> list[float]:
    """Weights that integrate, from start to end, the polynomial through values at `times`."""
    powers = np.vander((np.array(times) - start) / (end - start), increasing=True)
    return [*map(float, np.linalg.solve(powers.T, (end - start) / np.arange(1, len(times) + 1)))]


class SDE(FixedStep):
    """Euler–Maruyama for dx = (v + ½ g² ∇ log p_t) dt + g dB, which has the ODE's marginals.

    Taking ½ g² = η s W cancels the score's pole, leaving the drift v − η (α' x − α v).
    """

    needs = (Need.VELOCITY, *SCORE)

    def __init__(self, path: Path, steps: int = 100, warp: float = 1.0, noise: float = 1.0) -> None:
        super().__init__(steps, warp)
        require_number("sampler.noise", noise, 0)
        self.path, self.noise = path, noise

    def step(
        self, field: Field, x: Tensor, t: float, h: float, generator: Generator | None
    ) -> Tensor:
        require(h > 0, "The SDE sampler only runs forwards: choose an ODE sampler.")
        s = self.path.gaussian_form(per_sample(at(t, x), x))
        v = field(x, at(t, x))
        drift = v - self.noise * (s.d_alpha * x - s.alpha * v)
        g = (2 * self.noise * s.beta * s.wronskian).clamp(min=0).sqrt()
        return x + h * drift + g * math.sqrt(h) * normal_like(x, generator)


class Dopri5(Sampler):
    """Adaptive Dormand–Prince through torchdiffeq, holding the worst sample to the tolerance."""

    needs, adaptive = ODE, True

    def __init__(self, tolerance: float = 1e-5, max_nfe: int = 2000) -> None:
        require_number("sampler.tolerance", tolerance, 1e-14, 1)
        require_count("sampler.max_nfe", max_nfe)
        self.tolerance, self.max_nfe = tolerance, max_nfe

    def __call__(
        self, field: Field, x: Tensor, generator: Generator | None = None, backwards: bool = False
    ) -> Tensor:
        from torchdiffeq import odeint

        calls = count(1)

        def slope(t: Tensor, x: Tensor) -> Tensor:
            if next(calls) > self.max_nfe:
                raise Failed(
                    f"dopri5 used {self.max_nfe} evaluations without finishing: the field is stiff."
                    " Raise sampler.tolerance or sampler.max_nfe, or use a fixed-step sampler."
                )
            v = field(x, t.to(x.dtype).clamp(0, 1).expand(len(x)))
            if not v.isfinite().all():
                raise Failed(f"dopri5 met a velocity that is not finite at t = {t.item():.3g}.")
            return v

        def worst(error: Tensor) -> Tensor:
            return error.reshape(len(x), -1).square().mean(1).max().sqrt()

        clock = torch.float64 if float64_device(x.device) == x.device else torch.float32
        times = x.new_tensor([1, 0] if backwards else [0, 1], dtype=clock)
        # Without both of the last two options, torchdiffeq evaluates far outside [0, 1].
        options = {"norm": worst, "step_t": times[1:], "first_step": 0.05, "dtype": clock}
        states: Tensor = odeint(
            slope, x, times, rtol=self.tolerance, atol=self.tolerance, options=options
        )
        return space_of(field).project(states[-1])
