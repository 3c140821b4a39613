"""Saving a stage so that it resumes exactly, and stopping it where nothing is lost."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from rectiflow.errors import Diverged
from rectiflow.files import reading, replacing
from rectiflow.flows.randomness import seed_of
from rectiflow.runs.migrations import migrate_checkpoint
from rectiflow.training.batches import Batches
from rectiflow.training.budget import Budget
from rectiflow.training.stopping import STOP
from rectiflow.training.world import World


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the target and renames, and reads only tensors and plain values."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch hides a full disk behind its own error.
                raise error.__context__ or error from None

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        with reading(Path(path)):
            stored = torch.load(path, "cpu", weights_only=True)
            return migrate_checkpoint(stored, lightning.__version__)


@dataclass(eq=False)
class Checkpoints(Callback):
    """Acts as a step begins, when all that belongs to the step before is logged and validated."""

    file: Path
    title: str
    every: float  # Seconds.
    world: World
    budget: Budget
    batches: Batches
    named: dict[str, Callback] = field(default_factory=dict)

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        step = self.batches.start = checkpoint["global_step"]
        checkpoint["loops"] = {"fit_loop": loop_after(trainer, step)}
        for name, state in checkpoint.get("named_callbacks", {}).items():
            if name in self.named and state:
                self.named[name].load_state_dict(state)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        STOP.listen()  # Lightning's own handler exits without saving, or hangs under DDP.
        self.saved, self.first = time.perf_counter(), trainer.global_step

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, i: int) -> None:
        step, part = trainer.global_step, i % trainer.accumulate_grad_batches
        if part == 0 and step > self.first:
            overdue = time.perf_counter() - self.saved >= self.every
            signal, due = self.world.greatest(STOP.signal, int(overdue))
            if signal or due:
                self.save(trainer, module)
            elif step % trainer.log_every_n_steps == 0:
                self.check(module, weights=False)
            STOP.obey(signal)
        # Dropout draws from the device's global generator, whose state is in no checkpoint.
        seed = seed_of(*self.batches.name, "dropout", step, part, self.world.rank)
        if (kind := self.world.device.type) == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.get_device_module(kind).manual_seed(seed)

    def save(self, trainer: Trainer, module: Any) -> None:
        with self.budget.paused():
            self.check(module)
            module.loss_sum = sum(self.world.gather(float(module.loss_sum))) / self.world.size
            trainer.save_checkpoint(self.file, weights_only=False)
        self.saved = time.perf_counter()

    def check(self, module: Any, weights: bool = True) -> None:
        size = torch.nn.utils.get_total_norm(module.parameters()) if weights else 0
        if self.world.greatest(int(not math.isfinite(float(module.loss_sum) + float(size))))[0]:
            kept = " The last good checkpoint is kept." if self.file.exists() else ""
            raise Diverged(
                f"The loss is not finite by step {module.step} of {self.title}.{kept} Use a lower"
                " optimizer.lr."
            )


def loop_after(trainer: Trainer, step: int) -> dict[str, Any]:
    """Lightning's counters as `ModelCheckpoint` would store them at the end of this step.

    They are worked out afresh, since accumulation may have changed and a finished stage may go on.
    """
    state, batches = trainer.fit_loop.state_dict(), step * trainer.accumulate_grad_batches
    state["epoch_loop.state_dict"]["_batches_that_stepped"] = step - 1
    optimizer = state["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]
    for span in ("total", "current"):
        state["epoch_progress"][span].update(ready=1, started=1)
        counts = dict.fromkeys(("ready", "started", "processed"), batches)
        state["epoch_loop.batch_progress"][span].update(counts, completed=batches - 1)
        optimizer["step"][span].update(ready=step, completed=step)
    return state
