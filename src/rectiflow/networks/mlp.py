"""A multilayer perceptron on the flattened point and its time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rectiflow.errors import require, require_count, require_number
from rectiflow.networks.base import Network
from rectiflow.networks.embedding import zeroed

ACTIVATIONS = {"silu": nn.SiLU, "selu": nn.SELU, "gelu": nn.GELU, "relu": nn.ReLU}


class MLP(Network):
    """`depth` hidden layers of `width` units, for points of any `shape`.

    The inputs are multiplied by `input_scale`. Low-dimensional fields turn sharply between modes,
    and larger inputs let the first layer resolve that from the start.
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        spans: bool = False,
        width: int = 128,
        depth: int = 3,
        activation: str = "silu",
        input_scale: float | None = None,
        given_shape: Sequence[int] = (0,),
    ) -> None:
        super().__init__()
        require_count("network.width", width)
        require_count("network.depth", depth, most=1000)
        require(
            activation in ACTIVATIONS, f"network.activation is one of {', '.join(ACTIVATIONS)}."
        )
        if input_scale is not None:
            require_number("network.input_scale", input_scale, 1e-6)
        size = math.prod(shape)
        self.input_scale = input_scale or min(max((32 / size) ** 0.5, 1), 4)
        self.first = nn.Linear(size + 1 + math.prod(given_shape), width)
        self.label = nn.Embedding(classes + 1, width) if classes else None
        self.span = zeroed(nn.Linear(1, width, bias=False)) if spans else None
        self.rest = nn.Sequential()
        for outputs in [width] * (depth - 1) + [size]:
            self.rest.extend([ACTIVATIONS[activation](), nn.Linear(width, outputs)])

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        label: Tensor | None = None,
        span: Tensor | None = None,
        given: Tensor | None = None,
    ) -> Tensor:
        inputs = [x.flatten(1), 2 * t[:, None] - 1, *([] if given is None else [given.flatten(1)])]
        h = self.first(self.input_scale * torch.cat(inputs, 1))
        if self.label is not None and label is not None:
            h = h + self.label(label + 1)
        if self.span is not None and span is not None:
            h = h + self.span(self.input_scale * span[:, None])
        output: Tensor = self.rest(h)
        return output.view_as(x)
