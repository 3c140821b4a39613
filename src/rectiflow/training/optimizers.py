"""The learning-rate schedule, and Muon."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1,
}


@dataclass
class LearningRate:
    """The factor on the learning rate: a warm-up over steps, then a decay over all of training."""

    warmup: int = 50
    decay: str = "linear"
    scale: float = 1.0

    def __call__(self, step: int, done: float) -> float:
        return self.scale * min(1, (step + 1) / max(self.warmup, 1)) * DECAYS[self.decay](done)


def orthogonalise(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of a stack of matrices towards 1, by Newton–Schulz iteration."""
    if x.shape[1] > x.shape[2]:
        return orthogonalise(x.mT, dtype).mT
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def as_matrix(x: Tensor) -> Tensor:
    """A view in the order of memory, so that channels-last kernels are not copied."""
    return x.movedim(1, -1).flatten(1)


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for matrices and kernels, and AdamW for the other parameters.

    Updates are scaled to AdamW's typical size, so one learning rate serves both (Liu et al.,
    arXiv 2502.16982). torch's own Muon takes neither kernels nor stacks of matrices.
    """

    def __init__(self, params: Any, bfloat16: bool = False, **settings: Any) -> None:
        super().__init__(params, **settings)
        self.dtype = torch.bfloat16 if bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            alike = defaultdict(list)
            for p in group["params"]:
                if p.grad is not None and p.ndim > 1 and min(len(p), p.numel() // len(p)) >= 16:
                    alike[p.shape].append(p)
            for stack in alike.values():
                self.update(stack, group["lr"], group["betas"][0], group["weight_decay"])
        super().step()
        return loss

    def update(self, stack: list[Tensor], lr: float, momentum: float, weight_decay: float) -> None:
        directions = []
        for p in stack:
            assert p.grad is not None
            if not self.state[p]:
                self.state[p] = {"step": torch.zeros(()), "momentum": torch.zeros_like(p)}
            average = self.state[p]["momentum"].lerp_(p.grad, 1 - momentum)
            directions.append(as_matrix(p.grad.lerp(average, momentum)))
            p.grad = None  # So that AdamW leaves it alone.
        updates = orthogonalise(torch.stack(directions), self.dtype)
        size = 0.2 * lr * max(updates.shape[1:]) ** 0.5
        for p, update in zip(stack, updates, strict=True):
            weight = p.mul_(1 - lr * weight_decay).movedim(1, -1)
            weight.sub_(update.reshape(weight.shape), alpha=size)
