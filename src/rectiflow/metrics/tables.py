"""Scores of generated rows against real ones: arrays of shape (n, columns), with NaN for a gap.

`discrete` says which columns are categories. Shape and trend follow SDMetrics' definitions.
"""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Rows = NDArray[np.float64]
Mask = NDArray[np.bool_]
MAX_PAIRED, MAX_COMPARED = 50, 200  # Columns in the trend, and in the detector.


def some(count: int, most: int) -> NDArray[Any]:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def variation(a: NDArray[Any], b: NDArray[Any]) -> float:
    """The total variation between two samples of codes."""
    codes = np.unique(np.concatenate([a, b]), return_inverse=True)[1]
    p, q = (np.bincount(c, minlength=codes.max() + 1) / len(c) for c in np.split(codes, [len(a)]))
    return float(abs(p - q).sum() / 2)


def shape_error(x: Rows, real: Rows, discrete: Mask) -> float:
    """The mean over columns of the total variation or the Kolmogorov–Smirnov distance.

    A gap counts as a value above all others.
    """
    errors = []
    for a, b, is_discrete in zip(x.T, real.T, discrete, strict=True):
        a, b = (np.sort(np.nan_to_num(own, nan=np.inf)) for own in (a, b))
        p, q = (own.searchsorted(np.concatenate([a, b]), "right") / len(own) for own in (a, b))
        errors.append(variation(a, b) if is_discrete else abs(p - q).max())
    return float(np.mean(errors))


def trend_error(x: Rows, real: Rows, discrete: Mask) -> float:
    """The mean over pairs of half the gap in correlation or, where one is a category, of the total
    variation, with numbers in ten even bins."""
    import pandas as pd

    kept = some(len(discrete), MAX_PAIRED)
    x, real, discrete = x[:, kept], real[:, kept], discrete[kept]
    gap = np.subtract(*(pd.DataFrame(own).corr().fillna(0).to_numpy() for own in (x, real)))
    low, high = np.fmin.reduce(real), np.fmax.reduce(real)

    def binned(own: Rows) -> NDArray[Any]:
        bins = ((own - low) / np.where(high > low, high - low, 1) * 10).clip(0, 9) // 1
        return np.asarray(np.nan_to_num(np.where(discrete, own, bins), nan=-1), np.int64)

    a, b = binned(x), binned(real)
    errors = [
        variation(*(own[:, i] * 2**20 + own[:, j] for own in (a, b)))
        if discrete[i] or discrete[j]
        else abs(gap[i, j]) / 2
        for i, j in combinations(range(len(discrete)), 2)
    ]
    return float(np.mean(errors or 0))


def detector_auc(x: Rows, real: Rows, discrete: Mask) -> float:
    """Of boosted trees that tell the two apart, on rows that they were not fitted to."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    kept = some(len(discrete), MAX_COMPARED)
    both, fake = np.concatenate([x, real])[:, kept], np.arange(len(x) + len(real)) < len(x)
    both = np.where(np.isnan(both).all(0), 0, both)
    few = discrete[kept] & (np.fmax.reduce(both) < 255)
    trees = HistGradientBoostingClassifier(categorical_features=few, random_state=0)
    folds = StratifiedKFold(min(3, len(x), len(real)), shuffle=True, random_state=0)
    return float(cross_val_score(trees, both, fake, scoring="roc_auc", cv=folds).mean())


def invalid_share(x: Rows, real: Rows, whole: Mask) -> float:
    """Of rows with a value beyond the real ones, a fraction among whole numbers, or a new gap."""
    outside = (x < np.fmin.reduce(real)) | (x > np.fmax.reduce(real)) | whole & (x % 1 > 0)
    return float((outside | np.isnan(x) & ~np.isnan(real).any(0)).any(1).mean())


def nearest_rows(x: Rows, real: Rows, discrete: Mask) -> tuple[float, float]:
    """The median distance to the nearest real row, and the share that is three times closer to it
    than to any other. Numbers count in standard deviations, and a different category as 1."""
    spread = np.nan_to_num(np.ma.masked_invalid(real).std(0).filled(0))
    mean = np.ma.masked_invalid(real).mean(0).filled(0)
    a, b = (
        torch.from_numpy(
            np.nan_to_num((own - mean) / np.where(spread > 0, spread, 1), nan=4)
        ).float()
        for own in (x, real)
    )
    mask, found = torch.from_numpy(discrete), []
    numbers, tokens = b[:, ~mask], b[:, mask].contiguous()
    for rows in a.split(max(2**23 // len(b), 1)):
        squares = torch.cdist(rows[:, ~mask], numbers).square() + torch.cdist(
            rows[:, mask], tokens, 0
        )
        found.append(squares.topk(2, largest=False).values.sqrt())
    first, second = torch.cat(found).T
    return float(first.median()), float((first <= second / 3).float().mean())
