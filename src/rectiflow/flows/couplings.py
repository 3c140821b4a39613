"""Couplings: which data point each source point is paired with.

A coupling returns indices, so `x1[index]` pairs with x0 and labels follow their samples. With
labels it matches within each class, which leaves every class's noise standard normal.
"""

import torch
from torch import Generator, Tensor

from rectiflow.errors import require, require_count, require_number
from rectiflow.flows.assignment import entropic_plan, optimal_assignment
from rectiflow.flows.needs import Need
from rectiflow.flows.randomness import choose, uniform
from rectiflow.flows.threads import side_by_side

MAX_POOL = 16_384


class Coupling:
    """Override `match`. It sees `pool` points at a time; training's default is its batch size."""

    needs: tuple[Need, ...] = ()
    independent = False
    by_row = False
    on_host = (
        False  # Whether training draws its pairs on the CPU, while a GPU takes the last steps.
    )

    def __init__(self, pool: int | None = None) -> None:
        if pool is not None:
            require_count("coupling.pool", pool)
            require(pool <= MAX_POOL, f"coupling.pool is at most {MAX_POOL:,}, not {pool:,}.")
        self.pool = pool

    def match(self, x0: Tensor, x1: Tensor, u: Tensor) -> Tensor:
        """For each x0, an index into x1. u holds a uniform random number for each x0."""
        return torch.arange(len(x0), device=x0.device)

    def __call__(
        self,
        x0: Tensor,
        x1: Tensor,
        label: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        index = torch.arange(len(x0), device=x0.device)
        if self.independent or self.by_row:
            return index
        groups = [*index.split(self.pool or len(x0))]
        if label is not None:
            groups = [rows[label[rows] == c] for rows in groups for c in label[rows].unique()]
        u = uniform(len(x0), generator).to(x0.device)

        found = side_by_side(lambda rows: rows[self.match(x0[rows], x1[rows], u[rows])], groups)
        return index.index_copy(0, torch.cat(groups), torch.cat(found))


class Independent(Coupling):
    """Source and data are drawn separately."""

    independent = True


class Paired(Coupling):
    """Row i of the source goes with row i of the data."""

    by_row = True


class OptimalTransport(Coupling):
    """Exact minibatch OT: the cheapest permutation. Tong et al., arXiv 2302.00482."""

    on_host = True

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
