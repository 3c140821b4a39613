"""A diffusion transformer with adaLN-Zero conditioning (Peebles and Xie, arXiv 2212.09748)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rectiflow.errors import require_count
from rectiflow.networks.base import Network
from rectiflow.networks.embedding import Embedding, zeroed
from rectiflow.networks.layers import Attention, Dropout, Patches


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift


class Residual(nn.Module):
    """x + gate · branch(modulated x), with shift, scale and gate read from the conditioning."""

    def __init__(self, width: int, branch: nn.Module, dropout: float) -> None:
        super().__init__()
        self.branch = nn.Sequential(branch, Dropout(dropout))
        self.controls = zeroed(nn.Linear(width, 3 * width))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        shift, scale, gate = self.controls(embedding).chunk(3, -1)
        update: Tensor = gate * self.branch(modulate(x, shift, scale))
        return x + update


class DiT(Network):
    """`depth` layers over the patches of series, images or volumes of `shape` (C, ...)."""

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        spans: bool = False,
        width: int = 128,
        depth: int = 4,
        patch: int = 4,
        dropout: float = 0.0,
        given_shape: Sequence[int] = (0,),
    ) -> None:
        super().__init__()
        require_count("network.width", width, 2)
        require_count("network.depth", depth, most=1000)
        self.patches = Patches(shape, patch)
        folded = self.patches.channels
        self.embedding = Embedding(width, width, classes, spans)
        self.first = nn.Linear(folded + given_shape[0] * self.patches.volume, width)
        self.position = nn.Parameter(0.2 * torch.randn(self.patches.count, width))
        self.layers = nn.ModuleList()
        for _ in range(depth):
            mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for branch in (Attention(width, start_at_zero=False), mlp):
                self.layers.append(Residual(width, branch, dropout))
        self.controls = zeroed(nn.Linear(width, 2 * width))
        self.last = zeroed(nn.Linear(width, folded))

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        label: Tensor | None = None,
        span: Tensor | None = None,
        given: Tensor | None = None,
    ) -> Tensor:
        embedding = self.embedding(t, label, span)[:, None]
        h = self.first(self.patches.fold(x, given).flatten(2).mT) + self.position
        for layer in self.layers:
            h = layer(h, embedding)
        h = self.last(modulate(h, *self.controls(embedding).chunk(2, -1)))
        return self.patches.unfold(h.mT.unflatten(2, self.patches.grid))
