"""The codec of a table's numbers.

A tame column is only standardised, which keeps its density smooth. Any other goes through its own
distribution function F, linear between knots, to z = Φ⁻¹(F(x)): that holds its bounds, tails and
point masses. Beyond the knots it goes on in a straight line, so that any number has a code.
Training spreads a value over all that rounds to it, and a point mass over its whole share of z.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows.codecs import Standardise
from rectiflow.flows.marginals import grid_of, is_even, is_tame, knots, spikes
from rectiflow.flows.randomness import normal_like, uniform

FEW = 20  # Values, below which a column is more of a choice than a measure.


def log_normal(z: Tensor) -> Tensor:
    return -(z.square() + math.log(math.tau)) / 2


class Numbers(Standardise):
    """For x of shape (n, d), in which NaN is missing and gets noise. With `rank_all`, none is tame.

    Decoded values are rounded as the data was, and keep to the bounds that it presses against.
    With `walls`, a uniform column is only standardised, and samples are reflected at its ends.
    Ranks would bend the thin posteriors that such a prior often has.
    """

    walled: Sequence[int] = ()

    def __init__(self, rank_all: bool = False, walls: bool = False) -> None:
        self.rank_all, self.walls = rank_all, walls

    def fit(self, x: Tensor) -> None:
        facts, curves = [], {}
        for j in range(x.shape[1]):
            column = np.sort(x[:, j].double().numpy())
            column = column[: max(len(column) - np.isnan(column).sum(), 1)]
            values, counts = np.unique(np.nan_to_num(column), return_counts=True)
            (unit, step), low, high = grid_of(values), values[0], values[-1]
            mean, std = (column.mean(), column.std()) if low < high else (low, 0.0)
            require(np.isfinite(std), "The data's values are too large to square. Rescale them.")
            spread = column[-1 - len(column) // 10] - column[len(column) // 10] or std
            repeats = (counts == 1).sum() < 0.05 * len(column)
            masses = spikes(values, counts, spread) | (repeats and len(values) <= FEW)
            atoms = masses | (repeats and (unit <= 1 or self.rank_all))
            if self.walls and not atoms.any() and is_even(column):
                self.walled = [*self.walled, j]
            elif std and (self.rank_all or atoms.any() or not is_tame(column)):
                curves[j], std = knots(values, counts, step, atoms), min(std, spread)
            floor = low if masses[0] else 0 if 0 <= low < 0.25 * column.std() else -np.inf
            facts.append([mean, std, unit, step, low, high, floor, high if masses[-1] else np.inf])
        table = torch.tensor(facts, dtype=torch.float64).reshape(-1, 8).T.contiguous()
        self.mean, self.scale, self.unit, self.step = table[:4]
        self.low, self.high, self.floor, self.ceiling = table[4:]
        self.ranked, self.linear = [*curves], not curves
        self.last = torch.tensor([len(x) - 1 for x, _ in curves.values()], dtype=torch.long)[
            :, None
        ]
        size = max((len(x) for x, _ in curves.values()), default=0)
        padded = [[np.pad(k, (0, size - len(k)), "edge") for k in both] for both in curves.values()]
        self.x, self.u = torch.tensor(np.array(padded)).reshape(len(curves), 2, size).unbind(1)
        self.reach = -torch.special.ndtri(self.u[:, :1])

    def encode(self, x: Tensor, within: Tensor | None = None) -> Tensor:
        """`within` says where in its share a point mass goes. The default is the middle."""
        z = super().encode(x)
        if self.ranked:
            share = None if within is None else within[:, self.ranked].T
            z[:, self.ranked] = self.rank(x[:, self.ranked].T, share)[0].T
        return z

    def rank(self, x: Tensor, within: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """z and log dz/dx, for the ranked columns as rows. A point mass counts with its mass."""
        x, edges, scale = x.double(), self.x.contiguous(), self.scale[self.ranked, None]
        inside = x.nan_to_num().clamp(edges[:, :1], edges[:, -1:]).contiguous()
        i = torch.searchsorted(edges, inside.detach())
        flat = (edges.gather(1, (i + 1).minimum(self.last)) == inside) & (i < self.last)
        i = (i - 1 + flat.long()).clamp(min=0)
        (x0, x1), (u0, u1) = ([k.gather(1, i), k.gather(1, i + 1)] for k in (edges, self.u))
        width = torch.where(flat, 1, x1 - x0)
        share = torch.where(flat, 0.5 if within is None else within, (inside - x0) / width)
        share = torch.where(flat & (x != inside), (x > inside).double(), share)
        z = torch.special.ndtri(u0 + share * (u1 - u0))
        slope = torch.where(x == inside, ((u1 - u0) / width).log() - log_normal(z), -scale.log())
        return z + (x - inside) / scale, slope

    def draw(self, x: Tensor, generator: Generator) -> Tensor:
        if self.linear and not self.step.any():
            z = self.encode(x).float()
        else:
            u = uniform(x.numel(), generator).view(x.shape).to(x.device, torch.float64)
            z = self.encode(x + self.step * (u - 0.5), u).float()
        empty = z.isnan() | (self.scale == 0)
        return torch.where(empty, normal_like(z, generator), z) if empty.any() else z

    def unrounded(self, z: Tensor) -> Tensor:
        x = super().decode(z)
        if self.ranked:
            own, levels = z[:, self.ranked].T.double(), self.u.contiguous()
            inside = own.maximum(-self.reach).minimum(self.reach).contiguous()
            if torch.compiler.is_exporting():  # ONNX has no search, and no erf in float64.
                u = (1 + (inside.float() / 2**0.5).erf().double()) / 2
                i = (u[..., None] > levels[:, None]).long().sum(2)
            else:
                u = torch.special.ndtr(inside)
                i = torch.searchsorted(levels, u.detach())
            i = i.clamp(min=1).minimum(self.last)
            (x0, x1), (u0, u1) = ([k.gather(1, i - 1), k.gather(1, i)] for k in (self.x, levels))
            beyond = (own - inside) * self.scale[self.ranked, None]
            x[:, self.ranked] = (x0 + ((u - u0) / (u1 - u0)).clamp(0, 1) * (x1 - x0) + beyond).T
        return x

    def decode(self, z: Tensor) -> Tensor:
        """The gradient is that before rounding."""
        x, on_grid = self.unrounded(z), self.step > 0
        step, unit = self.step.where(on_grid, 1), self.unit.where(on_grid, 1)
        rounded = ((self.low + ((x - self.low) / step).round() * step) * unit).round() / unit
        kept: Tensor = (rounded + 0).where(on_grid, x).maximum(self.floor).minimum(self.ceiling)
        return kept.detach() + (x - x.detach()) if z.requires_grad else kept

    def confine(self, x: Tensor) -> Tensor:
        inside = x.clamp(self.low, self.high)
        inside[:, self.walled] += (inside - x)[:, self.walled]
        return inside.clamp(self.low, self.high)

    def log_slopes(self, x: Tensor) -> Tensor:
        logs = super().log_slopes(x).clone()
        if self.ranked:
            logs[:, self.ranked] = self.rank(x[:, self.ranked].T)[1].T
        return logs

    def stretch(self, z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            leaf = z.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.unrounded(leaf).sum(), leaf)
        return self.unrounded(z), slope
