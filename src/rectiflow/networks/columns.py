"""Attention over the numbers that a row is given."""

from typing import Any

import torch
from torch import Tensor, nn

from rectiflow.flows.precision import wide

WIDTH = 32


class ColumnEncoder(nn.Module):
    """From numbers of shape (n, columns) to features of shape (n, WIDTH).

    Every column goes through the same weights, so what they have in common is learned once.
    """

    probe: Tensor

    def __init__(self, columns: int, depth: int) -> None:
        super().__init__()
        self.value, self.place = (
            nn.Linear(1, WIDTH),
            nn.Parameter(0.3 * torch.randn(columns, WIDTH)),
        )
        options: dict[str, Any] = {"batch_first": True, "norm_first": True}
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, "gelu", **options)
                for _ in range(depth)
            )
        )
        self.register_buffer("probe", torch.arange(2, columns + 2).sqrt().sin(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Rows that are equal, as an observation's samples' are, are encoded once."""
        keys, which = (wide(x) * wide(self.probe)).sum(1).unique(return_inverse=True)
        which = which.to(x.device)
        rows = x.new_empty(len(keys), x.shape[1]).index_put((which,), x)
        features: Tensor = self.layers(self.value(rows[..., None]) + self.place).mean(1)
        return features.index_select(0, which)
