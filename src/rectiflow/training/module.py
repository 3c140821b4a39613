"""The one LightningModule. A method is a choice of its parts, never a subclass."""

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.optim import Optimizer

from rectiflow.flows import CFM, Batch, VelocityModel
from rectiflow.flows.threads import one_thread
from rectiflow.training.batches import Block, Share
from rectiflow.training.graphs import Replayed
from rectiflow.training.optimizers import is_fused_adamw, step_fused_adamw


def clip_norm(gradients: list[Tensor], limit: float) -> None:
    """torch's clip_grad_norm_, without the sorting by device that costs a tenth of a small step."""
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    torch._foreach_mul_(gradients, limit / norm.clamp(min=limit))


class FlowMatching(LightningModule):
    """Minimises the objective, and keeps an exponential moving average of the weights.

    One Lightning batch is a block of optimiser steps; `step` counts those within the round.
    `average` is a model of its own, so live and averaged weights are never swapped.
    """

    replay: Replayed | None = None
    single_threaded = False

    def __init__(
        self,
        model: VelocityModel,
        objective: CFM,
        make_optimizer: Callable[[Iterable[Tensor]], Optimizer],
        lr_factor: Callable[[int], float],
        ema: float = 0.999,
        clip: float | None = 1.0,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.objective = model.train(), objective
        self.average = copy.deepcopy(model).eval().requires_grad_(False)
        self.weights: list[Tensor] = [*model.parameters()]
        self.averaged_weights: list[Tensor] = [*self.average.parameters()]
        self.optimizer = make_optimizer(self.weights)
        self.peak_lr = self.optimizer.param_groups[0]["lr"]
        self.lr_factor, self.ema, self.clip = lr_factor, ema, clip
        self.loss: Callable[[Batch], Tensor] = partial(objective, partial(model, bfloat16=bfloat16))
        self.step = 0

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch  # It was drawn there.

    def training_step(self, block: Block) -> dict[str, Any]:
        generators = torch.cuda.default_generators if self.device.type == "cuda" else None
        dropout = generators[self.device.index] if generators else torch.default_generator
        dropout.manual_seed(block.dropout_seed)
        with one_thread() if self.single_threaded else nullcontext():
            losses = [loss for shares in block.steps for loss in self.optimise(shares)]
        for averaged, live in zip(self.average.buffers(), self.model.buffers(), strict=True):
            averaged.copy_(live)
        return {"loss": torch.stack(losses).sum() / len(block.steps), "steps": len(block.steps)}

    def optimise(self, shares: list[Share]) -> list[Tensor]:
        """One optimiser step. Nothing in it reads a tensor back from the device."""
        self.optimizer.param_groups[0]["lr"] = self.peak_lr * self.lr_factor(self.step)
        losses = (self.replay or self.descend)(shares)
        # The decay warms up, or a short run's average would still hold its random start.
        decay = min(self.ema, self.step / (self.step + 10))
        with torch.no_grad():
            torch._foreach_lerp_(self.averaged_weights, self.weights, 1 - decay)
        self.step += 1
        return losses

    def descend(self, shares: list[Share]) -> list[Tensor]:
        losses = []
        for share in shares:
            with self.gradient_sync(share is shares[-1]):
                loss = self.loss(share.batch)
                loss = loss if share.weight == 1 else loss * share.weight
                self.manual_backward(loss)
            losses.append(loss.detach())
        if self.clip:
            clip_norm([w.grad for w in self.weights if w.grad is not None], self.clip)
        if is_fused_adamw(self.optimizer):
            step_fused_adamw(self.optimizer)
        else:
            self.optimizer.step()
        for weight in self.weights:
            weight.grad = None
        return losses

    def gradient_sync(self, wanted: bool) -> AbstractContextManager[Any]:
        if wanted or not isinstance(strategy := self.trainer.strategy, DDPStrategy):
            return nullcontext()
        return strategy.block_backward_sync()
