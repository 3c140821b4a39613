"""A product of spaces, such as a table's numbers, places and categories."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows.discrete import Categorical, jumps
from rectiflow.flows.paths import Path
from rectiflow.flows.spaces import Field, Reading, Space


class Product(Space):
    """Points of shape (n, d), in which each of `parts` has the next `widths` coordinates.

    The network's input and output are the parts' side by side, so a categorical part is `one_hot`.
    Only the first part may be flat. The loss is the mean over all d coordinates.
    """

    normal = False

    def __init__(self, parts: Sequence[Space], widths: Sequence[int]) -> None:
        self.parts, self.widths = [*parts], [*widths]
        tokens = [part for part in parts if isinstance(part, Categorical)]
        require(
            all(part.one_hot and part.source == tokens[0].source for part in tokens)
            and not any(part.normal for part in parts[1:]),
            "A product's flat part comes first, and categorical ones are one_hot, of one source.",
        )
        self.continuous = not tokens
        self.features = [p.network_shapes([w])[0][0] for p, w in zip(parts, widths, strict=True)]
        self.outputs = [
            width if part.continuous else features
            for part, width, features in zip(parts, widths, self.features, strict=True)
        ]

    def each(self, *points: Tensor) -> Iterator[Any]:
        """Each part, with its coordinates of the points."""
        return zip(self.parts, *(x.split(self.widths, 1) for x in points), strict=True)

    def noise(self, shape: Sequence[int], generator: Generator) -> Tensor:
        pairs = zip(self.parts, self.widths, strict=True)
        return torch.cat([part.noise((shape[0], width), generator) for part, width in pairs], 1)

    def log_noise(self, x: Tensor) -> Tensor:
        return torch.stack([part.log_noise(own) for part, own in self.each(x)]).sum(0)

    def contains(self, x: Tensor) -> bool:
        return x.shape[1:] == (sum(self.widths),) and all(p.contains(y) for p, y in self.each(x))

    def between(
        self, path: Path, x0: Tensor, x1: Tensor, t: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        found = [part.between(path, a, b, t, generator) for part, a, b in self.each(x0, x1)]
        x, target = (torch.cat(pieces, 1) for pieces in zip(*found, strict=True))
        return x, target

    def network_shapes(self, shape: Sequence[int]) -> tuple[list[int], list[int]]:
        return [sum(self.features)], [sum(self.features)]

    def read(self, x: Tensor, flat: Callable[[Tensor], Reading]) -> Reading:
        shown, finishes = zip(*(part.read(own, flat) for part, own in self.each(x)), strict=True)

        def finish(output: Tensor) -> Tensor:
            pieces = zip(finishes, output.split(self.features, 1), strict=True)
            return torch.cat([own(piece) for own, piece in pieces], 1)

        return torch.cat(shown, 1), finish

    def error(self, v: Tensor, target: Tensor) -> Tensor:
        pieces = zip(v.split(self.outputs, 1), self.each(target), strict=True)
        errors = [part.error(output, own) * own.shape[1] for output, (part, own) in pieces]
        return torch.stack(errors).sum(0) / sum(self.widths)

    def move(self, x: Tensor, change: Tensor) -> Tensor:
        return torch.cat([part.move(*both) for part, *both in self.each(x, change)], 1)

    def project(self, x: Tensor) -> Tensor:
        return torch.cat([part.project(own) for part, own in self.each(x)], 1)

    def step(
        self,
        method: Callable[[Field], Tensor],
        field: Field,
        x: Tensor,
        times: tuple[float, float],
        generator: Generator | None,
    ) -> Tensor:
        """The tokens stand still during the solver's step, and then jump by its last logits."""
        if self.continuous:
            return self.project(method(field))
        last: list[Tensor] = []

        def velocity(y: Tensor, t: Tensor) -> Tensor:
            last[:] = field(y, t).split(self.outputs, 1)
            pieces = zip(last, self.each(y), strict=True)
            return torch.cat([v if part.continuous else 0 * own for v, (part, own) in pieces], 1)

        vars(velocity)["space"] = self
        pieces = [*self.project(method(velocity)).split(self.widths, 1)]
        tokens = {i: part for i, part in enumerate(self.parts) if isinstance(part, Categorical)}
        together, source = torch.cat([pieces[i] for i in tokens], 1), tokens[min(tokens)].source
        jumping = jumps(together, source, field, times, generator)
        for i, own in zip(tokens, jumping.split([self.widths[i] for i in tokens], 1), strict=True):
            pieces[i] = pieces[i].masked_scatter(own, tokens[i].draw(last[i], own, generator))
        return torch.cat(pieces, 1)
