"""A small network that tells real points from generated ones."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

WIDTH = 128


class Discriminator(nn.Module):
    """One logit for each x of `shape`: by strided convolutions along its axes, and then an MLP.

    A label or given columns join the MLP's input. A given image joins x's channels.
    """

    def __init__(
        self, shape: Sequence[int], classes: int = 0, given_shape: Sequence[int] = (0,)
    ) -> None:
        super().__init__()
        self.body, (channels, *sides), width = nn.Sequential(), shape, 16
        channels += given_shape[0]
        while 0 < len(sides) <= 3 and (math.prod(sides) > 16 or not self.body):
            width = min(2 * width, WIDTH)
            convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(sides) - 1]
            self.body.extend([convolution(channels, width, 3, 2, 1), nn.LeakyReLU(0.2)])
            channels, sides = width, [-(-side // 2) for side in sides]
        self.body.extend([nn.Flatten(), nn.Linear(channels * math.prod(sides), WIDTH)])
        self.label = nn.Embedding(classes + 1, WIDTH) if classes else None
        self.head = nn.Sequential(
            nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1)
        )
        for layer in self.body:
            if hasattr(layer, "weight"):
                nn.init.kaiming_normal_(layer.get_parameter("weight"), 0.2)

    def forward(
        self, x: Tensor, label: Tensor | None = None, given: Tensor | None = None
    ) -> Tensor:
        h = self.body(x if given is None else torch.cat([x, given], 1))
        logits: Tensor = self.head(
            h if self.label is None or label is None else h + self.label(label + 1)
        )
        return logits[:, 0]
