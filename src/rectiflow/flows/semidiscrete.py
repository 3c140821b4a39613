"""Semidiscrete optimal transport, from the whole source to the whole data set.

Each data point y_j has a potential g_j, and a source point x takes y_j with probability
∝ exp((x·y_j + g_j) / ε). The potentials are fitted once, so that all points are taken equally
often: gradient ascent on the semi-dual lowers g_j in proportion to point j's excess use. ε shrinks
until a draw chooses among about `neighbours` points, where the coupling is nearly a map.
"""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from rectiflow.errors import require, require_count, require_number
from rectiflow.flows.couplings import Coupling
from rectiflow.flows.randomness import choose, uniform
from rectiflow.progress import progress

MAX_POINTS = 100_000


class Semidiscrete(Coupling):
    """Call `fit` first. Indices then refer to the fitted data, and x1 is not read.

    Data with more than `dimensions` coordinates is matched on its leading principal components.
    """

    whole = True

    def __init__(
        self,
        neighbours: float = 16,
        dimensions: int = 32,
        iterations: int = 300,
        tolerance: float = 0.1,
    ) -> None:
        super().__init__()
        require_number("coupling.neighbours", neighbours, 1)
        require_count("coupling.dimensions", dimensions)
        require_count("coupling.iterations", iterations, most=10**6)
        require_number("coupling.tolerance", tolerance, 0)
        self.neighbours, self.dimensions = neighbours, dimensions
        self.iterations, self.tolerance = iterations, tolerance
        self.state = {}

    def fit(self, data: Tensor, label: Tensor | None, draw: Callable[[int], Tensor]) -> float:
        """Fit the potentials, and return how unevenly the points are used, as a χ² divergence."""
        require(
            len(data) <= MAX_POINTS,
            f"coupling=semidiscrete takes at most {MAX_POINTS:,} training points: use coupling=ot.",
        )
        y = data.flatten(1) - data.flatten(1).mean(0)
        axes = torch.linalg.eigh(y.T @ y).eigenvectors[:, -self.dimensions :].contiguous()
        y = y @ axes
        label = y.new_zeros(len(y), dtype=torch.long) if label is None else label
        potential, epsilon = y.new_zeros(len(y)), y.new_zeros(len(y))
        uneven = 0.0
        for c in label.unique():
            rows = (label == c).nonzero()[:, 0]
            potential[rows], epsilon[rows], chi2 = self._fit(
                y[rows], lambda n: draw(n).flatten(1) @ axes
            )
            uneven += chi2 * len(rows) / len(y)
        require(
            uneven <= self.tolerance,
            f"Semidiscrete OT uses the data unevenly (χ² = {uneven:.2f}, above coupling.tolerance)."
            " Raise coupling.iterations or coupling.neighbours.",
        )
        self.state = {"axes": axes, "y": y, "label": label, "g": potential, "epsilon": epsilon}
        return uneven

    def _fit(self, y: Tensor, draw: Callable[[int], Tensor]) -> tuple[Tensor, float, float]:
        n = len(y)
        draws = max(int(n / self.neighbours), 256)

        def usage(g: Tensor, epsilon: float, draws: int) -> tuple[Tensor, float]:
            """Each point's use relative to an even share, and how many points a draw spans."""
            used, overlap = torch.zeros_like(g), y.new_zeros(())
            for x in draw(draws).split(max(2**19 // n, 16)):
                p = weights(x, y, g, epsilon)
                used, overlap = used + p.sum(0), overlap + p.flatten() @ p.flatten()
            return used * (n / draws), draws / float(overlap)

        # These potentials are exact if the data is a scaled copy of the source.
        ratio = float(y.norm() / n**0.5 / draw(256).norm() * 16) + 1e-6
        g, epsilon = -y.square().sum(1) / (2 * ratio), ratio
        pace = math.exp(min(30 / self.iterations, 2))
        with progress("fitting potentials", self.iterations) as bar:
            for i in range(self.iterations):
                used, spanned = usage(g, epsilon, draws)
                done = i / self.iterations
                g -= epsilon * min(0.5, 1 - done) * (used - 1).clamp(max=8)
                if done < 0.7:
                    wanted = self.neighbours * max(n / self.neighbours, 1) ** max(0.6 - done, 0)
                    epsilon *= min(max(wanted / spanned, 1 / pace), pace) ** 0.5
                bar.update()
        # The product of two independent estimates is free of their sampling noise.
        first, second = (usage(g, epsilon, 16 * draws)[0] - 1 for _ in range(2))
        return g, epsilon, float((first * second).mean())

    def __call__(
        self,
        x0: Tensor,
        x1: Tensor | None = None,
        label: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        s = {name: value.to(x0.device) for name, value in self.state.items()}
        x, u = x0.flatten(1) @ s["axes"], uniform(len(x0), generator).to(x0.device)
        label = torch.zeros_like(u, dtype=torch.long) if label is None else label
        index = torch.empty_like(label)
        for c in label.unique():
            rows = (s["label"] == c).nonzero()[:, 0]
            y, g, epsilon = s["y"][rows], s["g"][rows], float(s["epsilon"][rows[0]])
            for part in (label == c).nonzero()[:, 0].split(max(2**19 // len(y), 16)):
                index[part] = rows[choose(weights(x[part], y, g, epsilon), u[part])]
        return index


def weights(x: Tensor, y: Tensor, g: Tensor, epsilon: float) -> Tensor:
    logits = torch.addmm(g, x, y.T, beta=1 / epsilon, alpha=1 / epsilon)
    # The floor keeps clear of subnormal numbers, which processors handle very slowly.
    return logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-30).softmax(1)
