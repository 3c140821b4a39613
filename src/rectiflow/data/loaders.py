"""Reading the batches of a user's own DataLoader."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from rectiflow.data.points import Points
from rectiflow.errors import Refused, require
from rectiflow.flows.conditions import Condition
from rectiflow.flows.randomness import stream


class Unpacked(NamedTuple):
    x: Tensor
    x0: Tensor | None
    condition: Condition


def unpack(batch: Any) -> Unpacked:
    """A tensor x, a tuple (x, label), or a dict with "x", perhaps "x0", and named conditions."""
    if isinstance(batch, Tensor):
        batch = (batch,)
    if isinstance(batch, tuple | list):
        require(len(batch) <= 2, "A batch of more than (x, label) needs names: make it a dict.")
        classes = all(isinstance(y, Tensor) and y.ndim == 1 for y in batch[1:])
        require(
            classes, "In a batch (x, label), label has shape (n,). Name other tensors in a dict."
        )
        batch = dict(zip(("x", "label"), batch, strict=False))
    named = dict(batch) if isinstance(batch, Mapping) else {}
    tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
    x, x0 = tensors.pop("x", None), tensors.pop("x0", None)
    if x is None or x.ndim < 2:
        raise Refused(
            'A batch is a tensor of shape (n, ...), a tuple (x, label), or a dict with the key "x".'
            f" This one has {', '.join(named) or type(batch).__name__}"
            + ("." if x is None else f", with x of shape {tuple(x.shape)}.")
        )
    return Unpacked(x, x0, tensors)


def shuffled(loader: Iterable[Any]) -> Iterator[Unpacked]:
    """The loader's batches: drawn from all over its data set, if that can be indexed."""
    indexed = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
    if isinstance(loader, DataLoader) and indexed and loader.batch_sampler is not None:
        order = torch.randperm(len(loader.dataset), generator=stream("spread"))  # type: ignore[arg-type]
        loader = DataLoader(
            loader.dataset,
            batch_sampler=(rows.tolist() for rows in order.split(64)),
            collate_fn=loader.collate_fn,
            generator=stream("loader"),  # Else it would draw from the user's generator.
        )
    return map(unpack, loader)


def points_of(
    batches: Iterator[Unpacked], limit: float, convert: Callable[[Tensor], Tensor] = torch.clone
) -> Points:
    """The first batches, up to `limit` values in all and at least 64 rows, with their labels."""
    first = next(batches)
    wanted, values, labels = max(limit / first.x[0].numel(), 64), [], []
    for x, _, condition in chain([first], batches):
        values.append(convert(x.cpu()))
        labels.append(condition.get("label"))
        if (wanted := wanted - len(x)) <= 0:
            break
    classes = [y.cpu().long() for y in labels if y is not None and not y.is_floating_point()]
    return Points(torch.cat(values), torch.cat(classes) if classes else None)


class NoBatches:
    """Validation is optional, but Lightning warns of a loader that is missing or has length 0."""

    def __iter__(self) -> Iterator[Any]:
        return iter(())


def exists(loader: Any) -> bool:
    """The truth of an endless loader cannot be asked for."""
    return loader is not None and not isinstance(loader, NoBatches)
