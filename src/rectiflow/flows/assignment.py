"""Discrete optimal transport between two clouds, under the squared distance."""

import torch
from torch import Tensor


def scaled_cost(x0: Tensor, x1: Tensor) -> Tensor:
    """A cost with the optimal matching of ‖x0_i − x1_j‖², on a scale that suits every data set.

    Shifting or scaling a cloud changes the cost only by row and column constants and a factor.
    """

    def standardised(x: Tensor) -> Tensor:
        x = x.flatten(1) - x.flatten(1).mean(0)
        return x / x.square().sum(1).mean().sqrt().clamp(min=1e-30)

    a, b = standardised(x0), standardised(x1)
    cost = torch.addmm(b.square().sum(1), a, b.T, alpha=-2)
    return cost.sub_(cost.amin(1, keepdim=True))


def sinkhorn_sweeps(cost: Tensor, epsilon: float, sweeps: int) -> Tensor:
    """Subtract potentials from the cost in place, until exp(−cost/ε) has unit rows and columns.

    Absorbing the scalings into the cost is what keeps small ε from underflowing.
    """
    kernel = (cost * (-1 / epsilon)).clamp_(min=-50).exp_()
    u = v = torch.ones_like(cost[0])
    for _ in range(sweeps):
        u = (kernel @ v).reciprocal_()
        v = (u @ kernel).reciprocal_()
    return cost.sub_(epsilon * u.log()[:, None]).sub_(epsilon * v.log())


def optimal_assignment(x0: Tensor, x1: Tensor) -> Tensor:
    """The permutation π that minimises Σ ‖x0_i − x1_π(i)‖²."""
    from scipy.optimize import linear_sum_assignment

    cost = scaled_cost(x0, x1).cpu()
    # Potentials leave the optimum where it is, and good ones spare the solver most of its search.
    if len(cost) > 32 and (spread := float(cost[:32].std())) > 0:
        cost -= cost.amin(0)
        for level in (0.1, 0.02) if len(cost) <= 256 else (0.1, 0.03, 0.01):
            sinkhorn_sweeps(cost, level * spread, 10)
    return torch.from_numpy(linear_sum_assignment(cost.numpy())[1]).to(x0.device)


def entropic_plan(x0: Tensor, x1: Tensor, epsilon: float, tolerance: float = 1e-2) -> Tensor:
    """The plan that minimises E ‖x0 − x1‖² + ε KL(plan ‖ uniform), with rows that sum to 1.

    The regulariser falls to ε by halves. The columns sum to 1 within `tolerance` on average, or as
    nearly as 1,000 more sweeps bring them.
    """
    cost = torch.cdist(x0.flatten(1).double(), x1.flatten(1).double()).square()
    cost -= cost.amin(1, keepdim=True)
    cost = (cost - cost.amin(0)).float()
    level = float(cost.max()) / 16
    while level > epsilon:
        sinkhorn_sweeps(cost, level, 10)
        level /= 2
    for _ in range(40):
        plan = (sinkhorn_sweeps(cost, epsilon, 25) * (-1 / epsilon)).softmax(1)
        if (plan.sum(0) - 1).abs().mean() < tolerance:
            break
    return plan
