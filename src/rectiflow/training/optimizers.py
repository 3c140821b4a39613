"""The learning-rate schedule, a lighter AdamW step, and Muon."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1,
}


def learning_rate_factor(step: int, steps: int, warmup: int, decay: str) -> float:
    return min(1, (step + 1) / max(warmup, 1)) * DECAYS[decay](step / steps)


def is_fused_adamw(optimizer: Optimizer) -> bool:
    group = optimizer.param_groups[0]
    return type(optimizer) is torch.optim.AdamW and bool(group["fused"]) and not group["amsgrad"]


@torch.no_grad()
def step_fused_adamw(optimizer: Optimizer) -> None:
    """Straight to the kernel: on a small network, torch's checks cost four times the update."""
    (group,) = optimizer.param_groups
    weights = [weight for weight in group["params"] if weight.grad is not None]
    states = [optimizer.state[weight] for weight in weights]
    if not all(states):  # torch's own step creates them.
        optimizer.step()
        return
    means, squares, steps = ([s[k] for s in states] for k in ("exp_avg", "exp_avg_sq", "step"))
    settings = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    settings["beta1"], settings["beta2"] = group["betas"]
    torch._foreach_add_(steps, 1)
    torch._fused_adamw_(weights, [w.grad for w in weights], means, squares, [], steps, **settings)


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
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for p in group["params"]:
                if p.grad is not None and p.ndim > 1 and min(len(p), p.numel() // len(p)) >= 16:
                    alike[p.shape].append(p)
            for stack in alike.values():
                self.update(stack, group["lr"], group["betas"][0], group["weight_decay"])
        super().step(closure)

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
