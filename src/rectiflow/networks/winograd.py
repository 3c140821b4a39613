"""3 × 3 convolutions in a quarter of the multiplications. Lavin and Gray, arXiv 1509.09308.

A convolution is a product of polynomials, so it can be taken at 6 points and interpolated. For a
kernel g and a tile d of 6 inputs, that gives 4 outputs Aᵀ (G g ⊙ B d), and likewise in two
dimensions. GPU libraries do this by themselves. Rounding errors are about 2 × 10⁻⁶ of the output.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import Function

from rectiflow.flows.kernels import is_plain

TILES_AT_ONCE = 256


def evaluation(terms: int) -> Tensor:
    """A polynomial's values at five points and at infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)
    return torch.cat([torch.linalg.vander(points, N=terms), torch.eye(terms)[-1:]])


A, G, B = (
    torch.kron(m, m).float()
    for m in (evaluation(4), evaluation(3), evaluation(6).T.inverse().contiguous())
)


class Convolution(nn.Conv2d):
    """Takes Winograd's way where arithmetic is the limit: wide float32 layers on an AVX2 CPU."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1)
        wide = stride == 1 and min(inputs, outputs) >= 128
        self.suits = wide and torch.backends.cpu.get_cpu_capability() == "AVX2"

    def forward(self, x: Tensor) -> Tensor:
        n, _, height, width = x.shape
        if self.suits and is_plain(x) and height % 4 == width % 4 == 0:
            exact = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
            if exact and n * height * width >= 2048:  # Else transforming the kernel costs too much.
                y: Tensor = Winograd.apply(x, self.weight, self.bias)
                return y
        return super().forward(x)


class Winograd(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return convolve(x, weight).add_(bias[:, None, None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            convolve(gradient, weight.transpose(0, 1).flip(2, 3)) if wanted[0] else None,
            kernel_gradient(x, gradient) if wanted[1] else None,
            gradient.sum((0, 2, 3)) if wanted[2] else None,
        )


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    kernel = transform(G, weight.movedim(1, -1)).permute(1, 2, 0)
    y = x.new_empty(len(x), *x.shape[2:], len(weight)).movedim(-1, 1)
    for part in parts(x):
        products = transform(B, tiles(x[part], 6)).transpose(0, 1) @ kernel
        outputs = tiles(y[part], 4)
        outputs.copy_(transform(A.T, products.transpose(0, 1)).view(outputs.shape))
    return y


def kernel_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    total = x.new_zeros(36, gradient.shape[1], x.shape[1])
    for part in parts(x):
        outputs, inputs = transform(A, tiles(gradient[part], 4)), transform(B, tiles(x[part], 6))
        total.baddbmm_(outputs.permute(1, 2, 0), inputs.transpose(0, 1))
    return transform(G.T, total.transpose(0, 1)).view(-1, 3, 3, x.shape[1]).movedim(-1, 1)


def parts(x: Tensor) -> list[slice]:
    """Of the batch, so that the transformed tiles stay in the cache."""
    images = max(1, 16 * TILES_AT_ONCE // (x.shape[2] * x.shape[3]))
    return [slice(first, first + images) for first in range(0, len(x), images)]


def tiles(x: Tensor, size: int) -> Tensor:
    """Squares that start every 4 pixels, as (images, rows, columns, size, size, channels)."""
    x = x.movedim(1, -1)
    x = F.pad(x, (0, 0, 1, 1, 1, 1)) if size == 6 else x
    return x.unfold(1, size, 4).unfold(2, size, 4).movedim(3, -1)


def transform(matrix: Tensor, squares: Tensor) -> Tensor:
    """The matrix times each flattened square, as (squares, values, channels)."""
    stack = squares.reshape(-1, matrix.shape[1], squares.shape[-1])
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)
