"""Conditioning on values that come with each point: other columns, or another image.

Each is also the codec from those values to the network's keyword `given`, which is all zeros where
nothing is given. So it is fitted to the data, and stored with it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from rectiflow.errors import Refused, require
from rectiflow.flows.codecs import Codec, Pixels
from rectiflow.flows.conditions import Condition, Conditioning
from rectiflow.flows.numbers import Numbers
from rectiflow.flows.randomness import uniform
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.spec import DataSpec, as_floats, as_tensor

FAR = 4.0  # Spreads from the mean, beyond which a number counts by its logarithm.


class Given(Conditioning, Codec):
    """Implement `values` and `encode`, and set `shape`, that of one point's `given`."""

    discrete = False
    partial = False  # Whether the values are a part of the point itself.
    shape: list[int]
    dropout = 0.0

    def values(self, given: Any) -> Tensor:
        """What the user gave, as a tensor of shape (m, ...) in their units."""
        raise NotImplementedError

    def of_values(self, values: Tensor) -> Condition:
        return {"given": self.to(values.device).encode(values).float()}

    def of_data(self, x: Tensor, beside: Condition, generator: Generator | None) -> Condition:
        return self.of_values(beside["given"])

    def network_settings(self) -> dict[str, Any]:
        return {"given_shape": self.shape}

    def for_training(self, condition: Condition, generator: Generator | None) -> Condition:
        given = condition["given"]
        kept = uniform(len(given), generator).to(given.device) >= self.dropout
        return condition | {"given": given * per_sample(kept, given)}

    def blank(self) -> Condition | None:
        return {"given": torch.zeros(1, *self.shape)} if self.dropout else None

    def read(self, label: Any) -> Condition:
        raise Refused("This model takes given=, and no label.")

    def complete(self, x: Tensor, values: Tensor) -> Tensor:
        """Samples, with any values of their own that were given."""
        return x

    def beside(self, spec: DataSpec, x: Tensor, values: Tensor) -> tuple[DataSpec, Tensor]:
        """Samples as a table shows them."""
        return spec, x

    def uncounted(self, codec: Codec, x: Tensor, condition: Condition) -> Tensor | float:
        """The part of x's log density that is of values which were given."""
        return 0.0


class GivenColumns(Given):
    """Of shape (n, columns), with NaN for a gap. `order` names all the table's columns."""

    def __init__(self, schema: list[dict[str, Any]], order: list[str]) -> None:
        self.schema, self.order = schema, order

    def of_kind(self, *kinds: str) -> list[int]:
        return [j for j, column in enumerate(self.schema) if column["kind"] in kinds]

    def fit(self, x: Tensor) -> None:
        self.numeric = self.of_kind("number", "integer", "boolean", "date", "latitude")
        self.numbers = Numbers(walls=True)
        self.numbers.fit(x[:, self.numeric])
        self.shape = [*self.encode(x[:1]).shape[1:]]
        # Fewer have little to share, and the cost grows with the square of their number.
        self.attended = (
            len(self.numeric) if 4 <= len(self.numeric) <= 16 and not self.partial else 0
        )

    def encode(self, x: Tensor) -> Tensor:
        z = self.numbers.encode(x[:, self.numeric])
        angles = x[:, self.of_kind("longitude", "angle")] * (math.pi / 180)
        pieces = [z.clamp(-FAR, FAR) + z.sign() * (z.abs() - FAR).relu().log1p(), z.isfinite()]
        pieces += [angles.cos(), angles.sin()]
        for j in self.of_kind("category"):
            pieces += [x[:, [j]] == torch.arange(len(self.schema[j]["values"]), device=x.device)]
        return torch.cat([piece.to(z) for piece in pieces], 1).nan_to_num()

    def values(self, given: Any) -> Tensor:
        """From a dict or a DataFrame, by name; or an array, by position."""
        from rectiflow.flows.tables import from_columns

        names = [column["name"] for column in self.schema]
        require(given is not None or self.partial, f"This model needs given=, with {names}.")
        if given is None or isinstance(given, Mapping) or hasattr(given, "keys"):
            x = torch.from_numpy(from_columns({} if given is None else given, self.schema))
        else:
            x = torch.atleast_2d(as_tensor(given)).double().cpu()
        require(x.shape[1:] == (len(names),) and len(x), f"given= needs rows of {names}.")
        require(not x.isinf().any(), "given= holds a value that is not finite.")
        for j, column in enumerate(self.schema):
            require(
                self.partial or "missing" in column or not x[:, j].isnan().any(),
                f"given= lacks a value of {column['name']!r}. To leave columns open, train with"
                " data.condition=any.",
            )
        return x

    def beside(self, spec: DataSpec, x: Tensor, values: Tensor) -> tuple[DataSpec, Tensor]:
        both = [*spec.schema, *self.schema]
        order = sorted(range(len(both)), key=lambda j: self.order.index(both[j]["name"]))
        schema = [both[j] for j in order]
        names = [column["name"] for column in schema]
        whole = replace(spec, schema=schema, columns=names, value_shape=[len(names)])
        return whole, torch.cat([x, values.to(x.device)], 1)[:, order]


class GivenImage(Given):
    """Images of shape (n, *value_shape), which the network sees resized to `size`, its own."""

    images = True

    def __init__(self, value_shape: list[int], size: list[int], white: float | None = None) -> None:
        self.value_shape, self.white = value_shape, white
        self.shape = [value_shape[0] + 1, *size]

    def encode(self, x: Tensor) -> Tensor:
        x = as_floats(x, Pixels()).float()
        if [*x.shape[2:]] != self.shape[1:]:
            x = F.interpolate(x, self.shape[1:], mode="bilinear", antialias=True)
        return torch.cat([x.nan_to_num(), x[:, :1].isfinite()], 1)

    def values(self, given: Any) -> Tensor:
        """As bytes, or in [−1, 1]."""
        shape = ", ".join(map(str, self.value_shape))
        if given is None and self.partial:
            given = torch.full(self.value_shape, torch.nan)
        require(given is not None, f"This model needs given=, images of shape (n, {shape}).")
        x = as_floats(as_tensor(given), Pixels()).float().cpu()
        x = x[None] if x.ndim == 3 else x
        fits = [*x.shape[1:]] == self.value_shape and len(x)
        require(fits, f"given= must have shape (n, {shape}), not {tuple(x.shape)}.")
        require(self.partial or not x.isnan().any(), "given= holds NaN: use data.condition=mask.")
        require(x.nan_to_num().abs().max() <= 1.5, "given= must be bytes, or floats in [−1, 1].")
        return x
