"""A residual MLP, for tables."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rectiflow.errors import require_count, require_number
from rectiflow.networks.base import Network
from rectiflow.networks.columns import WIDTH, ColumnEncoder
from rectiflow.networks.embedding import zeroed

CLOCK = 16  # Features of the time.
NEAREST = 2e-3  # The least 1 − t that they tell apart.


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(width + CLOCK, width), zeroed(nn.Linear(width, width))

    def forward(self, h: Tensor, clock: Tensor) -> Tensor:
        inner = self.first(torch.cat([F.layer_norm(h, h.shape[1:]), clock.to(h)], 1))
        update: Tensor = self.last(F.silu(inner))
        return h + update


class Residual(Network):
    """`depth` blocks of two layers of `width` units, for points of any `shape`.

    Places on a map have detail at every scale. For them it also sees `waves` random plane waves, of
    up to `sharpest` radians a unit, each of which fades in once the noise is finer than it.
    The first `attended` features of `given` pass through `attention` layers of their own.
    """

    rates: Tensor
    directions: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        spans: bool = False,
        width: int = 192,
        depth: int = 3,
        waves: int = 0,
        sharpest: float = 100.0,
        given_shape: Sequence[int] = (0,),
        attended: int = 0,
        attention: int = 3,
    ) -> None:
        super().__init__()
        require_count("network.width", width)
        require_count("network.depth", depth, most=1000)
        require_count("network.waves", waves, 0)
        require_number("network.sharpest", sharpest, 1)
        size = math.prod(shape)
        self.input_scale = min(max((32 / size) ** 0.5, 1), 4)
        self.register_buffer("rates", torch.linspace(1, 16, CLOCK // 2), persistent=False)
        lengths = torch.logspace(0.3, math.log10(sharpest), waves)
        self.register_buffer("directions", F.normalize(torch.randn(size, waves), dim=0) * lengths)
        require_count("network.attention", attention, 0, 100)
        self.attended = attended if attention else 0
        self.encoder = ColumnEncoder(attended, attention) if self.attended else None
        known = math.prod(given_shape) + (WIDTH - attended if self.attended else 0)
        self.first = nn.Linear(size + CLOCK + 2 * waves + known, width)
        self.label = nn.Embedding(classes + 1, width) if classes else None
        self.span = zeroed(nn.Linear(1, width, bias=False)) if spans else None
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.last = zeroed(nn.Linear(width, size))

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        label: Tensor | None = None,
        span: Tensor | None = None,
        given: Tensor | None = None,
    ) -> Tensor:
        if self.encoder is not None and given is not None:
            numbers, rest = given.tensor_split([self.attended], 1)
            given = torch.cat([self.encoder(numbers), rest], 1)
        flat, left = x.flatten(1), 1 + NEAREST - t[:, None]
        phase = (left + left.log() / -math.log(NEAREST)) / 2 * self.rates
        clock = torch.cat([phase.sin(), phase.cos()], 1)
        inputs = [self.input_scale * flat, clock, *([] if given is None else [given.flatten(1)])]
        if self.directions.shape[1]:
            with torch.autocast(x.device.type, enabled=False):
                phase = flat @ self.directions
            fade = 1 / (1 + left.square() * self.directions.square().sum(0) / 4)
            inputs += [fade * phase.sin(), fade * phase.cos()]
        h = self.first(torch.cat(inputs, 1))
        if self.label is not None and label is not None:
            h = h + self.label(label + 1).to(h)
        if self.span is not None and span is not None:
            h = h + self.span(self.input_scale * span[:, None])
        for block in self.blocks:
            h = block(h, clock)
        output: Tensor = self.last(h)
        return output.view_as(x)
