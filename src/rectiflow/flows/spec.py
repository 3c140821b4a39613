"""What a model needs to know of its data, with no record of the data in it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rectiflow.errors import Refused, require
from rectiflow.flows.codecs import Codec, Identity
from rectiflow.flows.precision import wide, widenable


@dataclass
class DataSpec:
    """A flow's `data`: the shapes, names, codec and moments of one of its ends."""

    shape: list[int]  # Of one point, in the model's units.
    value_shape: list[int]  # The same, in the user's.
    codec: Codec = field(default_factory=Identity)
    columns: list[str] = field(default_factory=list)
    label: str | None = None  # The name of the column of classes.
    classes: dict[str, float] = field(default_factory=dict)  # Each one's share of the data.
    mean: Any = 0.0  # Of each channel, as nested lists, in the model's units.
    spread: float = 1.0  # In every direction but along the axes.
    axes: list[list[float]] = field(default_factory=list)  # A wide table's principal ones.
    axis_spreads: list[float] = field(default_factory=list)
    schema: list[dict[str, Any]] = field(default_factory=list)  # A table's, as in tables.py.
    given: Any = None  # The `Given`, if the data chooses what the model is conditioned on.
    times: list[float] = field(default_factory=list)  # Of the snapshots, if it has them.
    snapshot_means: list[list[float]] = field(default_factory=list)
    snapshot_spreads: list[float] = field(default_factory=list)
    fingerprint: str | None = None

    def state(self) -> dict[str, Any]:
        return vars(self) | {
            "codec": self.codec.state(),
            "given": self.given and self.given.state(),
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> DataSpec:
        codecs = {key: Codec.restore(state[key]) for key in ("codec", "given") if state.get(key)}
        fields: dict[str, Any] = state | codecs
        return cls(**fields)

    def values(self, points: Any) -> Tensor:
        """A tensor, array, list or DataFrame of the user's points, in the shape (n, ...)."""
        if hasattr(points, "columns") and self.columns:
            points = self.in_order(points.rename(columns=str))
        x = as_tensor(points)
        x = x[:, None] if x.ndim == 1 and self.value_shape == [1] else x
        expected = ", ".join(map(str, self.value_shape))
        fits = x.ndim > 0 and len(x) > 0 and [*x.shape[1:]] == self.value_shape
        require(fits, f"Points must have shape (n, {expected}), not {tuple(x.shape)}.")
        require(x.isfinite().all(), "The points hold a value that is missing or not finite.")
        return as_floats(x, self.codec)

    def in_order(self, frame: Any) -> Any:
        from rectiflow.flows.tables import find_name, from_frame

        if [*frame.columns] != [*map(str, range(len(self.columns)))]:
            names = {name: find_name(name, frame.columns) for name in self.columns}
            missing = [name for name in names if names[name] is None]
            require(not missing, f"The DataFrame lacks the columns {missing}.")
            frame = frame[[*names.values()]]
        return from_frame(frame, self.schema) if self.schema else frame

    def frame(self, x: Tensor) -> Any:
        """Values of shape (n, d) as a DataFrame, with the user's columns and types."""
        from rectiflow.flows.tables import to_frame

        names = self.columns or [f"x{j}" for j in range(x.shape[1])]
        schema = self.schema or [{"name": name, "kind": "number"} for name in names]
        return to_frame(x.cpu().numpy(), schema)

    def encode(self, x: Tensor) -> Tensor:
        x = widenable(x)
        return self.codec.to(x.device).encode(x).float()

    def decode(self, z: Tensor) -> Tensor:
        z = widenable(z)
        return self.codec.to(z.device).decode(z)

    def samples(self, z: Tensor) -> Tensor:
        """Decoded, and held to what the data allows. Points that are carried may lie beyond it."""
        return self.codec.to((x := self.decode(z)).device).confine(x)


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        array = np.asarray(values)
        return torch.from_numpy(
            np.array(array, float if array.dtype == object else None, order="C")
        )
    except (TypeError, ValueError) as error:
        raise Refused(f"Give numbers in a tensor, an array or a DataFrame ({error}).") from error


def as_floats(x: Tensor, codec: Codec) -> Tensor:
    """Bytes of an image become pixels in [−1, 1]. Other whole numbers keep their values."""
    if x.dtype == torch.uint8 and codec.images:
        return x / 127.5 - 1
    return x if x.is_floating_point() else wide(x)
