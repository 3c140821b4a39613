"""Layers that the image networks share."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rectiflow.errors import require, require_count
from rectiflow.networks.embedding import zeroed


class Patches(nn.Module):
    """Folds each size × size patch of an image into channels, and back."""

    def __init__(self, shape: Sequence[int], size: int) -> None:
        super().__init__()
        require(len(shape) == 3, f"This network takes images, not shape {shape}: use network=mlp.")
        require_count("network.patch", size, most=1024)
        self.size, self.height, self.width = size, shape[1], shape[2]
        self.shape = (shape[0] * size**2, -(-self.height // size), -(-self.width // size))

    def fold(self, x: Tensor, given: Tensor | None = None) -> Tensor:
        x = x if given is None else torch.cat([x, given], 1)
        padding = (0, -self.width % self.size, 0, -self.height % self.size)
        return F.pixel_unshuffle(F.pad(x, padding), self.size)

    def unfold(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(x, self.size)[..., : self.height, : self.width]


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
