"""Scores that compare individual feature vectors. All work in row blocks, in little memory."""

from collections.abc import Callable

import torch
from torch import Tensor

ROWS = 256


def by_rows(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    # Small results kept between the blocks would stop the allocator from reusing their space.
    out = x.new_empty(len(x), dtype=torch.float64)
    for rows, part in zip(x.split(ROWS), out.split(ROWS), strict=True):
        part.copy_(function(rows))
    return out


def kernel_distance(x: Tensor, y: Tensor) -> float:
    """KID: the unbiased MMD² under k(a, b) = (a·b/d + 1)³. Bińkowski et al., arXiv 1801.01401."""

    def kernel(products: Tensor) -> Tensor:
        return products.double().div_(x.shape[1]).add_(1).pow_(3)

    def total(a: Tensor, b: Tensor) -> Tensor:
        return by_rows(a, lambda rows: kernel(rows @ b.T).sum(1)).sum()

    def within(a: Tensor) -> Tensor:
        return (total(a, a) - kernel(a.square().sum(1)).sum()) / (len(a) * (len(a) - 1))

    return float(within(x) + within(y) - 2 * total(x, y) / (len(x) * len(y)))


def covered(x: Tensor, support: Tensor, k: int = 3) -> float:
    """The share of x within some support point's distance to its k-th neighbour.

    That is precision for x generated, and recall for x real. Kynkäänniemi et al., arXiv 1904.06991.
    """
    k = min(k + 1, len(support))
    radius = by_rows(support, lambda r: torch.cdist(r, support).topk(k, largest=False)[0][:, -1])
    return float(by_rows(x, lambda r: (torch.cdist(r, support) <= radius.to(r)).any(1)).mean())


def nearest(x: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """The distance from each x to its nearest reference row, and that row's index."""
    distance, index = x.new_full((len(x),), torch.inf), x.new_zeros(len(x), dtype=torch.long)
    for first in range(0, len(reference), ROWS):
        found, where = torch.cdist(x, reference[first : first + ROWS].to(x)).min(1)
        index = torch.where(found < distance, where + first, index)
        distance = torch.minimum(found, distance)
    return distance, index
