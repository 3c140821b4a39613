"""An optimiser step recorded once and replayed, for networks so small that overhead is the cost."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from rectiflow.training.batches import Share
from rectiflow.training.tape import Tape

T = TypeVar("T")
WARM_UP_STEPS = 3


def tensors(shares: list[Share]) -> list[Tensor]:
    return [v for (x, t, target, more), _ in shares for v in (x, t, target, *more.values())]


class CUDAGraph:
    def __init__(self) -> None:
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def warm_up(self, work: Callable[[], T]) -> T:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            result = work()
        torch.cuda.synchronize()
        return result

    def record(self, work: Callable[[], T]) -> T:
        with torch.cuda.graph(self.graph, stream=self.stream):
            result = work()
        self.replay()  # Capturing runs nothing.
        return result

    def replay(self) -> None:
        self.graph.replay()


class Replayed:
    """Runs `descend` a few times, records it once, and replays the record from then on.

    A record reads fixed addresses, so each step's batch and learning rate are copied into them.
    """

    def __init__(
        self,
        descend: Callable[[list[Share]], list[Tensor]],
        optimizer: Optimizer,
        graph: CUDAGraph | Tape,
    ) -> None:
        self.descend, self.optimizer, self.graph, self.calls = descend, optimizer, graph, 0

    def __call__(self, shares: list[Share]) -> list[Tensor]:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            return self.graph.warm_up(partial(self.descend, shares))
        if self.calls == WARM_UP_STEPS + 1:
            self.record(shares)
        else:
            torch._foreach_copy_(self.inputs, tensors(shares))
            self.lr.fill_(self.optimizer.param_groups[0]["lr"])
            self.graph.replay()
        return [loss.clone() for loss in self.losses]

    def record(self, shares: list[Share]) -> None:
        shares, group = tree_map_only(Tensor, torch.clone, shares), self.optimizer.param_groups[0]
        self.inputs, lr = tensors(shares), group["lr"]
        # Each device's kernel takes the rate in the precision that it would round a number to.
        precision = torch.float64 if self.inputs[0].is_cpu else torch.float32
        self.lr = group["lr"] = self.inputs[0].new_full((), lr, dtype=precision)
        self.losses = self.graph.record(partial(self.descend, shares))
        group["lr"] = lr
