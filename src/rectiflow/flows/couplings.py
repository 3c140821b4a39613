"""Couplings: which data point each source point is paired with.

A coupling returns indices, so `x1[index]` pairs with x0 and labels follow their samples. With
labels it matches within each class, which leaves every class's noise standard normal.
"""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from rectiflow.errors import require, require_count, require_number
from rectiflow.flows.assignment import entropic_plan, optimal_assignment, unbalanced_plan
from rectiflow.flows.needs import Need
from rectiflow.flows.randomness import choose, uniform
from rectiflow.flows.threads import side_by_side

MAX_POOL = 16_384


class Coupling:
    """Override `match`. It sees `pool` points at a time; training's default is its batch size."""

    needs: tuple[Need, ...] = ()
    independent = False
    by_row = False
    whole = False  # Whether it is fitted to the whole data set, which its indices then refer to.
    state: dict[str, Tensor]
    pool: int | None = None

    def __init__(self, pool: int | None = None) -> None:
        if pool is not None:
            require_count("coupling.pool", pool, most=MAX_POOL)
        self.pool = pool

    @property
    def matches(self) -> bool:
        """Whether it solves a problem for each pool."""
        return not (self.independent or self.by_row or self.whole)

    def check_pool(self, n: int) -> None:
        require(
            not self.matches or (self.pool or n) <= MAX_POOL,
            f"A coupling matches at most {MAX_POOL:,} points at a time, not {n:,}: lower"
            " batch_size, or set coupling.pool.",
        )

    def fit(self, data: Tensor, label: Tensor | None, draw: Callable[[int], Tensor]) -> float:
        """If `whole`, fill `state` from data of shape (n, ...), and return the χ² of its use."""
        raise NotImplementedError

    def match(self, x0: Tensor, x1: Tensor, u: Tensor) -> Tensor:
        """For each row of x0, an index into x1: shape (n,), from two of shape (n, ...).

        u, of shape (n,), holds a uniform random number for each row.
        """
        return torch.arange(len(x0), device=x0.device)

    def __call__(
        self,
        x0: Tensor,
        x1: Tensor,
        label: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        """Indices of shape (n,) into x1, matched within each pool and each value of `label`."""
        index = torch.arange(len(x0), device=x0.device)
        if not self.matches:
            return index
        self.check_pool(len(x0))
        groups = [*index.split(self.pool or len(x0))]
        if label is not None:
            groups = [rows[label[rows] == c] for rows in groups for c in repeated(label[rows])]
        u = uniform(len(x0), generator).to(x0.device)
        if not groups:
            return index
        found = side_by_side(lambda rows: rows[self.match(x0[rows], x1[rows], u[rows])], groups)
        return index.index_copy(0, torch.cat(groups), torch.cat(found))


def repeated(label: Tensor) -> Tensor:
    values, counts = label.unique(return_counts=True)
    return values[counts > 1]  # type: ignore[no-any-return]


class Independent(Coupling):
    """Source and data are drawn separately."""

    independent = True


class Paired(Coupling):
    """Row i of the source goes with row i of the data."""

    by_row = True


class OptimalTransport(Coupling):
    """Exact minibatch OT: the cheapest permutation. Tong et al., arXiv 2302.00482."""

    def match(self, x0: Tensor, x1: Tensor, u: Tensor) -> Tensor:
        return optimal_assignment(x0, x1)


class Sinkhorn(Coupling):
    """Entropic minibatch OT. Each x0 draws its partner from its row of the plan."""

    def __init__(self, epsilon: float = 0.1, pool: int | None = None) -> None:
        super().__init__(pool)
        require_number("coupling.epsilon", epsilon, 1e-8)
        self.epsilon = epsilon

    def match(self, x0: Tensor, x1: Tensor, u: Tensor) -> Tensor:
        return choose(entropic_plan(x0, x1, self.epsilon), u)


class Unbalanced(Coupling):
    """Entropic OT that need not fill the data evenly, for populations that grow or shrink.

    Points then follow their own kind, and are not sent across to make up the numbers. So samples
    keep the source's proportions in part. `epsilon`, and `tau`, the weight on the divergence from
    even use, are in mean squared distances. Chizat et al., arXiv 1607.05816.
    """

    def __init__(self, epsilon: float = 0.005, tau: float = 0.1, pool: int | None = None) -> None:
        super().__init__(pool)
        require_number("coupling.epsilon", epsilon, 1e-6)
        require_number("coupling.tau", tau, 1e-6)
        self.epsilon, self.tau = epsilon, tau

    def match(self, x0: Tensor, x1: Tensor, u: Tensor) -> Tensor:
        return choose(unbalanced_plan(x0, x1, self.epsilon, self.tau), u)
