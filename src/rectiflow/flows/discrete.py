"""Discrete flow matching (Gat et al., arXiv 2407.15595).

At time t, each token is the data's with probability κ(t), and else the source's. The model gives
the logits of the data's token, and is trained by cross-entropy. Over a step, a token jumps to a
draw from them with probability (κ(t + h) − κ(t)) / (1 − κ(t)).
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from rectiflow.errors import require, require_count
from rectiflow.flows.paths import Interpolant, Path
from rectiflow.flows.randomness import choose, uniform
from rectiflow.flows.spaces import Field, Reading, Space, share_of_way

MASK = -1


def uniform_like(x: Tensor, generator: Generator | None) -> Tensor:
    return uniform(x.numel(), generator).view(x.shape).to(x.device)


class Categorical(Space):
    """Tokens from 0 to `size` − 1, of shape (n, length), held as floats.

    The network takes them as whole numbers, with `size` for a masked one, and returns logits of
    shape (n, length, size). With `one_hot`, it takes and returns shape (n, length · size).

    Args:
        source: "mask" starts with every token masked, and "uniform" with random ones.
    """

    normal = continuous = False

    def __init__(self, size: int, source: str = "mask", one_hot: bool = False) -> None:
        require_count("space.size", size, 2, 2**24)
        require(source in ("mask", "uniform"), "A categorical source is mask or uniform.")
        self.size, self.source, self.one_hot = size, source, one_hot

    def noise(self, shape: Sequence[int], generator: Generator) -> Tensor:
        if self.source == "mask":
            return torch.full(shape, float(MASK), device=generator.device)
        return torch.randint(self.size, shape, generator=generator, device=generator.device).float()

    def contains(self, x: Tensor) -> bool:
        return bool((x == x.round().clamp(0, self.size - 1)).all())

    def between(
        self, path: Path, x0: Tensor, x1: Tensor, t: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        """The target is the data's token, or MASK where that is in plain sight."""
        x = torch.where(uniform_like(x1, generator) < share_of_way(path, t, x1)[0], x1, x0)
        return x, x1.where(x == MASK, MASK) if self.source == "mask" else x1

    def network_shapes(self, shape: Sequence[int]) -> tuple[list[int], list[int]]:
        flat = [shape[0] * self.size]
        return (flat, flat) if self.one_hot else ([*shape], [*shape, self.size])

    def read(self, x: Tensor, flat: Callable[[Tensor], Reading]) -> Reading:
        shown = x.where(x != MASK, self.size).long()
        if self.one_hot:
            shown = (x[..., None] == torch.arange(self.size, device=x.device)).flatten(1).to(x)
        return shown, lambda logits: logits.to(x)

    def error(self, v: Tensor, target: Tensor) -> Tensor:
        logits, tokens = v.reshape(-1, self.size), target.flatten().long()
        losses = F.cross_entropy(logits, tokens, ignore_index=MASK, reduction="none")
        return losses.view(len(v), -1).mean(1)

    def draw(self, logits: Tensor, wanted: Tensor, generator: Generator | None) -> Tensor:
        """A token for each place that is `wanted`."""
        rows = logits.reshape(*wanted.shape, self.size)[wanted]
        return choose(rows.softmax(1), uniform_like(rows[:, 0], generator)).to(logits)

    def step(
        self,
        method: Callable[[Field], Tensor],
        field: Field,
        x: Tensor,
        times: tuple[float, float],
        generator: Generator | None,
    ) -> Tensor:
        jumping = jumps(x.flatten(1), self.source, field, times, generator).view(x.shape)
        logits = field(x, x.new_full(x.shape[:1], times[0]))
        return x.masked_scatter(jumping, self.draw(logits, jumping, generator))


def jumps(
    x: Tensor, source: str, field: Field, times: tuple[float, float], generator: Generator | None
) -> Tensor:
    """Which of the tokens, of shape (n, length), jump in this step.

    Tokens that are unmasked together are drawn independently, which can make a row that cannot
    exist. So a row unmasks at most as many as it must to finish in time: often one.
    """
    t, end = times
    require(end > t, "Tokens only move forwards in time.")
    grid = torch.tensor(times, dtype=torch.float64)
    before, after = share_of_way(getattr(field, "path", Interpolant()), grid, grid)[0].tolist()
    chance, u = 1 if end == 1 else (after - before) / (1 - before), uniform_like(x, generator)
    if source != "mask":
        return u < chance
    u = u.where(x == MASK, 2)
    masked, left = (x == MASK).sum(1, keepdim=True), max(round((1 - t) / (end - t)), 1)
    most = -(-masked // left)
    count = (u < chance).sum(1, keepdim=True).clamp(masked - most * (left - 1), most)
    return u.argsort(1).argsort(1) < count
