"""The 2-Wasserstein distance between two clouds of equal size."""

from torch import Tensor

from rectiflow.flows.assignment import optimal_assignment


def wasserstein(x: Tensor, y: Tensor) -> float:
    """W2 = √(min over permutations π of the mean ‖x_i − y_π(i)‖²), solved exactly."""
    partners = y[optimal_assignment(x, y)]
    return float((x.double() - partners).flatten(1).square().sum(1).mean().sqrt())
