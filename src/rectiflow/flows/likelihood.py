"""Likelihood by the instantaneous change of variables (Chen et al., arXiv 1806.07366).

    log p_1(x1) = log N(x0; 0, I) − ∫ div v(x_t, t) dt

The divergence is exact in low dimension. Above that it is Hutchinson's unbiased estimate εᵀ(∇v)ε,
with one random sign vector ε per sample.
"""

import math

import torch
from torch import Generator, Tensor

from rectiflow.flows.fields import Field
from rectiflow.flows.randomness import normal_like
from rectiflow.flows.samplers import Sampler

MAX_EXACT_DIMENSION = 16


def log_likelihood(
    field: Field, x1: Tensor, sampler: Sampler, generator: Generator | None = None
) -> Tensor:
    flat = x1.flatten(1)
    n, d = flat.shape
    if d <= MAX_EXACT_DIMENSION:
        probes = torch.eye(d).to(flat)[:, None].expand(d, n, d)
    else:
        probes = normal_like(flat, generator).sign()[None]

    def with_divergence(state: Tensor, t: Tensor) -> Tensor:
        with torch.enable_grad():
            x = state[:, :d].detach().requires_grad_()
            v = field(x.reshape(x1.shape), t).flatten(1)
            rows = [torch.autograd.grad(v, x, probe, retain_graph=True)[0] for probe in probes]
        divergence = (torch.stack(rows) * probes).sum((0, 2))
        return torch.cat([v.detach(), divergence[:, None]], 1)

    state = sampler(with_divergence, torch.cat([flat, flat.new_zeros(n, 1)], 1), backwards=True)
    x0, minus_integral = state[:, :d], state[:, d]
    return minus_integral - (x0.square().sum(1) + d * math.log(2 * math.pi)) / 2
