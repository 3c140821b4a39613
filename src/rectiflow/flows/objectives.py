"""Training objectives. The CFM loss is E ‖v(x_t, t) − target‖², averaged over dimensions.

It differs by a constant from the FM loss E ‖v − u_t‖² against the marginal field u_t, so both have
the same gradient (Lipman et al., arXiv 2210.02747).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from rectiflow.errors import require_number
from rectiflow.flows.paths import Path, conditional_field
from rectiflow.flows.randomness import uniform
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.times import Times

Frame = Callable[[Tensor, Tensor], dict[str, Tensor]]


class Batch(NamedTuple):
    x: Tensor
    t: Tensor
    target: Tensor
    condition: dict[str, Tensor]


class CFM:
    """Conditional flow matching.

    With `huber` = c > 0, a sample's mean squared error e counts as the pseudo-Huber loss
    √(e + c²) − c (Lee et al., arXiv 2405.20320). That fits the mean only where x_t fixes the
    target, as it nearly does on reflow pairs.
    """

    averages = False

    def __init__(self, huber: float = 0.0) -> None:
        require_number("huber", huber, 0)
        self.huber = huber

    def draw_times(
        self, times: Times, n: int, generator: Generator | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """t, and whatever else the model is conditioned on."""
        return times(n, generator), {}

    def prepare(self, frame: Frame, batch: Batch) -> dict[str, Tensor]:
        """What can be added to the condition beforehand, for many steps at once."""
        return frame(batch.x, batch.t)

    def __call__(self, model: Callable[..., Tensor], batch: Batch) -> Tensor:
        v = model(batch.x, batch.t, **batch.condition)
        if not self.huber:
            return F.mse_loss(v, batch.target)
        return self.penalty(squared_error(v, batch.target)).mean()

    def penalty(self, error: Tensor) -> Tensor:
        return (error + self.huber**2).sqrt() - self.huber if self.huber else error


class Robust(CFM):
    """The logarithm of a sample's mean absolute error, for distillation.

    Where a small student cannot tell which of two images its teacher made, the squared error asks
    for their blend. This asks for one of them.
    """

    def __call__(self, model: Callable[..., Tensor], batch: Batch) -> Tensor:
        error = (model(batch.x, batch.t, **batch.condition) - batch.target).abs()
        return (error.flatten(1).mean(1) + 1e-3).log().mean()


class MeanFlow(CFM):
    """Learns the average velocity u(x, t, h) over [t, t + h] (Geng et al., arXiv 2505.13447).

    Differentiating h u = ∫ v along a trajectory, with t + h held, gives the MeanFlow identity
    u = v + h du/dt. A share `distinct` of the samples has h > 0; the rest is flow matching.
    A sample with error e has weight (e + 10⁻³)^−power.
    """

    averages = True

    def __init__(self, distinct: float = 0.5, power: float = 0.5, huber: float = 0.0) -> None:
        super().__init__(huber)
        require_number("objective.distinct", distinct, 0, 1)
        require_number("objective.power", power, 0, 1)
        self.distinct, self.power = distinct, power

    def draw_times(
        self, times: Times, n: int, generator: Generator | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        t, other = times(n, generator), times(n, generator)
        other = torch.where(uniform(n, generator) < self.distinct, other, t)
        return torch.minimum(t, other), {"span": (t - other).abs()}

    def prepare(self, frame: Frame, batch: Batch) -> dict[str, Tensor]:
        """The frame and, as d_NAME, its rate of change along the path."""
        x, t, v, _ = batch
        values, rates = torch.func.jvp(frame, (x, t), (v, torch.ones_like(t)))[:2]
        return {**values, **{f"d_{name}": rate for name, rate in rates.items()}}

    def __call__(self, model: Callable[..., Tensor], batch: Batch) -> Tensor:
        error = squared_error(*mean_flow_identity(model, batch))
        return (self.penalty(error) * (error.detach() + 1e-3) ** -self.power).mean()


def squared_error(v: Tensor, target: Tensor) -> Tensor:
    return (v - target).square().flatten(1).mean(1)


def mean_flow_identity(model: Callable[..., Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
    """Both sides of u = v + h du/dt. The right one carries no gradient."""
    x, t, v, condition = batch
    span, one = condition["span"], torch.ones_like(t)
    rates = {"span": -one} | {k[2:]: rate for k, rate in condition.items() if k.startswith("d_")}
    moving = {name: condition[name] for name in rates}
    fixed = {k: value for k, value in condition.items() if k.removeprefix("d_") not in rates}

    def average(x: Tensor, t: Tensor, moving: dict[str, Tensor]) -> Tensor:
        return model(x, t, **fixed, **moving)

    with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no forward-mode derivative.
        u, du_dt = torch.func.jvp(average, (x, t, moving), (v, one, rates))[:2]
    return u, v + per_sample(span, x) * du_dt.detach()


def posterior_target(
    path: Path, batch: Batch, x1: Tensor, label: Tensor | None, pool: int
) -> Tensor:
    """E[target | x_t, the data points of its pool]: the same mean, with less variance.

    Each x_t could have come from any point of its pool (that has its label), with posterior
    weight ∝ N(x_t; α x1, s² I). That holds only for independent normal noise. Xu et al.,
    arXiv 2302.00670.
    """
    x, data = batch.x.flatten(1), x1.flatten(1)
    alpha, spread, _, _ = path.gaussian_form(batch.t[:, None])
    # Near the data, a point's own x1 takes all the weight and the logits lose their precision.
    usable = spread > 0.01 * data.std()
    precision = torch.where(usable, spread**-2, 0)

    def pools(values: Tensor) -> Tensor:
        return values.reshape(-1, 1, pool, *values.shape[1:])

    # Up to a constant, the log weight is query · key, so the average is one attention call.
    query = pools(precision * alpha * torch.cat([x, -alpha / 2], 1))
    key = pools(torch.cat([data, data.square().sum(1, keepdim=True)], 1))
    allowed = None
    if label is not None:
        asked = pools(batch.condition["label"])[..., None]
        allowed = (asked < 0) | (asked == pools(label)[..., None, :])
    mean = F.scaled_dot_product_attention(query, key, key, allowed, scale=1.0).flatten(0, 2)
    averaged = conditional_field(path, x, mean[:, :-1], batch.t)
    return torch.where(usable, averaged, batch.target.flatten(1)).view_as(batch.target)
