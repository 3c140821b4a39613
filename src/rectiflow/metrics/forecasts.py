"""Scores of several draws, of shape (n, k, d), against each row's truth, of shape (n, d)."""

import torch
from torch import Generator, Tensor


def crps(draws: Tensor, truth: Tensor, discrete: Tensor) -> Tensor:
    """E|X − y| − ½ E|X − X′|, unbiased, of shape (n, d). Categories are 0 or 1 apart."""

    def apart(a: Tensor, b: Tensor) -> Tensor:
        return torch.where(discrete, (a != b).to(a), (a - b).abs()).mean(1)

    spread = sum(apart(draws, draws.roll(k, 1)) for k in range(1, draws.shape[1]))
    return apart(draws, truth[:, None]) - spread / (draws.shape[1] - 1) / 2


def ranks(draws: Tensor, truth: Tensor, generator: Generator) -> Tensor:
    """The truth's place among its draws, of shape (n, d): uniform on [0, 1] if they are calibrated.

    Ties, and the place within a rank, are random, so that this holds for counts and any k too.
    """
    below, level = (draws < truth[:, None]).sum(1), (draws == truth[:, None]).sum(1)
    u = torch.rand(truth.shape, generator=generator, dtype=torch.float64)
    return (below + u * (level + 1)) / (draws.shape[1] + 1)


def coverage(places: Tensor, level: float) -> float:
    """The share of truths inside the central interval of this probability."""
    return float(((places - 0.5).abs() < level / 2).double().mean())


def calibration_error(places: Tensor) -> float:
    """The greatest gap between the ranks' distribution function and the uniform one."""
    return float((places.sort().values - torch.linspace(0, 1, len(places))).abs().max())
