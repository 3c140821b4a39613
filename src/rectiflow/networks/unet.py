"""A U-Net in the layout of Ho et al., arXiv 2006.11239."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rectiflow.errors import require, require_count
from rectiflow.networks.base import Network
from rectiflow.networks.embedding import Embedding, zeroed
from rectiflow.networks.layers import Attention, Dropout, Patches


def convolution(axes: int, inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Module:
    return (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1](inputs, outputs, size, stride, size // 2)


def channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def everywhere(values: Tensor, like: Tensor) -> Tensor:
    """Values of shape (n, C), to broadcast along the axes of `like`."""
    return values[(..., *[None] * (like.ndim - 2))]


class Norm(nn.LayerNorm):
    """Normalises each pixel's channels. On channels-last memory this beats GroupNorm's speed."""

    def forward(self, x: Tensor) -> Tensor:
        # With mixed types, the forward-mode derivative that MeanFlow takes would change type.
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        return F.layer_norm(x.movedim(1, -1), weight.shape, weight, bias).movedim(-1, 1)


class Block(nn.Module):
    """Two convolutions around the conditioning, as a residual; then optional attention."""

    def __init__(
        self, axes: int, inputs: int, outputs: int, width: int, dropout: float, attend: bool
    ) -> None:
        super().__init__()
        conv = partial(convolution, axes)
        self.first = nn.Sequential(Norm(inputs), nn.SiLU(), conv(inputs, outputs))
        self.condition = nn.Linear(width, outputs)
        self.second = nn.Sequential(
            Norm(outputs), nn.SiLU(), Dropout(dropout), zeroed(conv(outputs, outputs))
        )
        self.skip = nn.Identity() if inputs == outputs else conv(inputs, outputs, size=1)
        self.norm = Norm(outputs) if attend else nn.Identity()
        self.attention = Attention(outputs) if attend else None

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        h = self.second(self.first(x) + everywhere(self.condition(embedding), x))
        out: Tensor = self.skip(x) + h
        if self.attention is not None:
            out = out + self.attention(self.norm(out).flatten(2).mT).mT.view(out.shape)
        return out


class UNet(Network):
    """For series, images or volumes, of `shape` (C, L), (C, H, W) or (C, D, H, W).

    Each of `channels` is a level, at half the last one's size. `attention` lists the levels that
    attend, counted from 0; the middle always does. A `patch` above 1 folds neighbours into channels
    first, which cuts the work by about their number.
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        spans: bool = False,
        channels: Sequence[int] = (32, 48),
        blocks: int = 1,
        attention: Sequence[int] = (),
        patch: int = 2,
        dropout: float = 0.0,
        given_shape: Sequence[int] = (0,),
    ) -> None:
        super().__init__()
        require_count("network.blocks", blocks, most=100)
        levels = range(len(channels))
        require(set(attention) <= set(levels), f"network.attention lists levels of {[*levels]}.")
        self.patches = Patches(shape, patch)
        width, folded, axes = 4 * channels[0], self.patches.channels, self.patches.axes
        conv, block = partial(convolution, axes), partial(Block, axes)
        self.embedding = Embedding(channels[0], width, classes, spans)
        self.first = conv(folded + given_shape[0] * self.patches.volume, channels[0])

        skips = [channels[0]]
        self.down = nn.ModuleList()
        for level, c in enumerate(channels):
            if level:
                self.down.append(conv(skips[-1], skips[-1], stride=2))
                skips.append(skips[-1])
            for _ in range(blocks):
                self.down.append(block(skips[-1], c, width, dropout, level in attention))
                skips.append(c)

        now = channels[-1]
        self.middle = nn.ModuleList(block(now, now, width, dropout, a) for a in (True, False))
        self.up = nn.ModuleList()
        for level, c in reversed(list(enumerate(channels))):
            for _ in range(blocks + 1):
                self.up.append(block(now + skips.pop(), c, width, dropout, level in attention))
                now = c
            if level:
                self.up.append(conv(c, c))
        self.last = nn.Sequential(Norm(now), nn.SiLU(), zeroed(conv(now, folded)))
        self.gains = zeroed(nn.Linear(width, 2))
        for kernel in self.parameters():
            if kernel.ndim > 3:
                kernel.data = channels_last(kernel.data)

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        label: Tensor | None = None,
        span: Tensor | None = None,
        given: Tensor | None = None,
    ) -> Tensor:
        embedding = self.embedding(t, label, span)
        h = self.first(channels_last(self.patches.fold(x, given)))
        skips = [h]
        for layer in self.down:
            h = layer(h, embedding) if isinstance(layer, Block) else layer(h)
            skips.append(h)
        for layer in self.middle:
            h = layer(h, embedding)
        for layer in self.up:
            if isinstance(layer, Block):
                h = layer(torch.cat([h, skips.pop()], 1), embedding)
            else:
                h = layer(F.interpolate(h, skips[-1].shape[2:]))
        # Near the data, flat regions need the input back with a gain that depends sharply on t.
        gain, skip = everywhere(self.gains(embedding).to(x.dtype), x).chunk(2, 1)
        return torch.addcmul(skip * x, 1 + gain, self.patches.unfold(self.last(h)))
