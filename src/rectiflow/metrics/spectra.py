"""Power spectra of series, fields and volumes."""

import torch
from torch import Tensor


def power_spectrum(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of x of shape (n, C, ...): each band's mean power, of shape (C, bands), and its frequency.

    A band is a shell of frequencies, as wide as the longest axis resolves.
    """
    sides = x.shape[2:]
    power = torch.fft.fftn(x, dim=[*range(2, x.ndim)], norm="ortho").abs().square().mean(0)
    grid = torch.stack(torch.meshgrid(*map(torch.fft.fftfreq, sides), indexing="ij"))
    found, band, sizes = (grid.norm(dim=0).flatten() * max(sides)).round().unique(True, True, True)
    totals = power.new_zeros(len(power), len(found)).index_add(1, band, power.flatten(1))
    return totals / sizes, found / max(sides)


def spectrum_error(made: Tensor, real: Tensor) -> float:
    """The mean gap in decibels. Bands over 60 dB below a channel's strongest count as that."""
    least = 1e-6 * real.amax(1, keepdim=True) + 1e-300
    return float(10 * (made.maximum(least) / real.maximum(least)).log10().abs().mean())
