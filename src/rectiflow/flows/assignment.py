"""Discrete optimal transport between two clouds, under the squared distance."""

import math

import torch
from torch import Tensor

from rectiflow.flows.precision import wide

# Up to each size of problem: the falling ε, in spreads of the cost, and the sweeps at each.
WARM_STARTS: dict[float, tuple[list[float], int]] = {
    128: ([], 0),
    320: ([0.05], 6),
    640: ([0.05, 0.008], 6),
    1500: ([0.1, 0.02, 0.004], 10),
    math.inf: ([0.1, 0.02, 0.004, 0.001], 8),
}


@torch.no_grad()
def scaled_cost(x0: Tensor, x1: Tensor) -> Tensor:
    """A cost with the optimal matching of ‖x0_i − x1_j‖², on a scale that suits every data set.

    Shifting or scaling a cloud changes the cost only by row and column constants and a factor.
    """
    a, b = (x.flatten(1) - x.flatten(1).mean(0) for x in (x0, x1))
    lengths = torch.linalg.vector_norm(b, dim=1)
    spread0, spread1 = (v.norm().clamp(min=1e-15) / len(v) ** 0.5 for v in (a, lengths))
    # Half the squared distance of the standardised clouds, less a constant for each row.
    offsets = lengths.square() * (-0.5 * spread0 / spread1)
    cost = torch.addmm(offsets, a, b.T).div_(-spread0 * spread1)
    return cost.sub_(cost.amin(1, keepdim=True))


def sinkhorn_sweeps(cost: Tensor, epsilon: float, sweeps: int, overshoot: float = 1.0) -> Tensor:
    """Subtract potentials from the cost in place, until exp(−cost/ε) has unit rows and columns.

    Absorbing the scalings into the cost is what keeps small ε from underflowing. An overshoot
    between 1 and 2 gets near the answer in fewer sweeps.
    """
    kernel = (cost * (-math.log2(math.e) / epsilon)).clamp_(min=-72).exp2_()  # Faster than exp.
    u = v = torch.ones_like(cost[0])
    for i in range(sweeps):
        power = overshoot if 0 < i < sweeps - 1 else 1
        u = u * (u * (kernel @ v)) ** -power
        v = v * (v * (u @ kernel)) ** -power
    # Any finite potentials leave the optimum where it is, so an overflow costs only time.
    f, g = (epsilon * scaling.log().nan_to_num(0, 0, 0) for scaling in (u, v))
    return cost.sub_(f[:, None]).sub_(g)


def optimal_assignment(x0: Tensor, x1: Tensor) -> Tensor:
    """The permutation π that minimises Σ ‖x0_i − x1_π(i)‖²."""
    from scipy.optimize import linear_sum_assignment

    cost = scaled_cost(x0, x1).cpu()
    # Good potentials spare the solver most of its search.
    levels, sweeps = next(start for size, start in WARM_STARTS.items() if len(cost) <= size)
    if levels and (spread := float(cost[:32].std())) > 0:
        cost -= cost.amin(0)
        for level in levels:
            sinkhorn_sweeps(cost, level * spread, sweeps, overshoot=1.7)
    return torch.from_numpy(linear_sum_assignment(cost.numpy())[1]).to(x0.device)


def entropic_plan(x0: Tensor, x1: Tensor, epsilon: float, tolerance: float = 1e-2) -> Tensor:
    """The plan that minimises E ‖x0 − x1‖² + ε KL(plan ‖ uniform), with rows that sum to 1.

    The regulariser falls to ε by halves. The columns sum to 1 within `tolerance` on average, or as
    nearly as 1,000 more sweeps bring them.
    """
    cost = torch.cdist(wide(x0.flatten(1)), wide(x1.flatten(1))).square()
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
    return plan.to(x0.device)


def unbalanced_plan(x0: Tensor, x1: Tensor, epsilon: float, tau: float) -> Tensor:
    """The entropic plan with rows that sum to 1, and the penalty τ KL(its columns ‖ uniform)."""
    cost = torch.cdist(wide(x0.flatten(1)), wide(x1.flatten(1))).square()
    cost = cost / cost.mean().clamp(min=1e-300)
    kernel = ((cost.amin(1, keepdim=True) - cost) / epsilon).clamp(min=-600).exp()
    v = torch.ones_like(kernel[0])
    for _ in range(min(math.ceil(5 * tau / epsilon), 1000)):  # Each sweep gains a share ε / τ.
        v = ((1 / (kernel @ v)) @ kernel) ** (-tau / (tau + epsilon))
        v = v / v.max()
    return (kernel * v / (kernel @ v)[:, None]).float().to(x0.device)
