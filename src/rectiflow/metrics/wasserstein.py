"""Wasserstein distances between two clouds of equal size."""

import torch
from torch import Tensor

from rectiflow.flows.assignment import optimal_assignment


def wasserstein(x: Tensor, y: Tensor) -> float:
    """W2 = √(min over permutations π of the mean ‖x_i − y_π(i)‖²), solved exactly."""
    partners = y[optimal_assignment(x, y)]
    return float((x.double() - partners).flatten(1).square().sum(1).mean().sqrt())


def earth_movers(x: Tensor, y: Tensor) -> float:
    """W1 = min over permutations π of the mean ‖x_i − y_π(i)‖, solved exactly."""
    from scipy.optimize import linear_sum_assignment

    cost = torch.cdist(x.double(), y.double()).numpy()
    return float(cost[linear_sum_assignment(cost)].mean())
