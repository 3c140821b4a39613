"""Codecs: from the user's values x to the model's z, and back. Both have shape (n, ...)."""

import math
import re
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Generator, Tensor

from rectiflow.errors import Refused, require
from rectiflow.flows.randomness import normal_like
from rectiflow.flows.spaces import Space


class Codec:
    """Implement `encode` and `decode`, and `fit` if they depend on the data.

    A codec's attributes are stored with the run, so they must be tensors or plain values.
    """

    images = False  # Whether x is pixels in [−1, 1], to be scored and drawn as pictures.
    white: float | None = None  # Of images of more than 8 bits, the level that was read as white.
    linear = True  # Whether `stretch` is.
    operations = 0.0  # What decoding a point costs. If anything, the data is encoded only once.

    def fit(self, x: Tensor) -> None:
        """Learn what is needed from the training values."""

    def encode(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, x: Tensor, generator: Generator) -> Tensor:
        """What training sees of x: its code, with noise wherever that leaves room."""
        return self.encode(x)

    def confine(self, x: Tensor) -> Tensor:
        """Decoded samples, held to what the data allows."""
        return x

    def space(self) -> Space | None:
        """Where the codes live, if the data decides that."""
        return None

    def log_determinant(self, x: Tensor) -> Tensor:
        """log p(x) − log p(z) = log |det ∂z/∂x|, of shape (n,)."""
        raise Refused(f"The likelihood needs {type(self).__name__}.log_determinant: add it.")

    def stretch(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """x and dx/dz, where each coordinate of x rises with its own of z."""
        raise Refused(
            f"A velocity has no meaning in the units of {type(self).__name__}. Use transport()."
        )

    def shared(self) -> Self:
        """As an export holds it, with no path of this machine."""
        return self

    def state(self) -> dict[str, Any]:
        """The class's name and the attributes, as plain data."""
        tensors = {name: v for name, v in vars(self).items() if isinstance(v, Tensor)}
        codecs = {name: v.state() for name, v in vars(self).items() if isinstance(v, Codec)}
        return {
            "kind": name_of(type(self)),
            "values": vars(self) | {name: v.tolist() for name, v in tensors.items()} | codecs,
            "tensors": {name: str(v.dtype).removeprefix("torch.") for name, v in tensors.items()},
            "codecs": [*codecs],
        }

    @staticmethod
    def restore(state: dict[str, Any]) -> Codec:
        """It imports nothing, so stored data cannot bring code with it."""
        kinds = {name_of(kind): kind for kind in descendants(Codec)}
        require(
            state["kind"] in kinds,
            f"This needs the codec {state['kind']}: import it first. Or put its module on"
            " Python's path, where trust=true finds it.",
        )
        codec, values = object.__new__(kinds[state["kind"]]), state["values"]
        vars(codec).update(values | {k: Codec.restore(values[k]) for k in state.get("codecs", ())})
        for name, dtype in state["tensors"].items():
            setattr(codec, name, torch.tensor(values[name], dtype=getattr(torch, dtype)))
        return codec

    def to(self, device: torch.device) -> Self:
        """A copy whose tensors are on the device."""
        moved = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(moved, name, value.to(device) if isinstance(value, Tensor | Codec) else value)
        return moved


def name_of(kind: type) -> str:
    """Our own classes go by their public names, which outlast a move between files."""
    module = re.sub(r"^(rectiflow\.(flows|networks))\..*", r"\1", kind.__module__)
    return f"{module}.{kind.__qualname__}"


def descendants(kind: type[Codec]) -> Iterator[type[Codec]]:
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


class Identity(Codec):
    """z = x."""

    def encode(self, x: Tensor) -> Tensor:
        return x

    def decode(self, z: Tensor) -> Tensor:
        return z

    def log_determinant(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x))

    def stretch(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return z, torch.ones_like(z)


class Pixels(Identity):
    """Images of shape (n, C, H, W) in [−1, 1]. It clamps its samples."""

    images = True

    def __init__(self, white: float | None = None) -> None:
        self.white = white

    def decode(self, z: Tensor) -> Tensor:
        return z.clamp(-1, 1)


class Tokens(Identity):
    """Whole numbers, which come back as such."""

    def decode(self, z: Tensor) -> Tensor:
        return z.long()


class Standardise(Codec):
    """x = mean + scale · z for each column or channel, in float64.

    A constant column has scale 0, and the model sees standard normal noise in its place.
    """

    mean: Tensor
    scale: Tensor

    def fit(self, x: Tensor) -> None:
        others = [0, *range(2, x.ndim)]
        scale, mean = torch.std_mean(x, others, correction=0, keepdim=True)
        low, high = x.amin(others, keepdim=True), x.amax(others, keepdim=True)
        require(scale.isfinite().all(), "The data's values are too large to square. Rescale them.")
        self.mean = torch.where(low == high, low, mean)[0].double()
        self.scale = torch.where(low == high, 0, scale)[0].double()

    def encode(self, x: Tensor) -> Tensor:
        return (x - self.mean) * torch.where(self.scale > 0, 1 / self.scale, 0)

    def decode(self, z: Tensor) -> Tensor:
        return self.mean + self.scale * z

    def draw(self, x: Tensor, generator: Generator) -> Tensor:
        z = self.encode(x).float()
        return z if self.scale.all() else z.where(self.scale > 0, normal_like(z, generator))

    def log_determinant(self, x: Tensor) -> Tensor:
        return self.log_slopes(x).flatten(1).sum(1)

    def log_slopes(self, x: Tensor) -> Tensor:
        """log dz/dx, shaped like x. The density of x is over the columns that vary."""
        logs = torch.where(self.scale > 0, -self.scale.log(), math.log(2 * math.pi) / 2)
        return logs.expand(x.shape)

    def stretch(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(z), self.scale.expand(z.shape)


def between_units(first: Codec, last: Codec, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """z, ∂x/∂z and ∂x/∂t, where x = (1 − t) first(z) + t last(z) and t broadcasts over x."""

    def at(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (x0, slope0), (x1, slope1) = first.stretch(z), last.stretch(z)
        return x0 + t * (x1 - x0), slope0 + t * (slope1 - slope0), x1 - x0

    z = torch.zeros_like(x, dtype=x.dtype if first.linear and last.linear else torch.float64)
    for k in range(0 if first.linear and last.linear else 50):  # Bisection.
        z = z + 2.0 ** (12 - k) * (x - at(z)[0]).sign().detach()
    here, slope, _ = at(z)
    z = z + (x - here) / slope.where(slope > 0, torch.inf)
    return z, *at(z)[1:]
