"""Velocity fields as samplers see them: functions of (x, t), with t of shape (n,)."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rectiflow.flows.conditions import Condition, rows_of
from rectiflow.flows.paths import Path
from rectiflow.flows.precision import wide
from rectiflow.flows.schedulers import Schedule, off_zero, per_sample
from rectiflow.flows.spaces import EUCLIDEAN, Field, Space

__all__ = ["Field", "Guided", "ModelField", "change_scheduler", "score"]


@dataclass
class Guided:
    """Classifier-free guidance, v∅ + w (v − v∅). Ho and Salimans, arXiv 2207.12598.

    `blank` is the single row of the condition that stands for ∅.
    """

    model: Callable[..., Tensor]
    blank: Condition
    weight: float
    evaluations = 2

    def __call__(self, x: Tensor, t: Tensor, **condition: Tensor) -> Tensor:
        blank = {name: value.expand_as(condition[name]) for name, value in self.blank.items()}
        free = self.model(x, t, **condition | blank)
        return free.lerp(self.model(x, t, **condition), self.weight)


@dataclass
class ModelField:
    """A model with its condition, of one row or n, bound. It counts evaluations in `nfe`."""

    model: Callable[..., Tensor]
    condition: Condition | None = None
    averages: bool = False
    batch_size: int = 2**31
    space: Space = EUCLIDEAN
    path: Path = field(default_factory=Path)
    nfe: int = 0

    def __call__(self, x: Tensor, t: Tensor, span: float = 0.0) -> Tensor:
        """The velocity at t or, from a MeanFlow model, its average over [t, t + span]."""
        self.nfe += getattr(self.model, "evaluations", 1)
        n = x.shape[0]  # len(x) would fix the batch size of an exported graph.
        condition = {k: c.expand(n, *c.shape[1:]) for k, c in (self.condition or {}).items()}
        if self.averages:
            condition["span"] = torch.full_like(t, span)
        if n <= self.batch_size:
            return self.model(x, t, **condition)
        parts = [slice(i, i + self.batch_size) for i in range(0, n, self.batch_size)]
        return torch.cat([self.model(x[i], t[i], **rows_of(condition, i)) for i in parts])


def within(model: Callable[..., Tensor], start: float, end: float) -> Callable[..., Tensor]:
    """The field whose times 0 and 1 are the model's `start` and `end`."""

    def part(x: Tensor, t: Tensor, **condition: Tensor) -> Tensor:
        return (end - start) * model(x, start + (end - start) * t, **condition)

    return part


def end_points(s: Schedule, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The (x0, x1) that solve x = α x1 + β x0 and v = α' x1 + β' x0."""
    wronskian = off_zero(s.wronskian)
    return (s.d_alpha * x - s.alpha * v) / wronskian, (s.beta * v - s.d_beta * x) / wronskian


def score(path: Path, x: Tensor, t: Tensor, v: Tensor) -> Tensor:
    """∇ log p_t(x) = −E[noise | x] / s, from the marginal velocity v of a Gaussian path.

    x, v and the result have shape (n, ...), and t has shape (n,).
    """
    s = path.gaussian_form(per_sample(t, x))
    return -end_points(s, x, v)[0] / s.beta


def change_scheduler(field: Callable[..., Tensor], old: Path, new: Path) -> Callable[..., Tensor]:
    """The marginal field of `new`, from that of `old`.

    Gaussian paths at the same ratio α/s hold the same points up to scale, so they share their
    estimates of the noise and the data.
    """
    # The ends are left out because a scheduler may stand still there, which hides the end points.
    times = torch.linspace(1e-3, 1 - 1e-4, 8192, dtype=torch.float64)
    known = old.gaussian_form(times)
    angles = torch.atan2(known.alpha, known.beta)

    def changed(x: Tensor, r: Tensor, **arguments: object) -> Tensor:
        wanted = new.gaussian_form(per_sample(r, x))
        angle = wide(torch.atan2(wanted.alpha, wanted.beta).flatten())
        grid, table = times.to(angle), angles.to(angle)
        i = torch.searchsorted(table, angle).clamp(1, len(table) - 1)
        share = ((angle - table[i - 1]) / (table[i] - table[i - 1])).clamp(0, 1)
        t = grid[i - 1].lerp(grid[i], share).to(x)
        s = old.gaussian_form(per_sample(t, x))
        y = x * (s.alpha + s.beta) / (wanted.alpha + wanted.beta)
        x0, x1 = end_points(s, y, field(y, t, **arguments))
        return wanted.d_alpha * x1 + wanted.d_beta * x0

    return changed
