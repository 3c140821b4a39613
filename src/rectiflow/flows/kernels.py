"""Two operations for which torch's usual CPU kernels are slow. Elsewhere they are torch's own."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function, forward_ad

# Multiplications below which oneDNN's set-up costs more than it saves.
WORTH_ONEDNN = 2**22
ALPHA, SCALE = 1.6732632423543772, 1.0507009873554805


def is_plain(x: Tensor) -> bool:
    """On a CPU, outside compilation, torch.func and forward-mode derivatives."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return False
    return forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active()


@cache
def onednn_is_faster() -> bool:
    """On AMD processors with AVX-512, which torch's default, MKL, leaves unused there."""
    description = Path("/proc/cpuinfo")
    amd = description.exists() and "AuthenticAMD" in description.read_text()
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return amd and wide and torch._C._has_mkldnn


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b."""
    large = min(weight.shape) >= 32 and x.ndim == 2 and len(x) * weight.numel() >= WORTH_ONEDNN
    if large and x.dtype == weight.dtype == torch.float32 and is_plain(x) and onednn_is_faster():
        product: Tensor = OneDNNLinear.apply(x, weight, bias)
        return product
    return F.linear(x, weight, bias)


class OneDNNLinear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        ctx.save_for_backward(x, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            linear(gradient, weight.T) if wanted[0] else None,
            linear(gradient.T, x.T) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )


def selu(x: Tensor) -> Tensor:
    """Through exp2, which is several times faster than torch's expm1."""
    y: Tensor = QuickSELU.apply(x) if is_plain(x) else F.selu(x)
    return y


class QuickSELU(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = x.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1)
        ctx.save_for_backward(y.mul_(ALPHA * SCALE).add_(x.clamp(min=0), alpha=SCALE))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.elu_backward(gradient, ALPHA, SCALE, 1, True, *ctx.saved_tensors)
