"""Layers that the networks for series, images and volumes share."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rectiflow.errors import require, require_count
from rectiflow.networks.embedding import zeroed


class Patches(nn.Module):
    """Folds each patch of `size` along every axis into channels, and back."""

    def __init__(self, shape: Sequence[int], size: int) -> None:
        super().__init__()
        require(
            2 <= len(shape) <= 4,
            "This network takes channels along one, two or three axes, and not points of shape"
            f" {shape}: use network=mlp, or data=table for rows.",
        )
        require_count("network.patch", size, most=1024)
        self.size, self.sides, self.axes = size, [*shape[1:]], len(shape) - 1
        self.volume, self.grid = size**self.axes, [-(-side // size) for side in self.sides]
        self.channels, self.count = shape[0] * self.volume, math.prod(self.grid)

    def fold(self, x: Tensor, given: Tensor | None = None) -> Tensor:
        x = x if given is None else torch.cat([x, given], 1)
        x = F.pad(x, [k for side in self.sides[::-1] for k in (0, -side % self.size)])
        x = x.reshape(*x.shape[:2], *(k for side in self.grid for k in (side, self.size)))
        return x.permute(0, 1, *range(3, x.ndim, 2), *range(2, x.ndim, 2)).flatten(1, self.axes + 1)

    def unfold(self, x: Tensor) -> Tensor:
        x = x.unflatten(1, (-1, *[self.size] * self.axes))
        x = x.permute(0, 1, *(2 + i + k for i in range(self.axes) for k in (self.axes, 0)))
        x = x.reshape(*x.shape[:2], *(side * self.size for side in self.grid))
        return x[:, :, *(slice(side) for side in self.sides)]


class Dropout(nn.Dropout):
    """A CPU draws random numbers one at a time, so each is cut into four of 16 bits."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and 0 < self.p < 0.99) or torch.compiler.is_compiling():
            return super().forward(x)
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        bits = draws.view(torch.int16).as_strided(x.shape, torch.empty_like(x).stride())
        return x * (bits >= round((self.p - 0.5) * 2**16)).to(x.dtype).div_(1 - self.p)


class Attention(nn.Module):
    """Multi-head self-attention over (n, tokens, width)."""

    def __init__(self, width: int, head_width: int = 64, start_at_zero: bool = True) -> None:
        super().__init__()
        self.heads = width // head_width if width % head_width == 0 else 1
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        if start_at_zero:
            zeroed(self.merge)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if q.is_cpu and q.dtype == torch.bfloat16 and x.shape[1] <= 256:
            # On a CPU, plain products reach the bfloat16 instructions and the fused kernel may not.
            heads = (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v
        else:
            heads = F.scaled_dot_product_attention(q, k, v)
        merged: Tensor = self.merge(heads.transpose(1, 2).flatten(2))
        return merged
