"""The one LightningModule. A method is a choice of its parts, never a subclass."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from rectiflow import flows
from rectiflow.data.loaders import NoBatches, unpack
from rectiflow.errors import Refused
from rectiflow.flows import Batch, DataSpec, Flow
from rectiflow.flows.precision import float64_device
from rectiflow.flows.randomness import stream
from rectiflow.training.adoption import conditioning_for, new_flow, spec_of, to_pairs
from rectiflow.training.averaging import WeightAverage
from rectiflow.training.batches import MicroBatch
from rectiflow.training.optimizers import LearningRate

ADAMW = partial(torch.optim.AdamW, lr=2e-3, betas=(0.9, 0.99), weight_decay=0.0, foreach=True)
MEANING = ("path", "prediction", "space")  # The parts without which weights mean something else.


def spelled(part: Any) -> str:
    """Its class and numeric settings, as in Bridge(scheduler=Linear(), sigma=0.5)."""
    settings = [
        f"{name}={value:g}" if isinstance(value, int | float) else f"{name}={spelled(value)}"
        for name, value in vars(part).items()
        if name in signature(type(part)).parameters
        and isinstance(value, int | float | flows.Scheduler)
    ]
    return f"{type(part).__name__}({', '.join(settings)})"


def only_micro_batches(batch: Any, device: torch.device, dataloader_idx: int) -> Any:
    return batch.to(device) if isinstance(batch, MicroBatch) else batch


class FlowMatching(LightningModule):
    """Trains a velocity field in any Trainer, and logs `train/loss` and `val/loss`.

    A batch is a tensor x of shape (n, ...), a tuple (x, label), or a dict with "x", perhaps source
    points "x0", and tensors that the network takes as keywords.

    Args:
        network: maps x of shape (n, ...) and t of shape (n,) to a tensor shaped like x.
        conditioning: by default `Labels`, if the batches have labels and the network takes them.
        optimizer: makes the optimiser from the parameters.
        lr_schedule: the factor on every learning rate, from the step and the share that is done.
        ema: the decay of `average`, unless the Trainer has a `WeightAverage` of its own.
        seed: of the noise and the times. The default follows `seed_everything`.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        path: flows.Path | None = None,
        coupling: flows.Coupling | None = None,
        time: flows.Times | None = None,
        prediction: flows.Prediction | None = None,
        objective: flows.Objective | None = None,
        space: flows.Space | None = None,
        conditioning: flows.Conditioning | None = None,
        optimizer: Callable[[Iterable[nn.Parameter]], Optimizer] = ADAMW,
        lr_schedule: Callable[[int, float], float] | None = None,
        ema: float = 0.999,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.objective = flows.CFM() if objective is None else objective
        self.coupling, self.time = coupling or flows.Independent(), time or flows.Uniform()
        self.make_optimizer, self.lr_schedule = optimizer, lr_schedule or LearningRate()
        self.ema, self.seed = ema, torch.initial_seed() if seed is None else seed
        self.model = flows.VelocityModel(
            network, path, prediction, space, conditioning, self.objective.averages
        )
        self.template: Flow | None = None  # The flow around `average`, once the data is known.
        self.class_counts: Counter[int] | None = None  # Where no DataModule gives the shares.
        self.total_steps, self.time_used = math.inf, 0.0
        self.loss_sum: Tensor | float = 0.0  # Since the last log.
        self.loss_count = 0.0
        self.stored_metrics: dict[str, Tensor] = {}
        # Not a submodule, so that no strategy shards it and no optimiser sees it.
        vars(self)["average"] = copy.deepcopy(self.model).eval().requires_grad_(False)

    average: flows.VelocityModel  # A model of its own, so weights are never swapped.

    @classmethod
    def around(cls, flow: Flow, **parts: Any) -> FlowMatching:
        """The module that trains a flow's own model."""
        model = flow.model
        own = {name: getattr(model, name) for name in ("path", "prediction", "space")}
        module = cls(model.network, conditioning=model.conditioning, **own, **parts)
        module.model.autocast = module.average.autocast = model.autocast
        module.model.lead = module.average.lead = model.lead
        module.adopt(flow)
        return module

    def flow(self) -> Flow:
        """The averaged weights as they are now, ready to sample from."""
        if self.template is None:
            raise Refused("The module has seen no data: fit it, or load a checkpoint, first.")
        model = copy.deepcopy(self.average).to(self.device)
        if self.class_counts and isinstance(model.conditioning, flows.Labels):
            known = range(max(len(model.conditioning.classes), max(self.class_counts) + 1))
            model.conditioning.classes = {str(i): float(self.class_counts[i]) for i in known}
        return replace(self.template, model=model)

    @property
    def step(self) -> int:
        """The optimiser steps taken."""
        return self.global_step

    @property
    def progress(self) -> float:
        """The share of training that is done, by steps or by a run's time budget."""
        return min(max(self.global_step / self.total_steps, self.time_used), 1)

    def adopt(self, flow: Flow) -> None:
        for model in (self.model, self.average):
            model.precondition(flow.data, flow.source_data)
            model.conditioning = flow.model.conditioning
        self.template = replace(flow, model=self.average)

    def loss(self, batch: Batch) -> Tensor:
        loss: Tensor = self.objective(self.model, batch)
        return loss

    def draw(self, rows: Any, objective: flows.Objective, *name: object) -> Batch:
        """A loader's batch, coupled and placed on its paths. Each process has its own noise."""
        assert self.template
        generator = stream(self.seed, self.global_rank, *name, device=float64_device(self.device))
        batch, dtype = unpack(rows), self.model.mean.dtype
        if self.class_counts is not None and self.training and self.current_epoch == 0:
            self.class_counts.update(batch.condition["label"].tolist())
        with torch.autocast(self.device.type, enabled=False):
            pairs = to_pairs(batch, self.template, self.coupling, generator, dtype)
            labels = all(k == "label" and v.dtype == torch.long for k, v in pairs.condition.items())
            exact = self.training and labels and self.template.posterior_helps
            return objective.draw(self.model, pairs, self.time, generator, exact).to(self.device)

    def setup(self, stage: str) -> None:
        """A loader's batch is in the user's units, which may need the CPU's float64."""
        if float64_device(device := self.trainer.strategy.root_device) != device:
            # Lightning warns of this hook beside a DataModule, so other devices go without.
            vars(self)["transfer_batch_to_device"] = only_micro_batches

    def training_step(self, rows: Any, batch_idx: int) -> Tensor:
        if isinstance(rows, MicroBatch):
            loss = self.loss(rows.batch)
            loss = loss if rows.weight == 1 else loss * rows.weight
        else:
            loss = self.loss(self.draw(rows, self.objective, self.global_step, batch_idx))
        trainer: Any = self.trainer
        every, parts = max(trainer.log_every_n_steps, 1), trainer.accumulate_grad_batches
        step = trainer.global_step
        if step % every == 0 and batch_idx % parts == 0:
            self.loss_sum = self.loss_count = 0.0
        self.loss_sum = self.loss_sum + (loss.detach() if parts == 1 else loss.detach() / parts)
        self.loss_count += 1 / parts
        if (step + 1) % every == 0 or batch_idx == 0 or trainer.is_last_batch:
            self.log_loss()
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        if self.trainer.should_stop:
            self.log_loss()

    def log_loss(self) -> None:
        """The mean since the last log. Logging every step would cost a small one a tenth."""
        self.log("train/loss", self.loss_sum / self.loss_count, prog_bar=True, sync_dist=True)

    def validation_step(self, rows: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """The CFM loss of the averaged weights, on the same noise and times at every check."""
        if self.template is None:  # The sanity check, before the training data has been seen.
            return
        drawn = isinstance(rows, MicroBatch)
        batch = rows.batch if drawn else self.draw(rows, flows.CFM(), "validation", batch_idx)
        loss = self.objective.judge(self.average, batch)
        name = rows.name if drawn else f"val/loss{f'_{dataloader_idx}' if dataloader_idx else ''}"
        self.log(
            name, loss, True, sync_dist=True, add_dataloader_idx=False, batch_size=len(batch.x)
        )

    def val_dataloader(self) -> NoBatches:
        return NoBatches()

    def on_train_start(self) -> None:
        if self.template is None:
            data, source = spec_of(self.trainer, self.model.space)
            conditioning, count = conditioning_for(self.model, data, self.trainer)
            self.class_counts = Counter() if count else None
            self.adopt(
                new_flow(self.model, conditioning, self.coupling, self.objective, data, source)
            )
        self.average.to(self.device, self.model.mean.dtype)
        # Resuming from an epoch's last batch ends that epoch again, and EarlyStopping then looks.
        self.trainer.callback_metrics.update(self.stored_metrics)

    def on_validation_start(self) -> None:
        self.average.to(self.device, self.model.mean.dtype)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["metrics"] = {k: v.cpu() for k, v in self.trainer.callback_metrics.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.stored_metrics = checkpoint.get("metrics", {})

    def configure_optimizers(self) -> Any:
        trainer, optimizer = self.trainer, self.make_optimizer(self.parameters())
        self.objective.tune(optimizer)
        # Asking for an estimate starts the loader, which must wait until a checkpoint is restored.
        known = trainer.max_steps > 0 or trainer.max_epochs == -1
        steps = trainer.max_steps if known else trainer.estimated_stepping_batches
        self.total_steps = steps if steps > 0 else math.inf
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.lr_schedule(step, self.progress)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_callbacks(self) -> list[Callback]:
        callbacks: list[Callback] = self.trainer.callbacks  # type: ignore[attr-defined]
        return (
            []
            if any(isinstance(c, WeightAverage) for c in callbacks)
            else [WeightAverage(self.ema)]
        )

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: Any = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        """Only FSDP itself can take the norm of sharded gradients."""
        sharded = getattr(type(self.trainer.model), "clip_grad_norm_", None)
        if sharded and gradient_clip_val and gradient_clip_algorithm != "value":
            sharded(self.trainer.model, gradient_clip_val)
        else:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def get_extra_state(self) -> dict[str, Any]:
        """What the state dict holds besides the live weights: tensors and plain values."""
        state = {"average": self.average.state_dict(), "loss_sum": float(self.loss_sum)}
        state["parts"] = {name: spelled(getattr(self.model, name)) for name in MEANING}
        if flow := self.template:
            state["data"] = flow.data.state(), flow.source_data and flow.source_data.state()
            labels = self.model.conditioning
            state["labels"] = vars(labels) if type(labels) is flows.Labels else None
        counts = None if self.class_counts is None else dict(self.class_counts)
        return state | {"loss_count": self.loss_count, "class_counts": counts}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, stored in state.get("parts", {}).items():
            if stored != spelled(getattr(self.model, name)):
                raise Refused(f"These weights were trained with {name}={stored}: pass that again.")
        self.average.load_state_dict(state["average"])
        self.loss_sum, self.loss_count = state["loss_sum"], state["loss_count"]
        if self.template is None and "data" in state:
            data, source = (spec and DataSpec.restore(spec) for spec in state["data"])
            labels, counts = state["labels"], state["class_counts"]
            conditioning = data.given or self.model.conditioning
            if labels:
                conditioning = flows.Labels(labels["classes"], labels["dropout"])
            self.class_counts = None if counts is None else Counter(counts)
            self.adopt(
                new_flow(self.model, conditioning, self.coupling, self.objective, data, source)
            )
