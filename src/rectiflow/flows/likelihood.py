"""Likelihood by the instantaneous change of variables (Chen et al., arXiv 1806.07366).

    log p_1(x1) = log p_0(x0) − ∫ div v(x_t, t) dt

The divergence is exact in low dimension. Above that it is Hutchinson's unbiased estimate εᵀ(∇v)ε,
with one random sign vector ε per sample.
"""

from contextlib import nullcontext

import torch
from torch import Generator, Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from rectiflow.flows.fields import Field
from rectiflow.flows.randomness import normal_like
from rectiflow.flows.samplers import Sampler
from rectiflow.flows.spaces import space_of

MAX_EXACT_DIMENSION = 16


def log_likelihood(
    field: Field, x1: Tensor, sampler: Sampler, generator: Generator | None = None
) -> Tensor:
    """log p_1, of shape (n,), at x1 of shape (n, ...). It is differentiable in x1."""
    differentiable = x1.requires_grad and torch.is_grad_enabled()
    flat = x1.flatten(1)
    n, d = flat.shape
    if d <= MAX_EXACT_DIMENSION:
        probes = torch.eye(d).to(flat)[:, None].expand(d, n, d)
    else:
        probes = normal_like(flat, generator).sign()[None]

    def with_divergence(state: Tensor, t: Tensor) -> Tensor:
        # Fused attention has no second derivative.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH) if differentiable else nullcontext():
            x = state[:, :d] if differentiable else state[:, :d].detach().requires_grad_()
            v = field(x.reshape(x1.shape), t).flatten(1)
            divergence = space_of(field).divergence(v, x, probes, differentiable)
        return torch.cat([v if differentiable else v.detach(), divergence[:, None]], 1)

    state = sampler(with_divergence, torch.cat([flat, flat.new_zeros(n, 1)], 1), backwards=True)
    x0, minus_integral = state[:, :d].reshape(x1.shape), state[:, d]
    return minus_integral + space_of(field).log_noise(x0)
