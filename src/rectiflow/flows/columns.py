"""The codec of a table, whose columns may be of any kind.

Its values have shape (n, columns), in float64: a category is its index, a date is in seconds since
1970, and NaN is missing. Its code holds the numbers, a place, the angles, and then the tokens: each
category, and a flag for each pattern of gaps among the numbers.
"""

import math
from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows.codecs import Codec
from rectiflow.flows.discrete import Categorical
from rectiflow.flows.manifolds import Sphere, Torus, blur_of
from rectiflow.flows.numbers import FEW, Numbers
from rectiflow.flows.product import Product
from rectiflow.flows.randomness import choose, normal_like, uniform
from rectiflow.flows.spaces import Euclidean, Space

GAP = 1e308  # A missing value, where values must be sorted.
MAX_LEVELS = 100_000


class Columns(Codec):
    """`schema` has each column's `kind` and, if it has gaps, the mark of a `missing` value."""

    def __init__(self, schema: list[dict[str, Any]], walls: bool = False) -> None:
        self.walls = walls
        self.kinds = [column["kind"] for column in schema]
        self.gappy = [j for j, column in enumerate(schema) if "missing" in column]

    def of_kind(self, *kinds: str) -> list[int]:
        return [j for kind in kinds for j, own in enumerate(self.kinds) if own == kind]

    def fit(self, x: Tensor) -> None:
        def levels(j: int) -> list[float]:
            seen = x[:, j].nan_to_num(GAP).unique().tolist()
            return [value for value in seen if value != GAP or j in self.gappy] or [GAP]

        found = {j: levels(j) for j in self.of_kind("category")}
        numeric = sorted(self.of_kind("number", "integer", "boolean", "date"))
        mixed = any(len(own) > 1 for own in found.values()) or {*self.gappy} & {*numeric}
        if mixed:  # Tokens are more exact, but would cost a numeric table its likelihood.
            few = max(min(FEW, len(x) // 5), min(len(x) // 200, 256))
            found |= {j: own for j in numeric if len(own := levels(j)) <= max(few, 2)}
        self.numeric = [j for j in numeric if j not in found]
        self.numbers = Numbers(bool(mixed), self.walls)
        self.numbers.fit(x[:, self.numeric])
        self.linear = self.numbers.linear
        patterns = defaultdict(list)
        for j in sorted({*self.gappy} & {*self.numeric}):
            patterns[x[:, j].isnan().numpy().tobytes()].append(j)
        self.gaps = [*patterns.values()]
        self.constants = [(j, own[0]) for j, own in found.items() if len(own) == 1]
        self.tokens = sorted([(j, own) for j, own in found.items() if len(own) > 1], key=size_of)
        require(
            sum(map(size_of, self.tokens)) <= MAX_LEVELS,
            f"The categories have over {MAX_LEVELS:,} values. Leave some out with data.kinds.",
        )
        self.place, self.angles = self.of_kind("latitude", "longitude"), self.of_kind("angle")
        if self.place:
            self.scales, self.shares = blur_of(self.unit_vectors(x))
        # Degrees come back from 0 to 360 if they went in so, and else from −180 to 180.
        self.starts = torch.where((x[:, self.place[1:] + self.angles] > 180).any(0), 0.0, -180.0)

    def space(self) -> Space | None:
        sizes = Counter([2] * len(self.gaps) + [*map(size_of, self.tokens)])
        parts = [(Euclidean(), len(self.numeric)), (Sphere(), 3 * bool(self.place))]
        parts += [(Torus(), len(self.angles))]
        parts += [(Categorical(size, one_hot=True), count) for size, count in sizes.items()]
        spaces, widths = zip(*((space, width) for space, width in parts if width), strict=True)
        if len(spaces) > 1:
            return Product(spaces, widths)
        return None if self.numeric else spaces[0]

    def encode(self, x: Tensor) -> Tensor:
        return self.with_others(self.numbers.encode(x[:, self.numeric]), x)

    def draw(self, x: Tensor, generator: Generator) -> Tensor:
        z = self.with_others(self.numbers.draw(x[:, self.numeric], generator), x)
        if self.place:
            place = z[:, len(self.numeric) :][:, :3]
            which = choose(
                self.shares.expand(len(z), -1), uniform(len(z), generator).to(self.shares)
            )
            place += self.scales[which, None].to(z) * normal_like(place, generator)
            place /= place.norm(dim=1, keepdim=True)
        return z

    def unit_vectors(self, x: Tensor) -> Tensor:
        lat, lon = (x[:, self.place] * (math.pi / 180)).unbind(1)
        return torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()], 1)

    def with_others(self, z: Tensor, x: Tensor) -> Tensor:
        pieces = [z, self.unit_vectors(x)] if self.place else [z]
        pieces += [x[:, self.angles] * (math.pi / 180)] if self.angles else []
        pieces += [x[:, columns[:1]].isnan() for columns in self.gaps]
        for j, levels in self.tokens:
            known = torch.tensor(levels[:-1], dtype=torch.float64, device=x.device)
            pieces += [torch.searchsorted(known, x[:, [j]].double().nan_to_num(GAP))]
        return torch.cat([piece.to(z) for piece in pieces], 1)

    def decode(self, z: Tensor) -> Tensor:
        widths = [len(self.numeric), 3 * bool(self.place), len(self.angles), len(self.gaps)]
        numbers, place, angles, flags, tokens = z.split([*widths, len(self.tokens)], 1)
        if len(self.numeric) == len(self.kinds) and not self.gaps:
            return self.numbers.decode(numbers)
        x = z.new_zeros(z.shape[0], len(self.kinds), dtype=torch.float64)
        if self.numeric:
            x[:, self.numeric] = self.numbers.decode(numbers)
        if self.place:
            a, b, c = place.split(1, 1)
            x[:, self.place[:1]] = torch.atan2(c, (a * a + b * b).sqrt()).double() * (180 / math.pi)
            angles = torch.cat([torch.atan2(b, a), angles], 1)
        if around := self.place[1:] + self.angles:
            degrees = angles.double() * (180 / math.pi)
            x[:, around] = degrees - 360 * ((degrees - self.starts) / 360).floor()
        for i, columns in enumerate(self.gaps):
            x[:, columns] = x[:, columns].where(flags[:, [i]] == 0, torch.nan)
        for i, (j, levels) in enumerate(self.tokens):
            x[:, j] = x.new_tensor(levels)[tokens[:, i].long()]
        for j, value in self.constants:
            x[:, j] = value
        return x.where(x != GAP, torch.nan)

    def confine(self, x: Tensor) -> Tensor:
        confined = x.clone()
        confined[:, self.numeric] = self.numbers.confine(x[:, self.numeric])
        return confined

    def log_determinant(self, x: Tensor) -> Tensor:
        """A place counts by area on the unit sphere, and an angle by radian."""
        return self.numbers.log_determinant(x[:, self.numeric])

    def stretch(self, z: Tensor) -> tuple[Tensor, Tensor]:
        plain = len(self.numeric) == len(self.kinds)
        return self.numbers.stretch(z) if plain else super().stretch(z)


def size_of(token: tuple[int, list[float]]) -> int:
    return len(token[1])
