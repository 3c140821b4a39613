"""Training objectives. The CFM loss is E ‖v(x_t, t) − target‖², averaged over dimensions.

It differs by a constant from the FM loss E ‖v − u_t‖² against the marginal field u_t, so both have
the same gradient (Lipman et al., arXiv 2210.02747).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Optimizer

from rectiflow.errors import require_number
from rectiflow.flows.conditions import Condition, moved_to, rows_of
from rectiflow.flows.fields import ModelField
from rectiflow.flows.model import VelocityModel
from rectiflow.flows.needs import Need
from rectiflow.flows.paths import Path, conditional_field
from rectiflow.flows.randomness import uniform
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.snapshots import Stops
from rectiflow.flows.spaces import space_of
from rectiflow.flows.times import Times

Model = Callable[..., Tensor]
POSTERIOR_POOL = 256
# Above this, a point's own x1 takes all the posterior weight at nearly every time.
MAX_POSTERIOR_DIMENSION = 16


class Pairs(NamedTuple):
    """Both ends of n paths, each of shape (n, ...), in the model's units."""

    x0: Tensor
    x1: Tensor
    condition: Condition
    stops: Stops | None = None  # Where paths pass through several snapshots.

    def at(
        self, model: VelocityModel, t: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        """The points at times t of shape (n,), and the model's targets there."""
        if self.stops:
            return self.stops.at(model.path, t, generator)
        x, target = model.space.between(model.path, self.x0, self.x1, t, generator)
        return x, model.conditioning.target(target, self.condition)


class Batch(NamedTuple):
    """Points x of shape (n, ...) on their paths, at times t of shape (n,), and their velocities."""

    x: Tensor
    t: Tensor
    target: Tensor
    condition: Condition

    def rows(self, i: Any) -> Batch:
        return Batch(self.x[i], self.t[i], self.target[i], rows_of(self.condition, i))

    def to(self, device: torch.device, non_blocking: bool = False) -> Batch:
        x, t, target = (v.to(device, non_blocking=non_blocking) for v in self[:3])
        return Batch(x, t, target, moved_to(self.condition, device))


class Objective(nn.Module):
    """From a model and pairs to a loss. Implement `forward`; parameters of its own train too.

    `draw` makes every random choice and reads no weights, so a run can do it ahead of the step, and
    alike on any number of processes.
    """

    averages = False  # Whether the network takes `span`.
    needs: tuple[Need, ...] = ()
    lead = 0.0  # The model's `lead`, if it is distilled to one step straight from round 1.
    pooled = False  # Whether `judge` compares whole sets, which `draw` makes.

    def learn_from(self, teacher: Any, student: Any) -> None:
        """Before a stage that is taught as it trains: round 1's flow, and the stage's own."""

    def tune(self, optimizer: Optimizer) -> None:
        """Change the optimiser's groups, before its first step."""

    def judge(self, model: VelocityModel, batch: Batch) -> Tensor:
        """What validation logs, and the best weights are chosen by: the CFM loss."""
        v = ModelField(model, batch.condition, model.averages)(batch.x, batch.t)
        return model.space.error(v, batch.target).mean()

    def draw_times(
        self, times: Times, n: int, generator: Generator | None = None
    ) -> tuple[Tensor, Condition]:
        """t of shape (n,), and whatever else the model is conditioned on."""
        return times(n, generator), {}

    def draw(
        self,
        model: VelocityModel,
        pairs: Pairs,
        times: Times,
        generator: Generator | None = None,
        posterior: bool = False,
    ) -> Batch:
        """A random point on each pair's path, with `posterior_target` as its target if asked."""
        x1, condition = pairs.x1, pairs.condition
        t, more = self.draw_times(times, len(x1), generator)
        shown = model.conditioning.for_training(condition, generator) | more
        x, target = pairs.at(model, t := t.to(x1), generator)
        batch = Batch(x, t, target, shown)
        if not posterior:
            return batch
        return batch._replace(
            target=posterior_target(model.path, batch, x1, condition.get("label"))
        )

    def forward(self, model: Model, batch: Batch) -> Tensor:
        """The mean loss, a scalar. The velocity is `model(batch.x, batch.t, **batch.condition)`."""
        raise NotImplementedError


class CFM(Objective):
    """Conditional flow matching.

    With `huber` = c > 0, a sample's mean squared error e counts as the pseudo-Huber loss
    √(e + c²) − c (Lee et al., arXiv 2405.20320). That fits the mean only where x_t fixes the
    target, as it nearly does on reflow pairs.
    """

    def __init__(self, huber: float = 0.0) -> None:
        super().__init__()
        require_number("huber", huber, 0)
        self.huber = huber

    def forward(self, model: Model, batch: Batch) -> Tensor:
        v = model(batch.x, batch.t, **batch.condition)
        return self.penalty(space_of(model).error(v, batch.target)).mean()

    def penalty(self, error: Tensor) -> Tensor:
        return (error + self.huber**2).sqrt() - self.huber if self.huber else error


class Robust(Objective):
    """The logarithm of a sample's mean absolute error, for distillation.

    Where a small student cannot tell which of two images its teacher made, the squared error asks
    for their blend. This asks for one of them.
    """

    def forward(self, model: Model, batch: Batch) -> Tensor:
        error = (model(batch.x, batch.t, **batch.condition) - batch.target).abs()
        return (error.flatten(1).mean(1) + 1e-3).log().mean()


class MeanFlow(CFM):
    """Learns the average velocity u(x, t, h) over [t, t + h] (Geng et al., arXiv 2505.13447).

    Differentiating h u = ∫ v along a trajectory, with t + h held, gives the MeanFlow identity
    u = v + h du/dt. A share `distinct` of the samples has h > 0; the rest is flow matching.
    A sample with error e has weight (e + 10⁻³)^−power.
    """

    averages, needs = True, (Need.FLAT,)

    def __init__(self, distinct: float = 0.5, power: float = 0.5, huber: float = 0.0) -> None:
        super().__init__(huber)
        require_number("objective.distinct", distinct, 0, 1)
        require_number("objective.power", power, 0, 1)
        self.distinct, self.power = distinct, power

    def draw_times(
        self, times: Times, n: int, generator: Generator | None = None
    ) -> tuple[Tensor, Condition]:
        t, other = times(n, generator), times(n, generator)
        other = torch.where(uniform(n, generator) < self.distinct, other, t)
        return torch.minimum(t, other), {"span": (t - other).abs()}

    def forward(self, model: Model, batch: Batch) -> Tensor:
        error = space_of(model).error(*mean_flow_identity(model, batch))
        return (self.penalty(error) * (error.detach() + 1e-3) ** -self.power).mean()


def mean_flow_identity(model: Model, batch: Batch) -> tuple[Tensor, Tensor]:
    """Both sides of u = v + h du/dt, each shaped like x. The right one carries no gradient."""
    x, t, v, condition = batch
    span, one = condition["span"], torch.ones_like(t)

    def average(x: Tensor, t: Tensor, span: Tensor) -> Tensor:
        return model(x, t, **condition | {"span": span})

    with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no forward-mode derivative.
        u, du_dt = torch.func.jvp(average, (x, t, span), (v, one, -one))[:2]
    return u, v + per_sample(span, x) * du_dt.detach()


def posterior_target(
    path: Path, batch: Batch, x1: Tensor, label: Tensor | None, pool: int = POSTERIOR_POOL
) -> Tensor:
    """E[target | x_t, the data points of its pool]: the same mean, with less variance.

    Each x_t could have come from any point of its pool (that has its label), with posterior
    weight ∝ N(x_t; α x1, s² I). That holds only for independent normal noise. Xu et al.,
    arXiv 2302.00670. Pools are runs of `pool` rows, so the work is linear in their number.
    """
    if 0 < (whole := len(x1) // pool * pool) < len(x1):
        parts = [
            posterior_target(path, batch.rows(i), x1[i], label if label is None else label[i], pool)
            for i in (slice(whole), slice(whole, None))
        ]
        return torch.cat(parts)
    x, data = batch.x.flatten(1), x1.flatten(1)
    alpha, spread, _, _ = path.gaussian_form(batch.t[:, None])
    # Near the data, a point's own x1 takes all the weight and the logits lose their precision.
    usable = spread > 0.01 * data.square().mean().sqrt()
    precision = torch.where(usable, spread**-2, 0)

    def pools(values: Tensor) -> Tensor:
        return values.reshape(-1, 1, min(pool, len(x)), *values.shape[1:])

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
