"""Conditioning on any part of the point itself, by training under random masks.

The known values are `given`, with NaN for the others. Their coordinates are `held`: the network
does not see them, they do not move, and they have no loss. A gap in a training row is held too.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows.codecs import Codec
from rectiflow.flows.columns import Columns
from rectiflow.flows.conditions import Condition
from rectiflow.flows.discrete import MASK
from rectiflow.flows.given import Given, GivenColumns, GivenImage
from rectiflow.flows.numbers import log_normal
from rectiflow.flows.randomness import uniform
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.spec import DataSpec

NOTHING = 0.1  # The share of masks that give nothing.


class Masked(Given):
    """Implement `hidden` and `held`."""

    partial = True
    moving: int  # How many leading coordinates or channels move; any others are tokens.
    flags: int  # How many of them `held` has.

    def hidden(self, x: Tensor, generator: Generator | None) -> Tensor:
        """A random mask that broadcasts over x, true where the value is to be generated."""
        raise NotImplementedError

    def held(self, known: Tensor) -> Tensor:
        """From which values are known, which of the model's coordinates are, as 0 or 1."""
        raise NotImplementedError

    def hide(self, x: Tensor, generator: Generator | None) -> Tensor:
        nothing = per_sample(uniform(len(x), generator).to(x.device) < NOTHING, x)
        return x.masked_fill(self.hidden(x, generator) | nothing, torch.nan)

    def of_values(self, values: Tensor) -> Condition:
        return super().of_values(values) | {"held": self.held(values.isfinite())}

    def of_data(self, x: Tensor, beside: Condition, generator: Generator | None) -> Condition:
        shown = self.hide(x, generator)
        return self.of_values(shown) | {"held": self.held(shown.isfinite() | x.isnan())}

    def sample(self, n: int, generator: Generator) -> Condition:
        nothing = self.of_values(self.values(None))
        return {name: row.expand(n, *row.shape[1:]).clone() for name, row in nothing.items()}

    def network_settings(self) -> dict[str, Any]:
        return {"given_shape": [self.shape[0] + self.flags, *self.shape[1:]]}

    def velocity(self, model: Callable[..., Tensor], x: Tensor, condition: Condition) -> Tensor:
        others = dict(condition)
        given = others.pop("given")
        held = others.pop("held", given.new_zeros(len(given), self.flags, *given.shape[2:]))
        v = model(x * (1 - held), given=torch.cat([given, held], 1), **others)
        return torch.cat(
            [v[:, : self.moving] * (1 - held[:, : self.moving]), v[:, self.moving :]], 1
        )

    def target(self, target: Tensor, condition: Condition) -> Tensor:
        rest = torch.full_like(target, MASK)
        rest[:, : self.moving] = 0
        return target.where(condition["held"] == 0, rest)

    def complete(self, x: Tensor, values: Tensor) -> Tensor:
        return x.where(values.to(x.device).isnan(), values.to(x))

    def beside(self, spec: DataSpec, x: Tensor, values: Tensor) -> tuple[DataSpec, Tensor]:
        return spec, x

    def uncounted(self, codec: Codec, x: Tensor, condition: Condition) -> Tensor:
        terms = log_normal(codec.encode(x))
        if isinstance(codec, Columns):
            require(not codec.space(), "With places or angles, log_prob takes no given=.")
            terms = terms + codec.numbers.log_slopes(x[:, codec.numeric])
        return (terms * condition["held"].to(terms)).flatten(1).sum(1)


class AnyColumns(Masked, GivenColumns):
    """Each row hides a number of columns that is uniform from one to all."""

    def lay_out(self, codec: Columns) -> None:
        """Learn which column each of the model's coordinates belongs to."""
        self.owners = [*codec.numeric, *codec.place[:1] * 3, *codec.angles]
        self.moving, self.place = len(self.owners), codec.place
        self.owners += [j for j, _ in codec.tokens]
        self.flags = len(self.owners)

    def hidden(self, x: Tensor, generator: Generator | None) -> Tensor:
        u = uniform(x.numel(), generator).view(x.shape).to(x.device)
        if self.place:
            u[:, self.place[1]] = u[:, self.place[0]]
        chosen = (uniform(len(x), generator).to(x.device) * x.shape[1]).long()
        return u <= u.gather(1, chosen[:, None])

    def held(self, known: Tensor) -> Tensor:
        together = (known[:, self.place[:1]] == known[:, self.place[1:]]).all()
        require(together, "Give both the latitude and the longitude, or neither.")
        return known[:, self.owners].float()


class Inpainting(Masked, GivenImage):
    """Hides a box, all but a box, one side of a line, or scattered pixels."""

    flags = 1

    def __init__(self, value_shape: list[int], white: float | None = None) -> None:
        super().__init__(value_shape, value_shape[1:], white)
        self.moving = value_shape[0]

    def hidden(self, x: Tensor, generator: Generator | None) -> Tensor:
        n, _, height, width = x.shape
        kind, turn, offset, *sides = uniform(7 * n, generator).to(x).view(7, n, 1, 1)
        down, across = (torch.linspace(-1, 1, k).to(x) for k in (height, width))
        box = torch.ones(n, height, width, dtype=torch.bool, device=x.device)
        for axis, middle, size in [(down[:, None], *sides[:2]), (across, *sides[2:])]:
            box &= (axis - 1.6 * (middle - 0.5)).abs() < 0.2 + 0.6 * size
        # Most lines that people draw are level or upright.
        angle = math.tau * torch.where(kind < 0.75, (4 * turn).floor() / 4, turn)
        side = angle.cos() * down[:, None] + angle.sin() * across < 1.2 * (offset - 0.5)
        dots = uniform(box.numel(), generator).to(x).view(box.shape) < offset.sqrt()
        return torch.where(kind < 0.45, box ^ (kind < 0.1), side.where(kind < 0.9, dots))[:, None]

    def held(self, known: Tensor) -> Tensor:
        require((known == known[:, :1]).all(), "A pixel must be NaN in all its channels, or none.")
        return known[:, :1].float()
