"""Velocity fields as samplers see them: functions of (x, t), with t of shape (n,)."""

from collections.abc import Callable

import torch
from torch import Tensor

from rectiflow.flows.paths import Path
from rectiflow.flows.schedulers import Schedule, off_zero, per_sample

Field = Callable[[Tensor, Tensor], Tensor]


class ModelField:
    """A model with its labels bound. It counts network evaluations per sample in `nfe`.

    Classifier-free guidance (Ho and Salimans, arXiv 2207.12598) is v∅ + w (v_label − v∅), so w = 1
    is plain conditional sampling. Label −1 stands for ∅.
    """

    def __init__(
        self,
        model: Callable[..., Tensor],
        label: Tensor | None = None,
        guidance: float = 1.0,
        averages: bool = False,
        batch_size: int = 2**31,
    ) -> None:
        self.model, self.label, self.guidance = model, label, guidance
        self.averages, self.batch_size = averages, batch_size
        self.nfe = 0

    def __call__(self, x: Tensor, t: Tensor, span: float = 0.0) -> Tensor:
        """The velocity at t or, from a MeanFlow model, its average over [t, t + span]."""
        condition = {"span": torch.full_like(t, span)} if self.averages else {}
        if self.label is None:
            return self.evaluate(x, t, **condition)
        label = self.label.expand(len(x))
        v = self.evaluate(x, t, label=label, **condition)
        if self.guidance == 1:
            return v
        free = self.evaluate(x, t, label=torch.full_like(label, -1), **condition)
        return free.lerp(v, self.guidance)

    def evaluate(self, x: Tensor, t: Tensor, **condition: Tensor) -> Tensor:
        self.nfe += 1
        if len(x) <= self.batch_size:
            return self.model(x, t, **condition)
        parts = [slice(i, i + self.batch_size) for i in range(0, len(x), self.batch_size)]
        return torch.cat(
            [self.model(x[i], t[i], **{key: c[i] for key, c in condition.items()}) for i in parts]
        )


def end_points(s: Schedule, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The (x0, x1) that solve x = α x1 + β x0 and v = α' x1 + β' x0."""
    wronskian = off_zero(s.wronskian)
    return (s.d_alpha * x - s.alpha * v) / wronskian, (s.beta * v - s.d_beta * x) / wronskian


def score(path: Path, x: Tensor, t: Tensor, v: Tensor) -> Tensor:
    """∇ log p_t(x) = −E[noise | x] / s, from the marginal velocity v of a Gaussian path."""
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
        grid, table = times.to(x.device), angles.to(x.device)
        angle = torch.atan2(wanted.alpha, wanted.beta).flatten().double()
        i = torch.searchsorted(table, angle).clamp(1, len(table) - 1)
        share = ((angle - table[i - 1]) / (table[i] - table[i - 1])).clamp(0, 1)
        t = grid[i - 1].lerp(grid[i], share).to(x.dtype)
        s = old.gaussian_form(per_sample(t, x))
        y = x * (s.alpha + s.beta) / (wanted.alpha + wanted.beta)
        x0, x1 = end_points(s, y, field(y, t, **arguments))
        return wanted.d_alpha * x1 + wanted.d_beta * x0

    return changed
