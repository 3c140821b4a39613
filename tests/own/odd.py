"""Parts that do unusual things, as a user's own module would provide them."""

from pathlib import Path

import torch
from trouble import Small

from rectiflow.flows import CFM


class Probing(CFM):
    """Notes how strongly the velocity depends on x."""

    def __call__(self, model, batch):
        moved = model(batch.x + 1, batch.t, **batch.condition)
        gap = (moved - model(batch.x, batch.t, **batch.condition)).square().mean()
        Path("penalty").write_text(str(gap.item()))
        return super().__call__(model, batch)


class Narrow(Small):
    def forward(self, x, t):
        return super().forward(x, t)[:, :1]


class Normed(Small):
    def __init__(self, shape, width):
        super().__init__(shape, width)
        self.layers.insert(1, torch.nn.BatchNorm1d(width))


class Tied(Small):
    def __init__(self, shape, width):
        super().__init__(shape, width)
        first, second = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
        second.weight = first.weight
        self.layers.insert(1, torch.nn.Sequential(first, torch.nn.Tanh(), second))
