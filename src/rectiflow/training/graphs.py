"""An optimiser step as one CUDA graph, for networks so small that launching kernels is the cost."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from rectiflow.training.batches import Share

WARM_UP_STEPS = 3


def tensors(shares: list[Share]) -> list[Tensor]:
    return [v for (x, t, target, more), _ in shares for v in (x, t, target, *more.values())]


class Replayed:
    """Runs `descend` a few times, records it once, and replays the record from then on.

    A record reads fixed addresses, so each step's batch and learning rate are copied into them.
    """

    def __init__(
        self, descend: Callable[[list[Share]], list[Tensor]], optimizer: Optimizer
    ) -> None:
        self.descend, self.optimizer, self.calls = descend, optimizer, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, shares: list[Share]) -> list[Tensor]:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            return self.warm_up(shares)
        if self.calls == WARM_UP_STEPS + 1:
            self.record(shares)
        torch._foreach_copy_(self.inputs, tensors(shares))
        self.lr.fill_(self.optimizer.param_groups[0]["lr"])
        self.graph.replay()
        return [loss.clone() for loss in self.losses]

    def warm_up(self, shares: list[Share]) -> list[Tensor]:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            losses = self.descend(shares)
        torch.cuda.synchronize()
        return losses

    def record(self, shares: list[Share]) -> None:
        shares, group = tree_map_only(Tensor, torch.clone, shares), self.optimizer.param_groups[0]
        self.inputs, lr = tensors(shares), group["lr"]
        self.lr = group["lr"] = self.inputs[0].new_zeros(())
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.losses = self.descend(shares)
        group["lr"] = lr
