"""A column of numbers: its precision, its point masses and its distribution function."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
KNOTS, MAX_ATOMS = 48, 300


def grid_of(values: Array) -> tuple[float, float]:
    """The power of ten that makes sorted distinct values whole, and their spacing; or 0, 0."""
    for unit in 10.0 ** np.arange(10):
        if len(values) < 2 or abs(values).max() * unit > 2**50:
            break
        for scaled in (values[:50] * unit, values * unit):  # Most units fail on the first few.
            if (abs(scaled - scaled.round()) > 1e-15 * abs(scaled) + 1e-9).any():
                break
        else:
            spacing = max(np.gcd.reduce(np.diff(scaled.round().astype(np.int64))), 1)
            return float(unit), float(spacing / unit)
    return 0.0, 0.0


def spikes(values: Array, counts: Array, spread: float) -> Array:
    """The values that are far more common than those about them, or repeat far from all others."""
    if counts.max() < 2:
        return counts < 0
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(counts, 5, "reflect"), 11)
    usual, gaps = np.median(windows, 1), np.diff(values, prepend=-np.inf, append=np.inf)
    common = counts > 3 * usual + 2 * np.sqrt(usual)
    return common | (counts > 1) & (np.minimum(gaps[1:], gaps[:-1]) > 3 * spread)


def is_tame(column: Array) -> bool:
    """Whether a sorted column has no far tail, and thins out towards both of its ends."""
    n, std = len(column), column.std()
    if n < 30:
        return True
    k, middle = max(n // 50, 10), column[-1 - n // 20] - column[n // 20]
    ends = min(column[k] - column[0], column[-1] - column[-1 - k])
    return bool(ends > 0.1 * std and std < 0.6 * middle)


def is_even(column: Array) -> bool:
    """Whether a sorted column is close to uniform, as a draw from a box prior is."""
    line = np.linspace(column[0], column[-1], len(column))
    return len(column) >= 200 and bool(abs(column - line).max() < 0.06 * (line[-1] - line[0]))


def knots(values: Array, counts: Array, step: float, atoms: Array) -> tuple[Array, Array]:
    """Points (x, u) of the distribution function, with each value spread over its own `step`.

    They are both ends of each atom and of the gaps beside it, and a few quantiles.
    """
    from scipy.special import ndtr, ndtri

    n, above = counts.sum(), counts.cumsum()
    x = np.stack([values - step / 2, values + step / 2], 1).ravel()
    below = np.stack([above - counts, above], 1).ravel()
    reach = -ndtri(min(3 / n, 0.4))
    quantiles = n * ndtr(np.linspace(-reach, reach, min(KNOTS, n // 8)))
    kept = [[0, len(x) - 1], 2 * above.searchsorted(quantiles) + 1]
    common = np.flatnonzero(atoms)[np.argsort(-counts[atoms], kind="stable")[:MAX_ATOMS]]
    kept += [2 * common + k for k in (-1, 0, 1, 2)]
    index = np.unique(np.concatenate(kept).clip(0, len(x) - 1))
    if step:  # Neighbours on the grid share an edge.
        index = index[np.diff(x[index], prepend=-np.inf) > step / 2]
    # A trace of mass in each gap keeps the function invertible.
    u = below[index] + 0.5 + 1e-4 * np.arange(len(index))
    return x[index], u / (u[-1] + 0.5)
