"""One vector for everything that a network is conditioned on."""

import math

import torch
from torch import Tensor, nn


def zeroed(layer: nn.Module) -> nn.Module:
    """Start a branch at zero, so that adding it changes nothing at first."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Embedding(nn.Module):
    """Sinusoids of t through a small MLP, plus vectors for the label and MeanFlow's span."""

    frequencies: Tensor

    def __init__(self, features: int, width: int, classes: int, spans: bool) -> None:
        super().__init__()
        # Low frequencies keep v smooth in t, which solvers and MeanFlow's derivative reward.
        frequencies = torch.logspace(0, math.log10(32), features // 2)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.time = nn.Linear(features // 2 * 2, width)
        self.span = zeroed(nn.Linear(features // 2 * 2, width, bias=False)) if spans else None
        self.label = nn.Embedding(classes + 1, width) if classes else None
        self.mix = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())

    def waves(self, t: Tensor) -> Tensor:
        phase = t[:, None] * self.frequencies
        return torch.cat([phase.sin(), phase.cos()], 1)

    def forward(self, t: Tensor, label: Tensor | None, span: Tensor | None) -> Tensor:
        h = self.time(self.waves(t))
        if self.span is not None and span is not None:
            h = h + self.span(self.waves(span))
        if self.label is not None and label is not None:
            h = h + self.label(label + 1)
        mixed: Tensor = self.mix(h)
        return mixed
