"""A float32 matrix product for work that needs no derivative."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

# Multiplications below which oneDNN's set-up costs more than it saves.
WORTH_ONEDNN = 2**21


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x Wᵀ + b. On AMD processors, oneDNN is twice as fast as torch's default, MKL."""
    if (
        not torch.is_grad_enabled()
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and min(weight.shape) >= 32
        and len(x) * weight.numel() >= WORTH_ONEDNN
        and torch.backends.mkl.is_available()
        and all(unpack_dual(tensor).tangent is None for tensor in (x, weight, bias))
    ):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return product
    return F.linear(x, weight, bias)
