"""Random streams named by what they are for, so that no stream depends on what ran before it."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

import torch
from torch import Generator, Tensor


def seed_of(*name: object) -> int:
    return int.from_bytes(blake2b(repr(name).encode(), digest_size=7).digest(), "big")


def stream(*name: object, device: torch.device | str = "cpu") -> Generator:
    """The generator for a name such as (seed, "train", round, step)."""
    return Generator(device).manual_seed(seed_of(*name))


@contextmanager
def seeded(*name: object) -> Iterator[None]:
    """For code that draws from torch's global generator, whose state is then put back."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed_of(*name))
        yield


def uniform(n: int, generator: Generator | None) -> Tensor:
    return torch.rand(n, generator=generator, device=generator.device if generator else None)


def normal_like(x: Tensor, generator: Generator | None) -> Tensor:
    device = generator.device if generator else x.device
    return torch.randn(x.shape, generator=generator, device=device, dtype=x.dtype).to(x.device)


def choose(weights: Tensor, u: Tensor) -> Tensor:
    """One column for each row, with probability ∝ its weight, from a uniform number for each."""
    total = weights.cumsum(1)
    chosen = torch.searchsorted(total, u[:, None] * total[:, -1:], right=True)
    return chosen[:, 0].clamp(max=weights.shape[1] - 1)
